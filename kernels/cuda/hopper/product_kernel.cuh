// The matrix product by wgmma and TMA. Weights are the first operand and tokens are N, so each
// segment of an output is one chain of wgmma steps in the order of k, whatever the tile.
//
// A block stays, and takes tile after tile. One thread, the producer, fills a ring of stages in
// shared memory, and runs ahead into the next tile. Each warpgroup of consumers has 64 outputs.
#pragma once

#include "kernels/cuda/fp8_band.cuh"
#include "kernels/cuda/hopper/product_launch.h"
#include "kernels/cuda/hopper/ptx_wgmma.cuh"
#include "kernels/cuda/matmul_finish.cuh"

namespace sardine::kernels::gpu::matmul {

inline constexpr int kWgmmaOutputs = 64;
inline constexpr int kWgmmaStepBytes = 32;

// A multiprocessor holds `Resident` blocks. One that `Folds` has a second set of sums, and so can
// take several segments.
template <WgmmaType Type, int Outputs, int Tokens, int Stages, int Resident = 1, bool Folds = true>
struct HopperTiling {
  static constexpr WgmmaType kType = Type;
  static constexpr bool kFp8 = Type == WgmmaType::kE4m3;
  static constexpr bool kFolds = Folds;
  static constexpr int kOutputs = Outputs;
  static constexpr int kTokens = Tokens;
  static constexpr int kStages = Stages;
  static constexpr int kResident = Resident;
  static constexpr int kDepth = kFp8 ? kLineBytes : kLineBytes / 2;
  static constexpr int kConsumers = Outputs / kWgmmaOutputs * kWarpgroupThreads;
  // Two warpgroups need registers from the producer, and only a whole one can give them up.
  static constexpr bool kMovesRegisters = kConsumers > kWarpgroupThreads;
  static constexpr int kThreads = kConsumers + (kMovesRegisters ? kWarpgroupThreads : kWarpSize);
  static_assert(Outputs == kWgmmaOutputs || (Outputs == 2 * kWgmmaOutputs && Resident == 1));

  // In bytes, within a stage. The weights come first, and only FP8 has scales.
  static constexpr int kInputsAt = Outputs * kLineBytes;
  static constexpr int kInputScalesAt = kInputsAt + Tokens * kLineBytes;
  static constexpr int kWeightScalesAt = kInputScalesAt + (kFp8 ? Tokens * 4 * kScalesTogether : 0);
  static constexpr int kStageBytes = RoundUp(kWeightScalesAt + (kFp8 ? Outputs * 4 : 0), 1024);

  // After the stages, each warpgroup has room for the sums of some tokens. The barriers are last.
  static constexpr int kStagedTokens = std::min(Tokens, 32);
  using Staged = StagedSums<kWgmmaOutputs, kStagedTokens>;
  static constexpr int kStagedAt = Stages * kStageBytes;
  static constexpr int kBarriersAt = kStagedAt + Outputs / kWgmmaOutputs * Staged::kBytes;
  static constexpr int kSharedBytes = kBarriersAt + 2 * Stages * int{sizeof(Mbarrier)};
  // The system takes 1 KB for each block.
  static_assert(Resident * (kSharedBytes + 1024) <= kHopperSharedBytes + 1024);
};

// A place in the ring. The producer and each consumer go through the same places.
template <typename T>
struct RingPlace {
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ std::byte* Data() const {
    return TileMemory() + stage * T::kStageBytes;
  }
  __device__ __forceinline__ Mbarrier* Filled() const {
    return As<Mbarrier>(TileMemory() + T::kBarriersAt) + stage;
  }
  __device__ __forceinline__ Mbarrier* Emptied() const { return Filled() + T::kStages; }

  __device__ __forceinline__ void Advance() {
    if (++stage < T::kStages) return;
    stage = 0;
    parity ^= 1;
  }

  // By a warp of consumers, when it is done with the stage.
  __device__ __forceinline__ void Release() const {
    __syncwarp();
    if (Lane() == 0) Arrive(Emptied());
  }
};

// Calls `take` for each of the block's tiles that is not empty.
template <typename T, typename Take>
__device__ __forceinline__ void ForEachWork(const HopperArgs& args, const StepData& step,
                                            Take take) {
  const unsigned together = args.grid[0];
  const unsigned across = args.grid[1];
  SARDINE_KEEP_LOOP
  for (unsigned i = blockIdx.x; i < together * across * args.grid[2]; i += gridDim.x) {
    const uint3 place = {i % together, i / together % across, i / together / across};
    const Work work = WorkAt<T::kOutputs, T::kTokens>(args.product, step, place, together);
    if (!work.tile.rows.empty()) take(work);
  }
}

// Starts the copies of one depth. A tile's last weights may be the next matrix's, and its last
// tokens another tile's. Their sums are not stored.
template <typename T>
__device__ __forceinline__ void FillStage(const HopperArgs& args, const Work& work, int depth,
                                          const RingPlace<T>& place) {
  const MatmulArgs& product = args.product;
  std::byte* data = place.Data();
  Mbarrier* filled = place.Filled();
  const int token = work.tile.rows.begin;
  if constexpr (T::kFp8) {
    const int span_bytes = product.bands.SpanBytes();
    const int span = depth * kFp8Group / product.bands.coding.block;
    const int band =
        work.tile.matrix * CeilDiv(product.weight_rows, kBandRows) + work.output / kBandRows;
    ArriveExpecting(filled, T::kWeightScalesAt + T::kOutputs / kBandRows * span_bytes);
    CopyBox(data, args.weights, filled, depth * (kFp8BandBytes / 8), band);
    CopyBox(data + T::kWeightScalesAt, args.weight_scales, filled, span * (span_bytes / 8), band);
    CopyBox(data + T::kInputScalesAt, args.input_scales, filled, depth & -kScalesTogether, token);
  } else {
    ArriveExpecting(filled, T::kStageBytes);
    CopyBox(data, args.weights, filled, depth * T::kDepth,
            work.tile.matrix * product.weight_rows + work.output);
  }
  CopyBox(data + T::kInputsAt, args.inputs, filled, depth * T::kDepth, token);
}

template <typename T>
__device__ __forceinline__ void Produce(const HopperArgs& args, const StepData& step) {
  RingPlace<T> place;
  ForEachWork<T>(args, step, [&](const Work& work) {
    const Range depths = work.Depths(args.product, T::kDepth);
    SARDINE_KEEP_LOOP
    for (int depth = depths.begin; depth < depths.end; ++depth, place.Advance()) {
      WaitForPhase(place.Emptied(), place.parity ^ 1);
      FillStage(args, work, depth, place);
    }
  });
}

// A warpgroup of consumers.
template <typename T>
class Consumer {
 public:
  __device__ __forceinline__ void Take(const MatmulArgs& args, const StepData& step,
                                       const Work& work) {
    const Range depths = work.Depths(args, T::kDepth);
    Sums totals;
    SARDINE_UNROLL
    for (float& total : totals) total = kNoSum;
    Range segment = {depths.begin, depths.begin};
    do {
      segment = {segment.end, std::min(depths.end, segment.end + args.split.inputs / T::kDepth)};
      Sums sums = {};
      if constexpr (T::kFp8) {
        AddFp8(args, segment, sums);
      } else {
        Add(segment, sums);
      }
      SARDINE_UNROLL
      for (int n = 0; n < kSums; ++n) totals[n] = T::kFolds ? totals[n] + sums[n] : sums[n];
    } while (T::kFolds && segment.end < depths.end);
    Finish(args, step, work, totals);
  }

 private:
  static constexpr int kSums = T::kTokens / 2;
  using Sums = float[kSums];

  static __device__ __forceinline__ int Warpgroup() { return Warp() / 4; }

  // One stage's products are always in flight, so a stage is released a turn late. If the loop
  // could be skipped, CUDA 12.0's ptxas would wait for each wgmma.
  __device__ __forceinline__ void Add(Range depths, Sums& sums) {
    RingPlace<T> last = place_;
    PinRegisters(sums);
    int depth = depths.begin;
    SARDINE_KEEP_LOOP
    do {
      WaitForPhase(place_.Filled(), place_.parity);
      const MatrixDescriptor weights =
          DescribeMatrix<Swizzle::k128>(place_.Data() + Warpgroup() * kWgmmaOutputs * kLineBytes);
      const MatrixDescriptor inputs = DescribeMatrix<Swizzle::k128>(place_.Data() + T::kInputsAt);
      WgmmaFence();
      SARDINE_UNROLL
      for (int at = 0; at < kLineBytes; at += kWgmmaStepBytes) {
        Wgmma<T::kType>(sums, weights + at, inputs + at);
      }
      WgmmaCommit();
      WgmmaWait<1>();
      if (depth > depths.begin) last.Release();
      last = place_;
      place_.Advance();
    } while (++depth < depths.end);
    WgmmaWait<0>(sums);
    last.Release();
  }

  // The weights go through registers, since they lie in bands. While one warpgroup scales its
  // terms, another has the tensor cores.
  __device__ __forceinline__ void AddFp8(const MatmulArgs& args, Range depths, Sums& sums) {
    Sums terms = {};
    SARDINE_KEEP_LOOP
    for (int depth = depths.begin; depth < depths.end; ++depth, place_.Advance()) {
      WaitForPhase(place_.Filled(), place_.parity);
      std::byte* data = place_.Data();
      Fp8Band band;
      band.Read(args.bands, data + Warp() * kFp8BandBytes,
                data + T::kWeightScalesAt + Warp() * args.bands.SpanBytes());
      const MatrixDescriptor inputs = DescribeMatrix<Swizzle::k128>(data + T::kInputsAt);
      WgmmaFence(terms, band.steps);
      SARDINE_UNROLL
      for (int i = 0; i < Fp8Band::kSteps; ++i) {
        Wgmma<T::kType>(terms, band.steps[i], inputs + i * kWgmmaStepBytes, /*add=*/i > 0);
      }
      WgmmaCommit();
      WgmmaWait<0>(terms);
      const float* scales = As<float>(data + T::kInputScalesAt) + Lane() % 4 * 2 * kScalesTogether +
                            depth % kScalesTogether;
      SARDINE_UNROLL
      for (int n = 0; n < kSums; n += 4, scales += 8 * kScalesTogether) {
        band.Promote(terms + n, {Load(scales), Load(scales + kScalesTogether)}, sums + n);
      }
      FenceAsyncProxy();  // Or else the next copy could overtake those loads.
      place_.Release();
    }
  }

  // The loop is kept, so that there is one copy of the code that finishes outputs.
  static __device__ __forceinline__ void Finish(const MatmulArgs& args, const StepData& step,
                                                Work work, const Sums& totals) {
    const typename T::Staged staged = {
        As<float>(TileMemory() + T::kStagedAt + Warpgroup() * T::Staged::kBytes)};
    work.output += Warpgroup() * kWgmmaOutputs;
    SARDINE_KEEP_LOOP
    for (int token = 0; token < T::kTokens && !work.tile.rows.empty(); token += T::kStagedTokens) {
      SyncThreads(1 + Warpgroup(), kWarpgroupThreads);
      SARDINE_UNROLL
      for (int first = 0; first < T::kTokens; first += T::kStagedTokens) {
        if (first == token) Put(totals + first / 2, staged);
      }
      SyncThreads(1 + Warpgroup(), kWarpgroupThreads);
      staged.template Finish<kWarpgroupThreads>(args, step, work, Thread() % kWarpgroupThreads);
      work.tile.rows.begin += T::kStagedTokens;
    }
  }

  // In a band, a lane's two rows are neighbours. In plain weights they are eight apart.
  static __device__ __forceinline__ void Put(const float* sums, typename T::Staged staged) {
    const int output = Warp() % 4 * 16 + Lane() / 4 * (T::kFp8 ? 2 : 1);
    SARDINE_UNROLL
    for (int n = 0; n < T::kStagedTokens / 4; ++n) {
      const int token = Lane() % 4 * 2 + n / 2 * 8 + n % 2;
      const float2 rows = {sums[n / 2 * 4 + n % 2], sums[n / 2 * 4 + n % 2 + 2]};
      if constexpr (T::kFp8) {
        staged.PutPair(token, output, rows);
      } else {
        Store(staged.At(token, output), rows.x);
        Store(staged.At(token, output + 8), rows.y);
      }
    }
  }

  RingPlace<T> place_;
};

template <typename T>
__global__ void __launch_bounds__(T::kThreads, T::kResident)
    HopperProductKernel(const __grid_constant__ HopperArgs args, StepData step) {
  if (Thread() == T::kConsumers) {
    PrefetchMap(args.weights);
    PrefetchMap(args.inputs);
    for (RingPlace<T> place; place.stage < T::kStages; ++place.stage) {
      InitBarrier(place.Filled(), 1);
      InitBarrier(place.Emptied(), T::kConsumers / kWarpSize);
    }
    FenceAsyncProxy();
  }
  __syncthreads();
  AwaitEarlierKernels();
  if (Thread() >= T::kConsumers) {
    if constexpr (T::kMovesRegisters) LowerRegisters<40>();
    if (Thread() == T::kConsumers) Produce<T>(args, step);
  } else {
    if constexpr (T::kMovesRegisters) RaiseRegisters<232>();
    Consumer<T> consumer;
    ForEachWork<T>(args, step, [&](const Work& work) { consumer.Take(args.product, step, work); });
  }
}

template <typename T>
LaunchPtr HopperLaunchOf(const MatmulArgs& args, int multiprocessors) {
  return HopperLaunch(
      {HopperProductKernel<T>, T::kOutputs, T::kTokens, T::kThreads, T::kSharedBytes, T::kResident},
      args, multiprocessors);
}

template <typename T>
constexpr Tile HopperTileOf(int fewest_rows, bool must_fill = false) {
  return {T::kOutputs, T::kTokens, T::kFolds, fewest_rows, must_fill, HopperLaunchOf<T>};
}

}  // namespace sardine::kernels::gpu::matmul
