// The steps of attention on one tile of keys, with an online softmax in base 2.
#if defined(SARDINE_SIMD_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_SOFTMAX_INL_H_
#undef SARDINE_SIMD_SOFTMAX_INL_H_
#else
#define SARDINE_SIMD_SOFTMAX_INL_H_
#endif

#include "kernels/cpu/simd/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kTilePages = kKeyTile / kPageTokens;

constexpr int VectorsFor(int rows) { return rows * 4 <= kSums ? 4 : 2; }

// Into the L2 cache: rows that lie a power of two apart would drive each other out of L1.
HWY_INLINE void Prefetch(const void* start, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64)
    __builtin_prefetch(static_cast<const char*>(start) + i, 0, 2);
  asm volatile("");  // Or GCC finds that a caller which only prefetches does nothing, and drops it.
}

// Rows of partial attention; see StateSize.
struct States {
  float* data;
  int dim;  // Padded.

  int stride() const { return dim + 2 * kMaxLanes; }
  float* Values(int row) const { return data + row * stride(); }
  float* Sum(int row) const { return Values(row) + dim; }
  float* Max(int row) const { return Sum(row) + kMaxLanes; }
  States From(int row) const { return {Values(row), dim}; }
};

// The largest score starts at the lowest finite number, so that no difference is ever inf - inf.
inline void ClearStates(States states, int rows) {
  std::fill_n(states.data, rows * states.stride(), 0.0F);
  for (int row = 0; row < rows; ++row) {
    StoreVec(Splat(std::numeric_limits<float>::lowest()), states.Max(row));
  }
}

// A row's sum of weights is kept as the 16 parts of a RowSum. This is sum = sum * rescale + added.
HWY_INLINE void AddToSum(const RowSum& added, Vec rescale, float* sum) {
  SARDINE_UNROLL
  for (int part = 0; part < kParts; ++part, sum += kLanes) {
    StoreVec(Fma(LoadVec(sum), rescale, added.parts[part]), sum);
  }
}

HWY_INLINE float TotalOf(const float* sum) {
  RowSum all;
  SARDINE_UNROLL
  for (int part = 0; part < kParts; ++part) all.parts[part] = LoadVec(sum + part * kLanes);
  return all.Total();
}

// Adds a split to the total of those before it. An empty split changes nothing.
inline void FoldStates(States total, States split, int rows) {
  for (int row = 0; row < rows; ++row) {
    const Vec total_max = LoadVec(total.Max(row));
    const Vec split_max = LoadVec(split.Max(row));
    const Vec max = hn::Max(total_max, split_max);
    const Vec total_scale = Exp2(total_max - max);
    const Vec split_scale = Exp2(split_max - max);
    StoreVec(max, total.Max(row));
    float* to = total.Values(row);
    for (int i = 0; i < total.dim + kMaxLanes;
         i += kLanes) {  // The values, and after them the sum.
      const Vec added = LoadVec(split.Values(row) + i);
      StoreVec(Fma(added, split_scale, LoadVec(to + i) * total_scale), to + i);
    }
  }
}

// `to` has room for whole vectors.
HWY_INLINE void ScaleQuery(const float* from, int size, float scale, float* to) {
  const Vec factor = Splat(scale * kLog2E);
  for (int d = 0; d < size; d += kLanes) StoreVec(LoadUpTo(from + d, size - d) * factor, to + d);
}

// Adding zero turns -0, whose sign an empty split would flip, into +0.
HWY_INLINE void Normalize(const float* values, int size, float scale, float* to) {
  for (int d = 0; d < size; d += kLanes) {
    StoreUpTo(Fma(LoadVec(values + d), Splat(scale), Splat(0)), to + d, size - d);
  }
}

// The blocks of one key tile. Keys are numbered from the tile's first.
//
// Pages lie far apart, so the processor's own prefetcher starts afresh on each, and a burst of
// requests would stall. With `asks_ahead`, the loops ask for memory as fast as they use it: the one
// over keys for the values, and the one over values for the keys of the `next` tile.
template <typename T>
struct KvTile {
  std::array<const T*, kTilePages> blocks;
  int head_dim;
  int value_dim;
  bool asks_ahead = false;
  std::array<const T*, kTilePages> next = {};
};

// Steps between two such requests.
inline constexpr int kStepsAtOnce = 4;

template <int Count, typename T>
HWY_INLINE void AskFor(const T* elements) {
  SARDINE_UNROLL
  for (int i = 0; i < Count; i += 64 / sizeof(T)) __builtin_prefetch(elements + i);
}

template <typename T, int C>
struct KeyReader {
  std::array<const T*, C> columns;

  HWY_INLINE Vec operator()(int64_t d, int c) const {
    return LoadVec(columns[c] + d * kPageTokens);
  }
};

template <typename T>
struct ValueReader {
  const T* value;

  HWY_INLINE Vec operator()(int64_t /*key*/, int c) const { return LoadVec(value + c * kLanes); }
};

// scores[r][key] = queries[r] . key, for at least the whole vectors of keys that cover `keys`.
template <typename T>
struct Score {
  template <int R, int C>
  HWY_INLINE static void Columns(const float* queries, const KvTile<T>& kv, int key,
                                 float* scores) {
    KeyReader<T, C> reader;
    SARDINE_UNROLL
    for (int c = 0; c < C; ++c) {
      const unsigned column = key + c * kLanes;
      reader.columns[c] = kv.blocks[column / kPageTokens] + column % kPageTokens;
    }
    Tile<R, C> tile;
    tile.Clear();
    const int64_t stride = PaddedDim(kv.head_dim);
    const int64_t size = kv.head_dim;
    const bool asks_ahead = kv.asks_ahead;
    int64_t d = 0;
    for (; C > 1 && d + kStepsAtOnce <= size; d += kStepsAtOnce) {
      if (asks_ahead) {
        SARDINE_UNROLL
        for (int c = 0; c < C; c += kPageTokens / kLanes) {
          AskFor<kStepsAtOnce * kPageTokens>(reader.columns[c] + (size + d) * kPageTokens);
        }
      }
      SARDINE_UNROLL
      for (int i = 0; i < kStepsAtOnce; ++i) tile.Step(queries, stride, reader, d + i);
    }
    for (; d < size; ++d) tile.Step(queries, stride, reader, d);
    tile.Store(scores + key, kKeyTile);
  }

  template <int R>
  HWY_NOINLINE static void Run(const float* queries, const KvTile<T>& kv, Range keys,
                               float* scores) {
    constexpr int kWide = VectorsFor(R) * kLanes;
    // A narrow tile has too few sums to hide their latency, so two take longer than a wide one.
    int key = keys.begin / kWide * kWide;
    for (; key + kLanes < keys.end; key += kWide)
      Columns<R, VectorsFor(R)>(queries, kv, key, scores);
    if (key < keys.end) Columns<R, 1>(queries, kv, key, scores);
  }
};

// values[r] += weights[r][key] * value, for `keys` in order.
template <typename T>
struct Accumulate {
  template <int R, int C>
  HWY_INLINE static void Columns(const float* weights, const KvTile<T>& kv, Range keys,
                                 States states, int d) {
    Tile<R, C> tile;
    tile.Load(states.data + d, states.stride());
    const bool asks_ahead = kv.asks_ahead;
    for (uint64_t key = keys.begin; key < keys.end;) {
      const uint64_t page = key / kPageTokens;
      const uint64_t end = std::min<uint64_t>(keys.end, (page + 1) * kPageTokens);
      ValueReader<T> reader = {kv.blocks[page] + kv.head_dim * kPageTokens +
                               key % kPageTokens * states.dim + d};
      for (; C > 1 && key + kStepsAtOnce <= end; key += kStepsAtOnce) {
        if (asks_ahead) {
          AskFor<kStepsAtOnce * C * kLanes>(kv.next[page] + d * kPageTokens +
                                            key % kPageTokens * C * kLanes);
        }
        SARDINE_UNROLL
        for (int i = 0; i < kStepsAtOnce; ++i, reader.value += states.dim) {
          tile.Step(weights, kKeyTile, reader, key + i);
        }
      }
      for (; key < end; ++key, reader.value += states.dim)
        tile.Step(weights, kKeyTile, reader, key);
    }
    tile.Store(states.data + d, states.stride());
  }

  template <int R>
  HWY_NOINLINE static void Run(const float* weights, const KvTile<T>& kv, Range keys,
                               States states) {
    constexpr int kWide = VectorsFor(R) * kLanes;
    int d = 0;
    for (; d + kWide <= states.dim; d += kWide) {
      Columns<R, VectorsFor(R)>(weights, kv, keys, states, d);
    }
    for (; d < kv.value_dim; d += kLanes) Columns<R, 1>(weights, kv, keys, states, d);
  }
};

// The lanes whose bit is set.
HWY_INLINE hn::Mask<Floats> LanesOf(uint64_t bits) {
  std::array<uint8_t, sizeof(bits)> bytes;
  std::memcpy(bytes.data(), &bits, sizeof(bits));
  return hn::LoadMaskBits(Floats(), bytes.data());
}

// Sets a row's scores to -inf where a key's bit is not set, in the vectors that cover `keys`.
HWY_INLINE void HideScores(uint64_t visible, Range keys, float* scores) {
  for (int i = keys.begin / kLanes * kLanes; i < keys.end; i += kLanes) {
    StoreVec(hn::IfThenElse(LanesOf(visible >> i), LoadVec(scores + i), Splat(-kInfinity)),
             scores + i);
  }
}

// A soft cap on a row's scores, likewise.
inline HWY_NOINLINE void CapScores(float softcap, Range keys, float* scores) {
  for (int i = keys.begin / kLanes * kLanes; i < keys.end; i += kLanes) {
    StoreVec(SoftCap(LoadVec(scores + i), softcap * kLog2E), scores + i);
  }
}

// scores[r][key] *= scales[key], likewise.
inline HWY_NOINLINE void ScaleByKey(const float* scales, int rows, Range keys, float* scores) {
  for (int i = keys.begin / kLanes * kLanes; i < keys.end; i += kLanes) {
    const Vec scale = LoadVec(scales + i);
    for (int at = i; at < rows * kKeyTile; at += kKeyTile) {
      StoreVec(LoadVec(scores + at) * scale, scores + at);
    }
  }
}

// Turns the rows' scores into weights, and rescales their states to the new largest score. Only
// the vectors that cover `keys` count: the rest would add zeros.
template <bool WholeTile>
HWY_NOINLINE void Soften(float* scores, int rows, Range keys, States states) {
  if constexpr (WholeTile) keys = {0, kKeyTile};  // So that the loops unroll.
  const int begin = keys.begin / kLanes * kLanes;
  Vec maxima[kTileRows];
  for (int row = 0; row < rows; ++row) {
    Vec max = LoadVec(states.Max(row));
    SARDINE_UNROLL_8
    for (int i = begin; i < keys.end; i += kLanes) {
      max = hn::Max(max, LoadVec(scores + row * kKeyTile + i));
    }
    maxima[row] = hn::MaxOfLanes(Floats(), max);
  }
  for (int row = 0; row < rows; ++row, scores += kKeyTile) {
    const Vec max = maxima[row];
    const Vec rescale = Exp2(LoadVec(states.Max(row)) - max);
    StoreVec(max, states.Max(row));
    RowSum sum;
    SARDINE_UNROLL_8
    for (int first = begin / kMaxLanes * kMaxLanes; first < keys.end; first += kMaxLanes) {
      SARDINE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int i = first + part * kLanes;
        if (i < begin || i >= keys.end) continue;
        const Vec weight = Exp2(LoadVec(scores + i) - max);
        StoreVec(weight, scores + i);
        sum.parts[part] = sum.parts[part] + weight;
      }
    }
    AddToSum(sum, rescale, states.Sum(row));
    float* values = states.Values(row);
    for (int d = 0; d < states.dim; d += kLanes)
      StoreVec(LoadVec(values + d) * rescale, values + d);
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
