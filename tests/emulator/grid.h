#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/emulator/kernel.h"

namespace sardine::emulator {

// One launch of a kernel.
struct Grid {
  const Kernel* kernel = nullptr;
  std::array<uint32_t, 3> blocks = {};
  std::array<uint32_t, 3> threads = {};  // Whole warps in all.
  size_t shared_bytes = 0;
  std::vector<std::byte> parameters;
  bool dependent = false;  // It may start before the kernel ahead of it has ended.
};

// Runs the blocks one at a time, in an order that follows from `seed`. Each warp runs until it must
// wait before another starts, which is the widest skew that a device could show. Throws the
// first Fault of any thread.
void RunGrid(const Grid& grid, uint32_t seed, bool wrong_sums);

}  // namespace sardine::emulator
