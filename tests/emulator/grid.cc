#include "tests/emulator/grid.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/warp.h"

namespace sardine::emulator {
namespace {

using Dimensions = std::array<uint32_t, 3>;

Dimensions PlaceOf(uint64_t index, const Dimensions& sizes) {
  return {static_cast<uint32_t>(index % sizes[0]),
          static_cast<uint32_t>(index / sizes[0] % sizes[1]),
          static_cast<uint32_t>(index / sizes[0] / sizes[1])};
}

void SetSpecialRegisters(const Grid& grid, Warp& warp) {
  std::array<Lanes<uint32_t>, kSpecialRegisters.size()> rows;
  const Dimensions block = PlaceOf(warp.block().index, grid.blocks);
  for (int lane = 0; lane < kLanes; ++lane) {
    const std::array all = {PlaceOf(warp.ThreadOf(lane), grid.threads), grid.threads, block,
                            grid.blocks};
    for (int i = 0; i < 12; ++i) rows[i][lane] = all[i / 3][i % 3];
    rows.back()[lane] = lane;
  }
  for (int32_t row = 0; row < std::ssize(rows); ++row) warp.Set({row}, rows[row], kAllLanes);
}

// As in CUDA, a thread that has exited counts as having come to every barrier.
void RunBlock(Block& block, std::vector<Warp*>& warps, std::mt19937& random) {
  for (const Instruction* barrier = nullptr;; barrier = nullptr) {
    std::ranges::shuffle(warps, random);
    block.lane_twist = static_cast<int>(random() % kLanes);
    for (Warp* warp : warps) {
      const Instruction* own = warp->Run();
      if (own == nullptr) continue;
      if (barrier != nullptr && own != barrier) {
        throw Fault{Cat("not all threads come to the bar.sync at ", own->Site())};
      }
      barrier = own;
    }
    if (barrier == nullptr) return;
    block.shared.PassBarrier();
  }
}

}  // namespace

void RunGrid(const Grid& grid, uint32_t seed) {
  // These keep their memory from one launch to the next.
  static Block& block = *new Block();
  static auto& all_warps = *new std::array<Warp, kMaxThreads / kLanes>();

  block.kernel = grid.kernel;
  block.parameters = grid.parameters;
  block.races.StartKernel();
  std::vector<Warp*> warps(grid.threads[0] * grid.threads[1] * grid.threads[2] / kLanes);
  for (int i = 0; i < std::ssize(warps); ++i) {
    warps[i] = &all_warps[i];
    warps[i]->StartKernel(block, i * kLanes);
  }
  std::mt19937 random(seed);
  std::vector<int64_t> order(size_t{grid.blocks[0]} * grid.blocks[1] * grid.blocks[2]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  counters().kernels.insert(grid.kernel->name);
  counters().blocks += std::ssize(order);
  for (const int64_t index : order) {
    block.index = index;
    block.shared.Start(grid.kernel->shared_base, grid.shared_bytes);
    for (Warp* warp : warps) {
      warp->StartBlock();
      SetSpecialRegisters(grid, *warp);
    }
    try {
      RunBlock(block, warps, random);
    } catch (const Fault& fault) {
      throw Fault{Cat(fault.message, ", in block ", index, " of ", grid.kernel->name)};
    }
  }
}

}  // namespace sardine::emulator
