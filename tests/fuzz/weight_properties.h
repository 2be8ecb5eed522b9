// What holds for every matrix that a file gives.
#pragma once

#include <random>
#include <string>

#include "kernels/backend.h"

namespace sardine {

// The fastest that the processor has, on one thread.
kernels::Backend& FuzzedBackend();

// Bytes for tensors. Most times they are small numbers in every floating type, and otherwise any.
std::string RandomData(int64_t size, std::minstd_rand& random);

// Both the CPU's backend and the reference refuse it, or else both hold the same weights.
void CheckHeld(const kernels::TensorSource& source);

}  // namespace sardine
