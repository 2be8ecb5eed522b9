// The matrix product for every GPU. Weights are mma's first operand and tokens its second, so one
// token wastes 7 columns and not 15 rows. Each segment of an output is one chain of mma steps in
// the order of k, whatever the tile, which is why a row's bits do not depend on its company. With
// quantized weights it is a chain of multiply-adds: for each group, or half of one, its scale times
// what mma makes of its levels, and any minimum times the sum of its inputs.
#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/fp8_band.cuh"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/matmul_finish.cuh"
#include "kernels/cuda/ptx_fp8.cuh"
#include "kernels/cuda/quantized_tile.cuh"
#include "kernels/cuda/shared_tile.cuh"

namespace sardine::kernels::gpu::matmul {

enum class Form : uint8_t { kPlain, kQuantized, kFp8 };

// A block's share of the product, the grid of warps that makes it, and the tiles of `Depth` inputs
// that are in shared memory or on their way at once. One that `Folds` has a second set of sums, and
// so can take several segments.
template <Form Kind, int Outputs, int Tokens, int Depth, int OutputWarps, int TokenWarps,
          int Stages, bool Folds = true>
struct Tiling {
  static constexpr bool kQuantized = Kind != Form::kPlain;
  static constexpr bool kFp8 = Kind == Form::kFp8;
  static constexpr bool kFolds = Folds;
  static constexpr int kOutputs = Outputs;
  static constexpr int kTokens = Tokens;
  static constexpr int kDepth = Depth;
  static constexpr int kOutputWarps = OutputWarps;
  static constexpr int kStages = Stages;
  static constexpr int kThreads = OutputWarps * TokenWarps * kWarpSize;
  static constexpr int kWarpOutputs = Outputs / OutputWarps;
  static constexpr int kWarpTokens = Tokens / TokenWarps;
  static_assert(kSegmentUnit % Depth == 0 && (!kFp8 || Depth == kFp8Group));
  using Weights =
      std::conditional_t<kQuantized, QuantizedTile<Outputs, Depth>, SharedTile<Outputs, Depth>>;
  using Inputs = SharedTile<Tokens, kFp8 ? Depth / 2 : Depth>;
  using Staged = StagedSums<Outputs, Tokens>;
  // In FP8 each token's scale follows the inputs.
  static constexpr int kInputBytes = Inputs::kBytes + (kFp8 ? RoundUp(4 * Tokens, 128) : 0);
  static constexpr int kMostWeightBytes =
      kFp8 ? Outputs / kBandRows * (kFp8BandBytes + kMostFp8SpanBytes) : Weights::kBytes;

  // Narrow codes take less room, so that more blocks fit on a multiprocessor.
  static constexpr int WeightBytes(const MatmulArgs& args) {
    return Kind == Form::kQuantized ? Outputs / kBandRows * args.staged.Bytes() : kMostWeightBytes;
  }
  // The sums take the place of the stages at the end.
  static constexpr int SharedBytes(int weight_bytes) {
    return std::max(Stages * (weight_bytes + kInputBytes), int{Staged::kBytes});
  }
};

// Copies the columns from `k` of the rows from `first`. What lies beyond the matrix becomes zeros.
// `Paired` puts rows 2g and 2g + 1 of each 16 at g and g + 8, where one lane gets both results.
template <int BlockThreads, bool Paired, int Rows, int Depth>
__device__ __forceinline__ void Fetch(const DeviceRows& from, int first, int end, int k,
                                      SharedTile<Rows, Depth> tile) {
  constexpr int kRowsAtOnce = BlockThreads / 8;
  const int chunk = Thread() % 8;
  const int column = k + chunk * kChunk;
  SARDINE_UNROLL
  for (int pass = 0; pass < Rows; pass += kRowsAtOnce) {
    const int place = pass + Thread() / 8;
    const int row = first + (Paired ? place / 16 * 16 + place % 8 * 2 + place / 8 % 2 : place);
    const uint16_t* source = from.Row<uint16_t>(row) + column;
    SARDINE_UNROLL
    for (int span = 0; span < Depth; span += 64) {
      CopyAsync(tile.At(pass / 8 * 8, span, pass % 8 + Thread() / 8, chunk), source + span,
                row < end && column + span < from.width);
    }
  }
}

// The block's weights, from row `output` of one of the matrices.
template <typename T>
__device__ __forceinline__ void FetchWeights(const MatmulArgs& args, int matrix, int output, int k,
                                             typename T::Weights tile) {
  if constexpr (T::kQuantized) {
    const int bands = CeilDiv(args.weight_rows, kBandRows);
    tile.template Fetch<T::kThreads>(args, matrix * bands + output / kBandRows,
                                     (matrix + 1) * bands, k);
  } else {
    const int first = matrix * args.weight_rows;
    Fetch<T::kThreads, true>(args.weights, first + output, first + args.weight_rows, k, tile);
  }
}

// The block's inputs, from wherever an earlier kernel has left them.
template <typename T>
__device__ __forceinline__ void FetchInputs(const MatmulArgs& args, const StepData& step,
                                            Range tokens, int k, typename T::Inputs tile) {
  if constexpr (T::kFp8) {
    const Fp8Rows rows = {args.in.width};
    Fetch<T::kThreads, false>({step.scratch, rows.Pitch() / 2}, tokens.begin, tokens.end, k / 2,
                              tile);
    if (Thread() >= T::kTokens) return;
    const int token = tokens.begin + Thread();
    CopyWordAsync(As<float>(tile.data + T::Inputs::kBytes) + Thread(),
                  rows.Scales(step.scratch, token) + k / kFp8Group, token < tokens.end);
  } else {
    DeviceRows in = args.in;
    if (T::kQuantized && args.order != nullptr) in.data = step.scratch;
    Fetch<T::kThreads, false>(in, tokens.begin, tokens.end, k, tile);
  }
}

// A warp's share of the product.
template <DType Type, typename T>
class Sums {
 public:
  __device__ __forceinline__ Sums() {
    SARDINE_UNROLL
    for (int n = 0; n < 4 * kBands * kStrips; ++n) At(totals_, n) = kNoSum;
  }

  __device__ __forceinline__ void Add(typename T::Weights weights, typename T::Inputs inputs) {
    SARDINE_UNROLL
    for (int k = 0; k < T::kDepth; k += 32) {
      uint4 b[kStrips];
      SARDINE_UNROLL
      for (int j = 0; j < kStrips; ++j) b[j] = inputs.Strip(first_token_ + 8 * j, k);
      SARDINE_UNROLL
      for (int i = 0; i < kBands; ++i) {
        const uint4 first = weights.Square(first_output_ + 16 * i, k);
        const uint4 second = weights.Square(first_output_ + 16 * i, k + 16);
        SARDINE_UNROLL
        for (int j = 0; j < kStrips; ++j) Mma<Type>(first, b[j].x, b[j].y, sums_[i][j]);
        SARDINE_UNROLL
        for (int j = 0; j < kStrips; ++j) Mma<Type>(second, b[j].z, b[j].w, sums_[i][j]);
      }
    }
  }

  // The levels are exact in either type, and the scales stay in f32, so no weight is rounded and
  // none leaves the range of f16. `first` is the group that the tile starts with.
  // Groups past the matrix's end add zeros.
  __device__ __forceinline__ void AddQuantized(const MatmulArgs& args, int first,
                                               typename T::Weights weights,
                                               typename T::Inputs inputs) {
    const Coding& coding = args.bands.coding;
    const int band = first_output_ / kBandRows;
    const int groups = std::min(args.bands.groups - first, int{T::Weights::kGroups});
    int span = 0;
    int left = coding.SpanGroups() - first % coding.SpanGroups();  // Of the span's groups.
    SARDINE_KEEP_LOOP
    for (int start = 0; start < groups; start += kGroupsAtOnce) {
      Groups own;
      own.k = start * kQuantizedGroup;
      SARDINE_UNROLL
      for (int i = 0; i < kGroupsAtOnce * kBands; ++i) {
        own.codes[i] = weights.Group(args, band + i % kBands, start + i / kBands);
        own.spans[i] = weights.Span(args, band + i % kBands, span);
        if (i % kBands != kBands - 1) continue;
        span += left == 1 ? 1 : 0;
        left = left == 1 ? coding.SpanGroups() : left - 1;
      }
      WidenGroups<Type>(coding, [&](int i) { return own.codes[i]; }, own.levels);
      AddGroups(args.bands, own, inputs);
    }
  }

  // Strips past the first `tokens` are skipped. Without that branch, ptxas overlaps them all for
  // the GPUs where it makes each step of two in f16, and spills.
  __device__ __forceinline__ void AddFp8(const MatmulArgs& args, int tokens,
                                         typename T::Weights weights, typename T::Inputs inputs) {
    Fp8Band bands[kBands];
    SARDINE_UNROLL
    for (int i = 0; i < kBands; ++i) {
      const int band = first_output_ / kBandRows + i;
      bands[i].Read(args.bands, weights.Group(args, band, 0), weights.Span(args, band, 0));
    }
    auto* scales = As<float2>(inputs.data + T::Inputs::kBytes) + first_token_ / 2 + Lane() % 4;
    SARDINE_UNROLL
    for (int j = 0; j < kStrips; ++j) {
      const int token = first_token_ + 8 * j;
      if (j % 2 == 0 && token >= tokens) break;
      const uint4 b[2] = {inputs.Strip(token, 0), inputs.Strip(token, 32)};
      const float2 of_tokens = Load(scales + 4 * j);
      SARDINE_UNROLL
      for (int i = 0; i < kBands; ++i) {
        float terms[4] = {};
        SARDINE_UNROLL
        for (int half = 0; half < 2; ++half) {
          MmaE4m3(bands[i].steps[2 * half], b[half].x, b[half].y, terms);
          MmaE4m3(bands[i].steps[2 * half + 1], b[half].z, b[half].w, terms);
        }
        bands[i].Promote(terms, of_tokens, sums_[i][j]);
      }
    }
  }

  __device__ __forceinline__ void EndSegment() {
    SARDINE_UNROLL
    for (int n = 0; n < 4 * kBands * kStrips; ++n) {
      At(totals_, n) = T::kFolds ? At(totals_, n) + At(sums_, n) : At(sums_, n);
      At(sums_, n) = 0;
    }
  }

  // The lane has two neighbouring outputs of each band, for two tokens of each strip.
  __device__ __forceinline__ void Put(typename T::Staged staged) const {
    SARDINE_UNROLL
    for (int i = 0; i < kBands; ++i) {
      SARDINE_UNROLL
      for (int n = 0; n < 2 * kStrips; ++n) {
        staged.PutPair(first_token_ + Lane() % 4 * 2 + n / 2 * 8 + n % 2,
                       first_output_ + Lane() / 4 * 2 + 16 * i,
                       {totals_[i][n / 2][n % 2], totals_[i][n / 2][2 + n % 2]});
      }
    }
  }

 private:
  static constexpr int kBands = T::kWarpOutputs / 16;
  static constexpr int kStrips = T::kWarpTokens / 8;
  // The largest tile has no registers for two.
  static constexpr int kGroupsAtOnce = kBands * kStrips > 8
                                           ? 1
                                           : std::min(4, T::kDepth / kQuantizedGroup);

  // Neighbouring groups, each for all the bands.
  struct Groups {
    int k;  // Their first input, within the tile.
    std::byte* codes[kGroupsAtOnce * kBands];
    std::byte* spans[kGroupsAtOnce * kBands];
    LanePairs levels[kGroupsAtOnce * kBands];
  };

  // What shares its factors.
  enum class Part : uint8_t { kPlainGroup, kGroup, kHalf };

  // Of a lane's four sums, the first two are its first row's.
  static __device__ __forceinline__ void AddScaled(const float (&terms)[4], float first,
                                                   float second, float (&sums)[4]) {
    SARDINE_UNROLL
    for (int n = 0; n < 4; ++n) sums[n] = fmaf(terms[n], n < 2 ? first : second, sums[n]);
  }

  // The coding is looked at once for all the groups, so that their loads and products overlap.
  __device__ __forceinline__ void AddGroups(const BandShape& shape, Groups& groups,
                                            typename T::Inputs inputs) {
    const Coding& coding = shape.coding;
    if (coding.offsets == Offsets::kZeroPoint) {
      SARDINE_UNROLL
      for (int i = 0; i < kGroupsAtOnce * kBands; ++i) {
        SubtractZeroPoints<Type>(shape, groups.spans[i], groups.levels[i]);
      }
    }
    const auto each = [&](auto add) {
      SARDINE_UNROLL
      for (int g = 0; g < kGroupsAtOnce; ++g) add(g);
    };
    if (coding.by_halves()) {
      each([&](int g) {
        SARDINE_KEEP_LOOP
        for (int half = 0; half < 2; ++half) AddPart<Part::kHalf>(shape, groups, g, half, inputs);
      });
    } else if (coding.has_subscales() || coding.offsets == Offsets::kMinimum) {
      each([&](int g) { AddPart<Part::kGroup>(shape, groups, g, 0, inputs); });
    } else {
      each([&](int g) { AddPart<Part::kPlainGroup>(shape, groups, g, 0, inputs); });
    }
  }

  // Of group `g`, for all the bands. A product with minus ones gives the sums that minimums
  // multiply.
  template <Part Kind>
  __device__ __forceinline__ void AddPart(const BandShape& shape, const Groups& groups, int g,
                                          int half, typename T::Inputs inputs) {
    constexpr uint32_t kMinusOnes = (Type == DType::kBf16 ? 0xBF80 : 0xBC00) * kBothHalves;
    LaneFactors factors[kBands];
    uint4 firsts[kBands];
    SARDINE_UNROLL
    for (int i = 0; i < kBands; ++i) {
      const int at = g * kBands + i;
      factors[i].template Read<Kind == Part::kPlainGroup>(shape, groups.spans[at], groups.codes[at],
                                                          half);
      firsts[i] = half == 0 ? groups.levels[at].Half(0) : groups.levels[at].Half(1);
    }
    SARDINE_UNROLL
    for (int j = 0; j < kStrips; ++j) {
      const uint4 b = inputs.Strip(first_token_ + 8 * j, groups.k + g * kQuantizedGroup);
      const auto multiply = [&](uint4 first, uint4 second, float (&terms)[4]) {
        Mma<Type>(first, half == 0 ? b.x : b.z, half == 0 ? b.y : b.w, terms);
        if (Kind != Part::kHalf) Mma<Type>(second, b.z, b.w, terms);
      };
      SARDINE_UNROLL
      for (int i = 0; i < kBands; ++i) {
        float terms[4] = {};
        multiply(firsts[i], groups.levels[g * kBands + i].Half(1), terms);
        AddScaled(terms, factors[i].rows[0].scale, factors[i].rows[1].scale, sums_[i][j]);
      }
      if (Kind == Part::kPlainGroup || shape.coding.offsets != Offsets::kMinimum) continue;
      const uint4 minus_ones = {kMinusOnes, kMinusOnes, kMinusOnes, kMinusOnes};
      float totals[4] = {};
      multiply(minus_ones, minus_ones, totals);
      SARDINE_UNROLL
      for (int i = 0; i < kBands; ++i) {
        AddScaled(totals, factors[i].rows[0].minimum, factors[i].rows[1].minimum, sums_[i][j]);
      }
    }
  }

  static __device__ __forceinline__ float& At(float (&sums)[kBands][kStrips][4], int n) {
    return sums[n / 4 / kStrips][n / 4 % kStrips][n % 4];
  }

  const int first_output_ = Warp() % T::kOutputWarps * T::kWarpOutputs;
  const int first_token_ = Warp() / T::kOutputWarps * T::kWarpTokens;
  float sums_[kBands][kStrips][4] = {};  // Of the segment in hand.
  float totals_[kBands][kStrips][4];
};

template <typename T>
__device__ __forceinline__ Work OwnWork(const MatmulArgs& args, const StepData& step) {
  return WorkAt<T::kOutputs, T::kTokens>(args, step, blockIdx, gridDim.x);
}

// Unless it is told that one block is enough, ptxas spills to fit in more.
template <DType Type, typename T>
__global__ void __launch_bounds__(T::kThreads, 1) MatmulKernel(MatmulArgs args, StepData step) {
  AwaitEarlierKernels();
  const Work work = OwnWork<T>(args, step);
  if (work.tile.rows.empty()) return;

  const Range depths = work.Depths(args, T::kDepth);
  const auto weights = [&](int depth) {
    const int stage_bytes = T::WeightBytes(args) + T::kInputBytes;
    return typename T::Weights{SharedMemory() + depth % T::kStages * stage_bytes};
  };
  const auto inputs = [&](int depth) {
    return typename T::Inputs{weights(depth).data + T::WeightBytes(args)};
  };
  // It commits a group even past the end, so that a wait always counts the same groups.
  const auto fetch = [&](int depth) {
    if (depth < depths.end) {
      FetchWeights<T>(args, work.tile.matrix, work.output, depth * T::kDepth, weights(depth));
      FetchInputs<T>(args, step, work.tile.rows, depth * T::kDepth, inputs(depth));
    }
    CommitCopies();
  };

  SARDINE_KEEP_LOOP
  for (int ahead = 0; ahead < T::kStages - 1; ++ahead) fetch(depths.begin + ahead);
  Sums<Type, T> sums;
  int depth = depths.begin;
  do {
    const int end = std::min(depths.end, depth + args.split.inputs / T::kDepth);
    SARDINE_KEEP_LOOP
    for (; depth < end; ++depth) {
      WaitForCopies<T::kStages - 2>();
      __syncthreads();  // This stage has arrived for all, and all are done with the one before.
      fetch(depth + T::kStages - 1);
      if constexpr (T::kFp8) {
        sums.AddFp8(args, work.tile.rows.size(), weights(depth), inputs(depth));
      } else if constexpr (T::kQuantized) {
        sums.AddQuantized(args, depth * T::Weights::kGroups, weights(depth), inputs(depth));
      } else {
        sums.Add(weights(depth), inputs(depth));
      }
    }
    sums.EndSegment();
  } while (T::kFolds && depth < depths.end);

  const typename T::Staged staged = {As<float>(SharedMemory())};
  __syncthreads();
  sums.Put(staged);
  __syncthreads();
  staged.template Finish<T::kThreads>(args, step, OwnWork<T>(args, step), Thread());
}

template <DType Type, typename T>
LaunchPtr LaunchOf(const MatmulArgs& given, int /*multiprocessors*/) {
  MatmulArgs args = given;
  if (T::kQuantized) args.staged = StagedBand::Of(args.bands, T::kDepth / kQuantizedGroup);
  if (T::kFp8) args.staged.spans_bytes = kMostFp8SpanBytes;  // No depth has two spans.
  return MakeLaunch(MatmulKernel<Type, T>,
                    {GridOf(args, T::kOutputs, T::kTokens), T::kThreads,
                     T::SharedBytes(T::WeightBytes(args)), T::SharedBytes(T::kMostWeightBytes)},
                    args);
}

template <DType Type, typename T>
constexpr Tile TileOf(int fewest_rows, bool must_fill = false) {
  return {T::kOutputs, T::kTokens, T::kFolds, fewest_rows, must_fill, LaunchOf<Type, T>};
}

}  // namespace sardine::kernels::gpu::matmul
