#include "kernels/cuda/gather.h"
#include "kernels/cuda/row_blocks.cuh"

namespace sardine::kernels::gpu {
namespace {

constexpr int kMostJoinThreads = 256;
constexpr int kHalvesPerThread = sizeof(uint4) / sizeof(uint16_t);

// The grid is [rows][shards][runs of columns]. All is counted in halves of 16 bits, and a thread
// moves its eight in one piece if their place is whole and aligned.
__global__ void __launch_bounds__(kMostJoinThreads)
    JoinSharesKernel(JoinSharesArgs args, StepData step) {
  AwaitEarlierKernels();
  const int row = args.piece.begin + Row();
  if (row >= CountOf(args.rows, step) * args.rows_each) return;
  const auto shard = static_cast<int>(blockIdx.y);
  const Range share = args.shares.offset < 0 ? Range{shard * args.widest, (shard + 1) * args.widest}
                                             : Load(args.shares.In(step) + shard);
  const int halves = args.out.dtype == DType::kF32 ? 2 : 1;
  const int first = (static_cast<int>(blockIdx.z) * Threads() + Thread()) * kHalvesPerThread;
  const int left = share.size() * halves - first;
  const int64_t part = int64_t{args.piece.size()} * PitchOf(args.widest) * shard;
  const uint16_t* from =
      As<uint16_t>(step.scratch) + (part + int64_t{Row()} * PitchOf(share.size())) * halves + first;
  uint16_t* to = As<uint16_t>(args.out.data) +
                 (int64_t{row} * PitchOf(args.out.width) + share.begin) * halves + first;
  if (left >= kHalvesPerThread && share.begin * halves % kHalvesPerThread == 0) {
    Store(As<uint4>(to), Load(reinterpret_cast<const uint4*>(from)));
    return;
  }
  for (int i = 0; i < min(left, kHalvesPerThread); ++i) Store(to + i, Load(from + i));
}

}  // namespace

LaunchPtr JoinShares(const JoinSharesArgs& args) {
  const int moves = CeilDiv(args.widest * SizeOf(args.out.dtype), int{sizeof(uint4)});
  const int threads = std::min(kMostJoinThreads, RoundUp(moves, kWarpSize));
  return MakeLaunch(JoinSharesKernel,
                    {{args.piece.size(), args.shards, CeilDiv(moves, threads)}, threads}, args);
}

}  // namespace sardine::kernels::gpu
