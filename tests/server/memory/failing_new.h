// This program's operator new is the server's, with a way to make it fail.
#pragma once

#include <cstdint>

namespace sardine {

// Lets so many refusable allocations pass, on any thread, and refuses the next.
void RefuseAllocationAfter(int64_t count);
// Ends that, and says whether one was refused.
bool StopRefusing();

}  // namespace sardine
