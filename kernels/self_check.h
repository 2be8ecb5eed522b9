#pragma once

#include "kernels/backend.h"

namespace sardine {

// Holds a backend to the reference on one small case of each operation, in each stored type, and
// holds a row computed alone to the bits of the same row in a batch. It takes a few milliseconds,
// and runs at start-up because we cannot test on every processor. The error names the operation.
// The backend keeps what the check allocates, so give it one to throw away.
absl::Status SelfCheck(Backend& backend);

}  // namespace sardine
