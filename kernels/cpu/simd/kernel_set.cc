// Highway includes this file again for each target, and with it the *-inl.h files beside it.
#include "kernels/cpu/simd/kernel_set.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>

// Only these targets are built. The bit above HWY_NEON is, in newer releases, NEON without AES.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | (HWY_NEON << 1) | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/kernel_set.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"

#include "kernels/cpu/simd/attention-inl.h"
#include "kernels/cpu/simd/filter-inl.h"
#include "kernels/cpu/simd/matmul-inl.h"
#include "kernels/cpu/simd/rope_store-inl.h"
#include "kernels/cpu/simd/rowwise-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

double BurnFma(int64_t rounds) {
  Tile<kSums, 1> tile;
  for (int i = 0; i < kSums; ++i) tile.sums[i][0] = Splat(static_cast<float>(rounds + i));
  const Vec half = Splat(0.5F);
  for (int64_t round = 0; round < rounds; ++round) {
    SARDINE_UNROLL
    for (auto& row : tile.sums) row[0] = Fma(row[0], half, half);
  }
  Vec total = Splat(0);
  SARDINE_UNROLL
  for (const auto& row : tile.sums) total = total + row[0];
  // The result depends on the sums, so that the loop is kept.
  return hn::GetLane(total) > 0 ? 2.0 * static_cast<double>(rounds) * kSums * kLanes : 0;
}

KernelSet MakeKernelSet() {
  return {.name = kTargetName,
          .lanes = kLanes,
          .matmul = Matmul,
          .integer = IntegerKernelsFor(kTargetName),
          .finish_matmul = FinishMatmul,
          .attend = Attend,
          .attend_split = AttendSplit,
          .fold_splits = FoldSplits,
          .attend_tensors = AttendTensors,
          .add_norm = AddNorm,
          .add_scaled = AddScaled,
          .rope_store = RopeStore,
          .max = MaxOf,
          .all_finite = AllFinite,
          .exp_sum = ExpSum,
          .sum_from = SumFrom,
          .find_between = FindBetween,
          .burn_fma = BurnFma};
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sardine::kernels::cpu {

std::vector<KernelSet> SupportedKernelSets() {
  const std::array<std::pair<int64_t, KernelSet (*)()>, 2> optional = {{
      {HWY_AVX3, HWY_CHOOSE_AVX3(MakeKernelSet)},
      {HWY_AVX2, HWY_CHOOSE_AVX2(MakeKernelSet)},
  }};
  std::vector<KernelSet> sets;
  for (const auto& [target, make] : optional) {
    if (make != nullptr && (hwy::SupportedTargets() & target) != 0) sets.push_back(make());
  }
  // What the compiler may assume: NEON on Arm, and plain C++ on x86.
  sets.push_back(HWY_STATIC_DISPATCH(MakeKernelSet)());
  return sets;
}

}  // namespace sardine::kernels::cpu
#endif
