// The matrix product. Weights are mma's first operand and tokens its second, so one token wastes
// 7 columns and not 15 rows. Each output is one chain of mma steps in the order of k, whatever the
// tile, which is why a row's bits do not depend on its company. With quantized weights it is a
// chain of multiply-adds: for each group, or half of one, its scale times what mma makes of its
// levels, and any minimum times the sum of its inputs.
#pragma once

#include <algorithm>
#include <numbers>
#include <type_traits>

#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/quantized_tile.cuh"
#include "kernels/cuda/shared_tile.cuh"

namespace sardine::kernels::gpu::matmul {

// A block's share of the product, the grid of warps that makes it, and the tiles of `Depth` inputs
// that are in shared memory or on their way at once.
template <bool Quantized, int Outputs, int Tokens, int Depth, int OutputWarps, int TokenWarps,
          int Stages>
struct Tiling {
  static constexpr bool kQuantized = Quantized;
  static constexpr int kOutputs = Outputs;
  static constexpr int kTokens = Tokens;
  static constexpr int kDepth = Depth;
  static constexpr int kOutputWarps = OutputWarps;
  static constexpr int kStages = Stages;
  static constexpr int kThreads = OutputWarps * TokenWarps * kWarpSize;
  static constexpr int kWarpOutputs = Outputs / OutputWarps;
  static constexpr int kWarpTokens = Tokens / TokenWarps;
  using Weights =
      std::conditional_t<Quantized, QuantizedTile<Outputs, Depth>, SharedTile<Outputs, Depth>>;
  using Inputs = SharedTile<Tokens, Depth>;
  static constexpr int kMostStageBytes = Weights::kBytes + Inputs::kBytes;

  // Narrow codes take less room, so that more blocks fit on a multiprocessor.
  static constexpr int WeightBytes(const MatmulArgs& args) {
    return Quantized ? Outputs / kBandRows * args.staged.Bytes() : Weights::kBytes;
  }
  static constexpr int StageBytes(const MatmulArgs& args) {
    return WeightBytes(args) + Inputs::kBytes;
  }
};

// Blocks that run together share weights across this many tiles of tokens, which stay in L2.
inline constexpr int kTokenTilesTogether = 16;

inline constexpr float kInverseRootOfTwo = std::numbers::sqrt2_v<float> / 2;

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

// A warp's share of the product.
template <DType Type, typename T>
class Sums {
 public:
  // In place of zeros. They arrive while the first weights do, and take no registers of their own.
  __device__ __forceinline__ void StartFromAddends(const MatmulArgs& args, const StepData& step,
                                                   int block_output, Range tokens) {
    const int own_output = block_output + first_output_ + Lane() / 4 * 2;
    const int step_of_bands = args.gated ? 8 : 16;
    const int to_second = args.gated ? args.weight_rows / 2 : 1;
    const float* own =
        As<float>(step.scratch + args.addends.offset) + (args.gated ? own_output / 2 : own_output);
    SARDINE_UNROLL
    for (int n = 0; n < 2 * kStrips; ++n) {
      const int token = TokenOf(tokens, n);
      const int place = token < tokens.end ? Load(args.addends.places.In(step) + token) : kNoPlace;
      if (place == kNoPlace) continue;
      const float* from = own + int64_t{place} * args.addends.pitch;
      SARDINE_UNROLL
      for (int i = 0; i < kBands; ++i, from += step_of_bands) {
        const int output = own_output + 16 * i;
        if (output < args.weight_rows) sums_[i][n / 2][n % 2] = Load(from);
        if (HasSecond(args, output)) sums_[i][n / 2][2 + n % 2] = Load(from + to_second);
      }
    }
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

  __device__ __forceinline__ void Finish(const MatmulArgs& args, int block_output, RowTile tile) {
    const Range tokens = tile.rows;
    const int own_output = block_output + first_output_ + Lane() / 4 * 2;
    if (args.bias != nullptr) AddBias(args, tile.matrix, own_output);
    Activate(args);
    if (args.multiplies) MultiplyByGates(args, own_output, tokens);
    SARDINE_UNROLL
    for (int i = 0; i < kBands; ++i) {
      const int output = own_output + 16 * i;
      if (output >= args.weight_rows) continue;
      SARDINE_UNROLL
      for (int n = 0; n < 2 * kStrips; ++n) {
        const int token = TokenOf(tokens, n);
        if (token >= tokens.end) continue;
        const float2 y = {sums_[i][n / 2][n % 2], sums_[i][n / 2][2 + n % 2]};
        if (args.gated) {
          StoreOne(args.out, token, output / 2, y.x * y.y);
        } else if (args.unpaired) {
          StoreOne(args.out, token, output, y.x);
          if (HasSecond(args, output)) StoreOne(args.out, token, output + 1, y.y);
        } else {
          StorePair(args.out, token, output, y);
        }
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

  __device__ __forceinline__ void AddBias(const MatmulArgs& args, int matrix, int own_output) {
    const float* own = args.bias + int64_t{matrix} * PitchOf(args.weight_rows);
    SARDINE_UNROLL
    for (int i = 0; i < kBands; ++i) {
      const int output = own_output + 16 * i;
      if (output >= args.weight_rows) continue;
      const float2 bias = {Load(own + output), Load(own + output + 1)};
      SARDINE_UNROLL
      for (int n = 0; n < 4 * kStrips; ++n) sums_[i][n / 4][n % 4] += n % 4 < 2 ? bias.x : bias.y;
    }
  }

  static __device__ __forceinline__ bool HasSecond(const MatmulArgs& args, int output) {
    return output + 1 < args.weight_rows;
  }

  __device__ __forceinline__ void MultiplyByGates(const MatmulArgs& args, int own_output,
                                                  Range tokens) {
    SARDINE_UNROLL
    for (int n = 0; n < 2 * kStrips; ++n) {
      const int token = TokenOf(tokens, n);
      if (token >= tokens.end) continue;
      SARDINE_UNROLL
      for (int i = 0; i < kBands; ++i) {
        const int output = own_output + 16 * i;
        if (output >= args.weight_rows) continue;
        sums_[i][n / 2][n % 2] *= LoadOne(args.out, token, output);
        if (!HasSecond(args, output)) continue;
        sums_[i][n / 2][2 + n % 2] *= LoadOne(args.out, token, output + 1);
      }
    }
  }

  // The lane has two tokens in each strip.
  __device__ __forceinline__ int TokenOf(Range tokens, int n) const {
    return tokens.begin + first_token_ + n / 2 * 8 + Lane() % 4 * 2 + n % 2;
  }

  // The switch is outside the unrolled loops, so that the code that runs lies together.
  __device__ __forceinline__ void Activate(const MatmulArgs& args) {
    if (args.activation == Activation::kNone) return;
    if (args.activation == Activation::kGelu) {
      Apply(args.gated, [](float x) { return 0.5F * x * (1 + erff(x * kInverseRootOfTwo)); });
    } else if (args.activation == Activation::kTanh) {
      Apply(args.gated,
            [cap = args.cap, inverse = 1 / args.cap](float x) { return cap * tanhf(x * inverse); });
    } else if (args.activation == Activation::kReluSquared ||
               args.activation == Activation::kRelu) {
      Apply(args.gated, [&](float x) {
        return x < 0 ? 0 : x * (args.activation == Activation::kRelu ? 1 : x);
      });
    } else if (args.activation == Activation::kClampedSwish ||
               args.activation == Activation::kClampedPlusOne) {
      Clamp(args);
    } else {
      // Since (1 + tanh u) / 2 = sigmoid(2u), both of the others are x * sigmoid(a x + b x^3).
      const float a = args.activation == Activation::kSilu ? 1 : kGeluLinear;
      const float b = args.activation == Activation::kSilu ? 0 : kGeluCubic;
      Apply(args.gated, [=](float x) { return __fdividef(x, 1 + expf(-x * fmaf(b * x, x, a))); });
    }
  }

  // Only here do a gated matrix's odd rows, the up projection's, have an activation.
  __device__ __forceinline__ void Clamp(const MatmulArgs& args) {
    SARDINE_UNROLL
    for (int n = 0; n < 4 * kBands * kStrips; ++n) {
      float& sum = sums_[n / 4 / kStrips][n / 4 % kStrips][n % 4];
      const float x = sum > args.cap ? args.cap : sum;
      const bool up = args.activation == Activation::kClampedPlusOne || (args.gated && n % 4 >= 2);
      sum = up ? (x < -args.cap ? -args.cap : x) + 1 : __fdividef(x, 1 + expf(-kSwishSlope * x));
    }
  }

  // Of a lane's four sums, the first two are an even row's, which is a gate's if there are gates.
  template <typename Function>
  __device__ __forceinline__ void Apply(bool gates_only, Function function) {
    SARDINE_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      if (odd == 1 && gates_only) return;
      SARDINE_UNROLL
      for (int n = 0; n < 2 * kBands * kStrips; ++n) {
        float& sum = sums_[n / 2 / kStrips][n / 2 % kStrips][2 * odd + n % 2];
        sum = function(sum);
      }
    }
  }

  const int first_output_ = Warp() % T::kOutputWarps * T::kWarpOutputs;
  const int first_token_ = Warp() / T::kOutputWarps * T::kWarpTokens;
  float sums_[kBands][kStrips][4] = {};
};

// Its matrix counts from the first that the weights have. It is empty if they lack that.
__device__ __forceinline__ RowTile ListedTile(const MatmulArgs& args, int index) {
  RowTile tile = Load(args.tiles.data + index);
  tile.matrix -= args.first_matrix;
  return tile.matrix >= 0 && tile.matrix < args.matrices ? tile : RowTile();
}

template <typename T>
__device__ __forceinline__ RowTile TileOf(const MatmulArgs& args, const StepData& step) {
  const auto index = static_cast<int>(blockIdx.z * gridDim.x + blockIdx.x);
  if (args.tiles.data == nullptr) return {0, {index * T::kTokens, CountOf(args.rows, step)}};
  return index < args.tiles.size ? ListedTile(args, index) : RowTile();
}

// Unless it is told that one block is enough, ptxas spills a quantized product to fit in more.
template <DType Type, typename T>
__global__ void __launch_bounds__(T::kThreads, T::kQuantized ? 1 : 0)
    MatmulKernel(MatmulArgs args, StepData step) {
  const RowTile tile = TileOf<T>(args, step);
  if (tile.rows.empty()) return;
  const int output = static_cast<int>(blockIdx.y) * T::kOutputs;

  const int depths = CeilDiv(args.in.width, T::kDepth);
  const auto weights = [&](int depth) {
    return typename T::Weights{SharedMemory() + depth % T::kStages * T::StageBytes(args)};
  };
  const auto inputs = [&](int depth) {
    return typename T::Inputs{weights(depth).data + T::WeightBytes(args)};
  };
  // It commits a group even past the end, so that a wait always counts the same groups.
  const auto fetch = [&](int depth) {
    if (depth < depths) {
      const int k = depth * T::kDepth;
      FetchWeights<T>(args, tile.matrix, output, k, weights(depth));
      DeviceRows in = args.in;
      if (T::kQuantized && args.order != nullptr) in.data = step.scratch;
      Fetch<T::kThreads, false>(in, tile.rows.begin, tile.rows.end, k, inputs(depth));
    }
    CommitCopies();
  };

  for (int depth = 0; depth < T::kStages - 1; ++depth) fetch(depth);
  Sums<Type, T> sums;
  if (args.addends.pitch > 0) sums.StartFromAddends(args, step, output, tile.rows);
  for (int depth = 0; depth < depths; ++depth) {
    WaitForCopies<T::kStages - 2>();
    __syncthreads();  // This stage has arrived for all, and all are done with the one before.
    fetch(depth + T::kStages - 1);
    if constexpr (T::kQuantized) {
      sums.AddQuantized(args, depth * T::Weights::kGroups, weights(depth), inputs(depth));
    } else {
      sums.Add(weights(depth), inputs(depth));
    }
  }
  sums.Finish(args, output, TileOf<T>(args, step));  // Keeping it would spill on sm_90.
}

template <DType Type, typename T>
LaunchPtr LaunchOf(const MatmulArgs& given) {
  MatmulArgs args = given;
  if (T::kQuantized) args.staged = StagedBand::Of(args.bands, T::kDepth / kQuantizedGroup);
  const int token_tiles =
      args.tiles.data != nullptr ? args.tiles.size : CeilDiv(args.rows.most, T::kTokens);
  const int together = std::min(token_tiles, kTokenTilesTogether);
  return MakeLaunch(
      MatmulKernel<Type, T>,
      {{together, CeilDiv(args.weight_rows, T::kOutputs), CeilDiv(token_tiles, together)},
       T::kThreads,
       T::kStages * T::StageBytes(args),
       T::kStages * T::kMostStageBytes},
      args);
}

}  // namespace sardine::kernels::gpu::matmul
