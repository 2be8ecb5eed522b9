#pragma once

#include "tests/emulator/warp.h"

namespace sardine::emulator {

// Lets the warps go if all wait at the same barrier for the whole block, and says whether it did.
// As in CUDA, a thread that has exited counts as having come.
bool PassBlockBarrier(Block& block);

// The mbarrier that a thread names for a bulk copy.
Mbarrier& MbarrierForCopy(Warp& warp, int lane, uint64_t address);

// For a copy that has just been written to shared memory.
void CountCopiedBytes(Block& block, Mbarrier& barrier, int64_t bytes);

// A block that ends earlier leaves them to land in the memory of the next.
void CheckCopiesWereAwaited(const Block& block);

}  // namespace sardine::emulator
