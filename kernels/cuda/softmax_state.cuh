// A warp's rows of attention in registers, with an online softmax in base 2.
#pragma once

#include <numbers>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/exponents.cuh"
#include "kernels/cuda/shared_tile.cuh"

namespace sardine::kernels::gpu {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// The largest score starts at the lowest finite number, so that no difference is ever inf - inf.
inline constexpr float kNoScore = std::numeric_limits<float>::lowest();

// Gives `x`, in a way that has the compiler work out anew whatever follows from it. Kept from tile
// to tile, that would take a register which the largest kernels lack.
template <typename T>
__device__ __forceinline__ T Afresh(T x) {
  asm volatile("" : "+r"(x));
  return x;
}

// Adds a split to the total of those before it. Prefill and decode both fold with this and nothing
// else. An empty split or total leaves the other as it is.
class Fold {
 public:
  __device__ __forceinline__ Fold(float total_max, float split_max)
      : max_(fmaxf(total_max, split_max)),
        total_scale_(Exp2(total_max - max_)),
        split_scale_(Exp2(split_max - max_)) {}

  __device__ __forceinline__ float max() const { return max_; }
  __device__ __forceinline__ float operator()(float total, float split) const {
    return fmaf(split, split_scale_, total * total_scale_);
  }

 private:
  float max_;
  float total_scale_;
  float split_scale_;
};

__device__ __forceinline__ float InverseOf(float sum) { return sum == 0 ? 0 : 1 / sum; }

// Adding zero turns -0, whose sign an empty split would flip, into +0.
__device__ __forceinline__ float2 Scaled(float2 values, float scale) {
  return {fmaf(values.x, scale, 0), fmaf(values.y, scale, 0)};
}

// `Bands` of 16 rows, in mma's layout. A lane has a share of 2 * Bands rows, its "own" rows: own
// row r is row 8r + lane / 4 of the warp. `Sharers` warps have the same rows, each with its own
// columns of the values.
template <DType Type, int Dim, int Bands, int Sharers = WarpsPerBand(Dim),
          int Keys = KeyTileOf(Dim)>
struct SoftmaxState {
  static constexpr DType kType = Type;
  static constexpr int kDim = Dim;
  static constexpr int kSharers = Sharers;
  static constexpr int kKeys = Keys;
  static constexpr int kOwnRows = 2 * Bands;
  static constexpr int kValues = ValueDimOf(Dim) / Sharers;  // The warp's columns.
  using Tile = SharedTile<kKeys, Dim>;
  using Scores = float[Bands][kKeys / 8][4];

  float values[Bands][kValues / 8][4];
  float max[kOwnRows];
  float sum[kOwnRows];  // Of this lane's columns, until EndSplit.

  // Own row r has two columns in each strip of 8, which are 2 * (lane % 4) and the next.
  template <int Strips>
  static __device__ __forceinline__ float& At(float (&x)[Bands][Strips][4], int r, int strip,
                                              int second) {
    return x[r / 2][strip][r % 2 * 2 + second];
  }

  __device__ __forceinline__ float2 Pair(int r, int strip) {
    return {At(values, r, strip, 0), At(values, r, strip, 1)};
  }

  __device__ __forceinline__ void Clear() {
    SARDINE_UNROLL
    for (int r = 0; r < kOwnRows; ++r) {
      max[r] = kNoScore;
      sum[r] = 0;
      SARDINE_UNROLL
      for (int i = 0; i < kValues / 4; ++i) At(values, r, i / 2, i % 2) = 0;
    }
  }

  // `queries` is this lane's part of each 16 dims of each band, kWarpSize apart.
  static __device__ __forceinline__ void Score(const uint4* queries, Tile keys, Scores& scores) {
    SARDINE_UNROLL
    for (int d = 0; d < Dim; d += 16) {
      uint4 a[Bands];
      SARDINE_UNROLL
      for (int b = 0; b < Bands; ++b) a[b] = Load(queries + (d / 16 * Bands + b) * kWarpSize);
      SARDINE_UNROLL
      for (int key = 0; key < kKeys; key += 16) {
        const uint4 k = keys.TwoHalves(key, d);
        SARDINE_UNROLL
        for (int b = 0; b < Bands; ++b) {
          Mma<Type>(a[b], k.x, k.y, scores[b][key / 8]);
          Mma<Type>(a[b], k.z, k.w, scores[b][key / 8 + 1]);
        }
      }
    }
  }

  // The same scores, of which each warp of the block computes only a share. They pass through
  // `strips`, which is this lane's part of each strip, kWarpSize apart, and need a barrier between
  // these two.
  static __device__ __forceinline__ void ScoreShare(const uint4* queries, Tile keys,
                                                    float4* strips) {
    static_assert(Bands == 1 && kKeys <= 16 * Sharers);
    constexpr int kOwn = CeilDiv(kKeys / 8, Sharers);
    const int first = Warp() * kOwn;
    if (first >= kKeys / 8) return;
    float own[kOwn][4] = {};
    SARDINE_UNROLL
    for (int d = 0; d < Dim; d += 32 / kOwn) {
      const uint4* a = queries + d / 16 * kWarpSize;
      const uint4 k = kOwn == 2 ? keys.TwoHalves(8 * first, d) : keys.Strip(8 * first, d);
      Mma<Type>(Load(a), k.x, k.y, own[0]);
      Mma<Type>(Load(kOwn == 2 ? a : a + kWarpSize), k.z, k.w, own[kOwn - 1]);
    }
    SARDINE_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      Store(strips + (first + i) * kWarpSize, {own[i][0], own[i][1], own[i][2], own[i][3]});
    }
  }

  static __device__ __forceinline__ void GatherShares(const float4* strips, Scores& scores) {
    SARDINE_UNROLL
    for (int i = 0; i < kKeys / 8; ++i) {
      const float4 strip = Load(strips + i * kWarpSize);
      memcpy(scores[0][i], &strip, sizeof(strip));
    }
  }

  static __device__ __forceinline__ void Multiply(int r, float factor, Scores& scores) {
    SARDINE_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) At(scores, r, i / 2, i % 2) *= factor;
  }

  // Calls use(r, score, exponent) for each of the lane's scores, in each row's order. `exponents`
  // has one for each of the tile's keys.
  template <typename Use>
  static __device__ __forceinline__ void WithExponents(const int32_t* exponents, Scores& scores,
                                                       Use use) {
    SARDINE_UNROLL
    for (int strip = 0; strip < kKeys / 8; ++strip) {
      const int2 pair = Load(reinterpret_cast<const int2*>(exponents) + 4 * strip + Lane() % 4);
      SARDINE_UNROLL
      for (int r = 0; r < kOwnRows; ++r) {
        use(r, At(scores, r, strip, 0), pair.x);
        use(r, At(scores, r, strip, 1), pair.y);
      }
    }
  }

  // Adds `factor` times `bias`, which has an entry for each of the tile's keys, to own row r.
  static __device__ __forceinline__ void AddBias(int r, const float* bias, float factor,
                                                 Scores& scores) {
    SARDINE_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) {
      float& score = At(scores, r, i / 2, i % 2);
      score = fmaf(Load(bias + Lane() % 4 * 2 + (i / 2 * 8 + i % 2)), factor, score);
    }
  }

  // Each score s becomes tanh(s * scale), to about 2^-22. tanhf would need registers that the
  // kernel for heads of 128 lacks.
  static __device__ __forceinline__ void Cap(float scale, Scores& scores) {
    const float to_exponent = scale * (2 * kLog2E);
    SARDINE_UNROLL
    for (int i = 0; i < kOwnRows * kKeys / 4; ++i) {
      float& score = scores[i / (kKeys / 2)][i / 4 % (kKeys / 8)][i % 4];
      score = fmaf(-2, Reciprocal(1 + Exp2(score * to_exponent)), 1);
    }
  }

  // Hides own row r's scores outside `visible`, which counts from the tile's first key.
  static __device__ __forceinline__ void Hide(int r, Range visible, Scores& scores) {
    const int own = Lane() % 4 * 2;
    SARDINE_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) {
      const int key = i / 2 * 8 + i % 2;
      if (key < visible.begin - own || key >= visible.end - own) {
        At(scores, r, i / 2, i % 2) = -kInfinity;
      }
    }
  }

  // Turns scores into weights of up to 2^headroom, and rescales the sums to the new largest score.
  // `max` is that less the headroom, rounded up, so that the bound holds for huge scores too.
  // rescale_values(r, factor) must see to it that the values follow.
  template <typename RescaleValues>
  __device__ __forceinline__ void Soften(float scale, float headroom, Scores& scores,
                                         RescaleValues rescale_values) {
    SARDINE_UNROLL
    for (int r = 0; r < kOwnRows; ++r) {
      float largest = -kInfinity;
      SARDINE_UNROLL
      for (int i = 0; i < kKeys / 4; ++i) largest = fmaxf(largest, At(scores, r, i / 2, i % 2));
      largest = fmaxf(max[r], __fadd_ru(ReduceLanes<4>(largest, Larger()) * scale, -headroom));
      const float rescale = Exp2(max[r] - largest);
      max[r] = largest;
      sum[r] *= rescale;
      SARDINE_UNROLL
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = At(scores, r, i / 2, i % 2);
        // Fused, this would keep the rounding error of `largest`, which grows with the score.
        score = Exp2(score * scale - largest);
      }
      rescale_values(r, rescale);
    }
  }

  __device__ __forceinline__ void Rescale(int r, float factor) {
    SARDINE_UNROLL
    for (int i = 0; i < kValues / 4; ++i) At(values, r, i / 2, i % 2) *= factor;
  }

  __device__ __forceinline__ void AddToSums(Scores& weights) {
    SARDINE_UNROLL
    for (int r = 0; r < kOwnRows; ++r) {
      SARDINE_UNROLL
      for (int i = 0; i < kKeys / 4; ++i) sum[r] += At(weights, r, i / 2, i % 2);
    }
  }

  // For weights that have their values' scales in them. Exponents of 0 give the bits of the above.
  __device__ __forceinline__ void AddToSums(Scores& weights, const int32_t* exponents) {
    WithExponents(exponents, weights, [this](int r, float weight, int exponent) {
      sum[r] = fmaf(weight, PowerOfTwo(-exponent), sum[r]);
    });
  }

  // Two strips of weights are already laid out as one first operand.
  static __device__ __forceinline__ uint4 Operand(const Scores& weights, int band, int key) {
    const auto& low = weights[band][key / 8];
    const auto& high = weights[band][key / 8 + 1];
    return {Pack<Type>(low[0], low[1]), Pack<Type>(low[2], low[3]), Pack<Type>(high[0], high[1]),
            Pack<Type>(high[2], high[3])};
  }

  // The warp's columns start at the tile's `first`.
  __device__ __forceinline__ void Accumulate(const Scores& weights, Tile tile, int first = 0) {
    const unsigned lane = Afresh(threadIdx.x) % kWarpSize;
    if constexpr (kValues % 16 == 0) {
      SARDINE_UNROLL
      for (int key = 0; key < kKeys; key += 16) {
        uint4 a[Bands];
        SARDINE_UNROLL
        for (int b = 0; b < Bands; ++b) a[b] = Operand(weights, b, key);
        SARDINE_UNROLL
        for (int d = 0; d < kValues; d += 16) {
          const uint4 v = LoadMatrices<true>(tile.At(key, first + d, lane % 16, lane / 16));
          SARDINE_UNROLL
          for (int b = 0; b < Bands; ++b) {
            Mma<Type>(a[b], v.x, v.y, values[b][d / 8]);
            Mma<Type>(a[b], v.z, v.w, values[b][d / 8 + 1]);
          }
        }
      }
    } else {
      static_assert(Bands == 1);
      SARDINE_UNROLL
      for (int key = 0; key < kKeys; key += 32) {
        SARDINE_UNROLL
        for (int d = 0; d < kValues; d += 8) {
          const uint4 v = LoadMatrices<true>(tile.At(key, first + d, lane, 0));
          Mma<Type>(Operand(weights, 0, key), v.x, v.y, values[0][d / 8]);
          Mma<Type>(Operand(weights, 0, key + 16), v.z, v.w, values[0][d / 8]);
        }
      }
    }
  }

  __device__ __forceinline__ void EndSplit() {
    SARDINE_UNROLL
    for (int r = 0; r < kOwnRows; ++r) sum[r] = ReduceLanes<4>(sum[r], Plus());
  }

  // There are no registers for a total beside a split, so it waits in memory that is this lane's
  // alone: kParked values, kWarpSize apart.
  static constexpr int kParked = Bands * (kValues / 8 + 1);

  __device__ __forceinline__ void Park(float4* to) const {
    SARDINE_UNROLL
    for (int b = 0; b < Bands; ++b) {
      Store(to, {max[2 * b], max[2 * b + 1], sum[2 * b], sum[2 * b + 1]});
      to += kWarpSize;
      SARDINE_UNROLL
      for (const auto& v : values[b]) {
        Store(to, {v[0], v[1], v[2], v[3]});
        to += kWarpSize;
      }
    }
  }

  __device__ __forceinline__ void FoldIntoParked(const float4* from) {
    SARDINE_UNROLL
    for (int b = 0; b < Bands; ++b) {
      const float4 head = Load(from);
      from += kWarpSize;
      const Fold upper(head.x, max[2 * b]);
      const Fold lower(head.y, max[2 * b + 1]);
      max[2 * b] = upper.max();
      max[2 * b + 1] = lower.max();
      sum[2 * b] = upper(head.z, sum[2 * b]);
      sum[2 * b + 1] = lower(head.w, sum[2 * b + 1]);
      SARDINE_UNROLL
      for (auto& v : values[b]) {
        const float4 total = Load(from);
        from += kWarpSize;
        v[0] = upper(total.x, v[0]);
        v[1] = upper(total.y, v[1]);
        v[2] = lower(total.z, v[2]);
        v[3] = lower(total.w, v[3]);
      }
    }
  }
};

}  // namespace sardine::kernels::gpu
