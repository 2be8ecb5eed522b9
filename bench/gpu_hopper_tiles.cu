#include "bench/gpu_sweep.h"
#include "kernels/cuda/hopper/product_kernel.cuh"

namespace sardine {
namespace {

using kernels::gpu::WgmmaType;

template <WgmmaType Type, int Outputs, int Tokens, int Stages, int Resident = 1, bool Folds = true>
CandidateTile HopperCandidate() {
  using T = kernels::gpu::matmul::HopperTiling<Type, Outputs, Tokens, Stages, Resident, Folds>;
  return {kernels::gpu::matmul::HopperTileOf<T>(0), T::kDepth, T::kThreads / 32, Stages};
}

}  // namespace

std::vector<CandidateTile> HopperCandidates() {
  constexpr WgmmaType kType = WgmmaType::kBf16;
  return {HopperCandidate<kType, 64, 8, 5, 4>(), HopperCandidate<kType, 64, 8, 12, 2>(),
          HopperCandidate<kType, 128, 8, 12>(),  HopperCandidate<kType, 64, 64, 4, 3>(),
          HopperCandidate<kType, 128, 64, 8>(),  HopperCandidate<kType, 128, 128, 4>(),
          HopperCandidate<kType, 128, 192, 5>(), HopperCandidate<kType, 128, 256, 3, 1, false>()};
}

std::vector<CandidateTile> HopperFp8Candidates() {
  constexpr WgmmaType kType = WgmmaType::kE4m3;
  return {HopperCandidate<kType, 64, 8, 11, 2>(), HopperCandidate<kType, 128, 64, 8>(),
          HopperCandidate<kType, 128, 192, 4, 1, false>()};
}

}  // namespace sardine
