#include "bench/gpu_sweep.h"
#include "kernels/cuda/matmul_kernel.cuh"

namespace sardine {
namespace {

namespace matmul = kernels::gpu::matmul;

template <int Outputs, int Tokens, int Depth, int OutputWarps, int TokenWarps, int Stages,
          bool Folds = true>
CandidateTile Candidate() {
  using T = matmul::Tiling<matmul::Form::kPlain, Outputs, Tokens, Depth, OutputWarps, TokenWarps,
                           Stages, Folds>;
  return {matmul::TileOf<DType::kBf16, T>(0), Depth, OutputWarps * TokenWarps, Stages};
}

}  // namespace

// The last three need more shared memory than sm_86 has.
std::vector<CandidateTile> PortableCandidates() {
  return {Candidate<16, 8, 256, 1, 1, 8>(),          Candidate<16, 8, 128, 1, 1, 10>(),
          Candidate<32, 8, 256, 2, 1, 4>(),          Candidate<32, 64, 128, 2, 2, 4>(),
          Candidate<64, 64, 128, 2, 2, 3>(),         Candidate<128, 64, 64, 2, 2, 4>(),
          Candidate<128, 128, 64, 2, 4, 3>(),        Candidate<128, 128, 64, 4, 2, 4>(),
          Candidate<128, 128, 64, 2, 2, 4, false>(), Candidate<128, 192, 64, 2, 4, 3, false>()};
}

}  // namespace sardine
