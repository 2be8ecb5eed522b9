#include "bench/gpu_sweep.h"
#include "kernels/cuda/matmul_kernel.cuh"

namespace sardine {
namespace {

template <int Outputs, int Tokens, int Depth, int OutputWarps, int TokenWarps, int Stages>
CandidateTile Candidate() {
  using T =
      kernels::gpu::matmul::Tiling<false, Outputs, Tokens, Depth, OutputWarps, TokenWarps, Stages>;
  using std::to_string;
  return {to_string(Outputs) + " x " + to_string(Tokens) + " x " + to_string(Depth) + ", " +
              to_string(OutputWarps * TokenWarps) + " warps, " + to_string(Stages) + " stages",
          Tokens, kernels::gpu::matmul::LaunchOf<DType::kBf16, T>};
}

}  // namespace

// The last three need more shared memory than sm_86 has.
std::vector<CandidateTile> CandidateTiles() {
  return {Candidate<16, 8, 256, 1, 1, 8>(),   Candidate<16, 8, 128, 1, 1, 10>(),
          Candidate<32, 8, 256, 2, 1, 4>(),   Candidate<16, 64, 128, 1, 2, 4>(),
          Candidate<32, 64, 128, 2, 2, 4>(),  Candidate<64, 64, 128, 2, 2, 3>(),
          Candidate<128, 128, 64, 4, 2, 3>(), Candidate<128, 128, 64, 2, 2, 4>(),
          Candidate<128, 256, 64, 2, 4, 3>(), Candidate<256, 128, 64, 4, 2, 3>()};
}

}  // namespace sardine
