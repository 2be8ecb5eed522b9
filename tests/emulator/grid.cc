#include "tests/emulator/grid.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "tests/emulator/barriers.h"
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

Fault Deadlock(const Block& block) {
  std::set<std::string> places;
  for (const Warp* warp : block.warps) {
    if (warp->has_exited()) continue;
    places.insert(Cat(warp->WaitingAt().name, " at ", warp->WaitingAt().Site()));
  }
  return {Cat("a deadlock: threads wait for ever in ", absl::StrJoin(places, " and "))};
}

void RunBlock(Block& block, std::vector<Warp*>& warps, std::mt19937& random) {
  while (!std::ranges::all_of(warps, &Warp::has_exited)) {
    std::ranges::shuffle(warps, random);
    block.lane_twist = static_cast<int>(random() % kLanes);
    bool moved = false;
    for (Warp* warp : warps) moved |= warp->Run();
    if (!PassBlockBarrier(block) && !moved) throw Deadlock(block);
  }
  CheckCopiesWereAwaited(block);
  for (Warp* warp : warps) {
    warp->wgmmas().CheckIdle();
    Warp& first = *block.warps[warp->index() - warp->index() % kGroupWarps];
    if (warp->wgmmas().trail() != first.wgmmas().trail()) {
      throw Fault{"a warpgroup's warps differ in a setmaxnreg, or a wgmma's fence, commit or wait"};
    }
  }
  if (std::ranges::all_of(warps, [](Warp* warp) { return warp->early_lanes() == kAllLanes; })) {
    throw Fault{"a dependent kernel ends with no griddepcontrol.wait"};
  }
}

}  // namespace

void RunGrid(const Grid& grid, uint32_t seed, bool wrong_sums) {
  // These keep their memory from one launch to the next.
  static Block& block = *new Block();
  static auto& all_warps = *new std::array<Warp, kMaxThreads / kLanes>();

  block.kernel = grid.kernel;
  block.parameters = grid.parameters;
  block.dependent = grid.dependent;
  block.wrong_sums = wrong_sums;
  block.races.StartKernel();
  std::vector<Warp*> warps(grid.threads[0] * grid.threads[1] * grid.threads[2] / kLanes);
  for (int i = 0; i < std::ssize(warps); ++i) {
    warps[i] = &all_warps[i];
    warps[i]->StartKernel(block, i * kLanes);
  }
  const std::vector<Warp*> in_order = warps;
  block.warps = in_order;
  std::mt19937 random(seed);
  std::vector<int64_t> order(size_t{grid.blocks[0]} * grid.blocks[1] * grid.blocks[2]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  counters().kernels.insert(grid.kernel->name);
  counters().blocks += std::ssize(order);
  for (const int64_t index : order) {
    block.index = index;
    block.ordering.StartBlock(static_cast<int>(warps.size()) * kLanes, grid.kernel->needs_clocks);
    block.shared.Start(grid.kernel->shared_base, grid.shared_bytes);
    block.named_barriers = {};
    block.mbarriers.clear();
    block.spare_registers = 0;
    for (Warp* warp : warps) {
      warp->StartBlock();
      SetSpecialRegisters(grid, *warp);
    }
    try {
      RunBlock(block, warps, random);
    } catch (const Fault& fault) {
      throw Fault{Cat(fault.message, ", in block ", index, " of ", grid.kernel->name)};
    }
    counters().loaded_bytes += std::exchange(block.loaded_bytes, 0);
  }
}

}  // namespace sardine::emulator
