// Highway includes this file again for each target, and with it the *-inl.h files beside it.
#include "kernels/cpu/simd/kernel_set.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <optional>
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
#include "kernels/cpu/simd/int16_matmul-inl.h"
#include "kernels/cpu/simd/matmul-inl.h"
#include "kernels/cpu/simd/project_down-inl.h"
#include "kernels/cpu/simd/recurrence-inl.h"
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

template <bool Vnni>
KernelSet KernelSetWith(const IntegerKernels& integer) {
  return {.name = kTargetName,
          .lanes = kLanes,
          .matmul = Matmul<Vnni>,
          .round_int16_inputs = RoundInt16Inputs,
          .round_int16_weights = RoundInt16Weights,
          .multiply_int16 = MultiplyInt16<Vnni>,
          .integer = integer,
          .finish_matmul = FinishMatmul<Vnni>,
          .project_down = ProjectDown<Vnni>,
          .round_low = RoundLow,
          .attend = Attend<Vnni>,
          .fold_splits = FoldSplits,
          .attend_tensors = AttendTensors,
          .add_norm = AddNorm,
          .add_scaled = AddScaled,
          .rope_store = RopeStore,
          .convolve = Convolve,
          .find_scan_factors = FindScanFactors,
          .gate = Gate,
          .scan_tile = ScanTile,
          .sigmoid = Sigmoid,
          .max = MaxOf,
          .all_finite = AllFinite,
          .survey = Survey,
          .exp_sum = ExpSum,
          .sum_from = SumFrom,
          .find_between = FindBetween,
          .burn_fma = BurnFma,
          .burn_int16 = BurnInt16<Vnni>};
}

// The fastest first.
std::vector<KernelSet> MakeKernelSets() {
  std::vector<KernelSet> sets;
  for (const IntegerKernels& integer : SupportedIntegerKernels()) {
    if (!integer.name.starts_with(kTargetName)) continue;
    sets.push_back(KernelSetWith<false>(integer));
    if (integer.name.ends_with("_vnni")) sets.back() = KernelSetWith<kMayHaveVnni>(integer);
  }
  return sets;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sardine::kernels::cpu {

std::vector<KernelSet> EveryKernelSet() {
  const std::array<std::pair<int64_t, std::vector<KernelSet> (*)()>, 2> optional = {{
      {HWY_AVX3, HWY_CHOOSE_AVX3(MakeKernelSets)},
      {HWY_AVX2, HWY_CHOOSE_AVX2(MakeKernelSets)},
  }};
  std::vector<KernelSet> sets;
  for (const auto& [target, make] : optional) {
    if (make == nullptr || (hwy::SupportedTargets() & target) == 0) continue;
    std::ranges::copy(make(), std::back_inserter(sets));
  }
  // What the compiler may assume: NEON on Arm, and plain C++ on x86.
  std::ranges::copy(HWY_STATIC_DISPATCH(MakeKernelSets)(), std::back_inserter(sets));
  return sets;
}

std::vector<KernelSet> SupportedKernelSets() {
  std::vector<KernelSet> sets = EveryKernelSet();
  const auto same_name = [](const KernelSet& a, const KernelSet& b) { return a.name == b.name; };
  sets.erase(std::unique(sets.begin(), sets.end(), same_name), sets.end());
  return sets;
}

}  // namespace sardine::kernels::cpu
#endif
