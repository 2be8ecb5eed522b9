// Attention over paged keys and values, with an online softmax in base 2. Prefill and decode run
// this same code. A key that a row does not see never touches that row's result, even if it holds
// NaN.
#if defined(SARDINE_SIMD_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ATTENTION_INL_H_
#undef SARDINE_SIMD_ATTENTION_INL_H_
#else
#define SARDINE_SIMD_ATTENTION_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::HWY_NAMESPACE {

inline constexpr int kTilePages = kKeyTile / kPageTokens;
inline constexpr int kTileVectors = kKeyTile / kLanes;

constexpr int VectorsFor(int rows) { return rows * 4 <= kSums ? 4 : 2; }

HWY_INLINE void Prefetch(const void* start, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(static_cast<const char*>(start) + i);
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
    for (int i = 0; i <= total.dim; i += kLanes) {  // The values, and after them the sum.
      const Vec added = LoadVec(split.Values(row) + i);
      StoreVec(hn::MulAdd(added, split_scale, LoadVec(to + i) * total_scale), to + i);
    }
  }
}

// The blocks of one key tile. Keys are numbered from the tile's first.
template <typename T>
struct KvTile {
  std::array<const T*, kTilePages> blocks;
  int head_dim;
};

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

// scores[r][key] = queries[r] . key, for the whole vectors of keys that cover `keys`.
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
    for (int64_t d = 0; d < kv.head_dim; ++d) tile.Step(queries, stride, reader, d);
    tile.Store(scores + key, kKeyTile);
  }

  template <int R>
  HWY_NOINLINE static void Run(const float* queries, const KvTile<T>& kv, Range keys,
                               float* scores) {
    constexpr int kWide = VectorsFor(R) * kLanes;
    int key = keys.begin / kLanes * kLanes;
    const int end = RoundUp(keys.end, kLanes);
    for (; key + kWide <= end; key += kWide) Columns<R, VectorsFor(R)>(queries, kv, key, scores);
    for (; key < end; key += kLanes) Columns<R, 1>(queries, kv, key, scores);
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
    for (int64_t key = keys.begin; key < keys.end;) {
      const int64_t page = key / kPageTokens;
      const int64_t end = std::min<int64_t>(keys.end, (page + 1) * kPageTokens);
      ValueReader<T> reader = {kv.blocks[page] + kv.head_dim * kPageTokens +
                               key % kPageTokens * states.dim + d};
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
    for (; d < kv.head_dim; d += kLanes) Columns<R, 1>(weights, kv, keys, states, d);
  }
};

// Sets a row's scores outside `keys` to -inf.
HWY_INLINE void HideScores(Range keys, float* scores) {
  const Vec begin = Splat(static_cast<float>(keys.begin));
  const Vec end = Splat(static_cast<float>(keys.end));
  Vec key = hn::Iota(Floats(), 0);
  for (int i = 0; i < kKeyTile; i += kLanes, key = key + Splat(kLanes)) {
    const auto visible = hn::AndNot(key < begin, key < end);
    StoreVec(hn::IfThenElse(visible, LoadVec(scores + i), Splat(-kInfinity)), scores + i);
  }
}

// Turns the rows' scores into weights, and rescales their states to the new largest score. Only
// the vectors that cover `keys` count: the rest would add zeros.
inline void Soften(float* scores, int rows, Range keys, States states) {
  const int begin = keys.begin / kLanes * kLanes;
  Vec maxima[kTileRows];
  for (int row = 0; row < rows; ++row) {
    Vec max = LoadVec(states.Max(row));
    for (int i = begin; i < keys.end; i += kLanes) {
      max = hn::Max(max, LoadVec(scores + row * kKeyTile + i));
    }
    maxima[row] = hn::MaxOfLanes(Floats(), max);
  }
  for (int row = 0; row < rows; ++row, scores += kKeyTile) {
    const Vec max = maxima[row];
    const Vec rescale = Exp2(LoadVec(states.Max(row)) - max);
    StoreVec(max, states.Max(row));
    Vec sum = Splat(0);
    for (int i = begin; i < keys.end; i += kLanes) {
      const Vec weight = Exp2(LoadVec(scores + i) - max);
      StoreVec(weight, scores + i);
      sum = sum + weight;
    }
    StoreVec(hn::MulAdd(LoadVec(states.Sum(row)), rescale, sum), states.Sum(row));
    float* values = states.Values(row);
    for (int d = 0; d < states.dim; d += kLanes)
      StoreVec(LoadVec(values + d) * rescale, values + d);
  }
}

// A task in progress, with its scratch memory laid out.
class AttentionWork {
 public:
  explicit AttentionWork(const AttentionTask& task)
      : task_(task),
        head_dim_(task.spec->head_dim),
        dim_(PaddedDim(head_dim_)),
        group_(task.spec->heads / task.spec->kv_heads),
        rows_(task.queries.count * group_),
        scores_(task.scratch),
        queries_(scores_ + kTileRows * kKeyTile),
        split_{queries_ + rows_ * dim_, dim_},
        total_(split_.From(rows_)) {}

  void AttendAll() {
    Range tiles;
    if (!task_.runs.empty()) tiles = {task_.runs.front().tiles.begin, task_.runs.back().tiles.end};
    // Folding the first split into an empty total would only copy it.
    int32_t tile = (tiles.begin / kTilesPerSplit + 1) * kTilesPerSplit;
    AttendTiles({tiles.begin, tile}, total_);
    for (; tile < tiles.end; tile += kTilesPerSplit) {
      AttendTiles({tile, tile + kTilesPerSplit}, split_);
      FoldStates(total_, split_, rows_);
    }
    WriteOutput();
  }

  void AttendOneSplit(float* states) { AttendTiles(task_.runs.front().tiles, {states, dim_}); }

  void Fold(const float* states, int splits) {
    ClearStates(total_, rows_);
    const States first = {const_cast<float*>(states), dim_};
    for (int i = 0; i < splits; ++i) FoldStates(total_, first.From(i * rows_), rows_);
    WriteOutput();
  }

 private:
  // A task's tokens lie a whole row apart, which is too far for the processor's own prefetcher. So
  // each is scaled just before its first use, while later ones and its output are fetched.
  void ScaleQueries(int rows) {
    const Vec scale = Splat(task_.spec->scale * kLog2E);
    const int64_t bytes = int64_t{group_} * head_dim_ * sizeof(float);
    for (int& token = scaled_tokens_; token * group_ < rows; ++token) {
      if (token + kTileRows < task_.queries.count)
        Prefetch(task_.queries[token + kTileRows], bytes);
      Prefetch(task_.out[token], bytes);
      float* to = queries_ + token * group_ * dim_;
      for (int head = 0; head < group_; ++head, to += dim_) {
        const float* from = task_.queries[token] + head * head_dim_;
        for (int d = 0; d < head_dim_; d += kLanes) {
          StoreVec(LoadUpTo(from + d, head_dim_ - d) * scale, to + d);
        }
      }
    }
  }

  void WriteOutput() {
    for (int token = 0, row = 0; token < task_.out.count; ++token) {
      for (int head = 0; head < group_; ++head, ++row) {
        const float sum = SumOf(LoadVec(total_.Sum(row)));
        const Vec scale = Splat(sum == 0 ? 0 : 1 / sum);
        float* to = task_.out[token] + head * head_dim_;
        for (int d = 0; d < head_dim_; d += kLanes) {
          // Adding zero turns -0, whose sign an empty split would flip, into +0.
          const Vec value = hn::MulAdd(LoadVec(total_.Values(row) + d), scale, Splat(0));
          StoreUpTo(value, to + d, head_dim_ - d);
        }
      }
    }
  }

  // Starts `states` afresh, and adds those of the task's tiles that lie in `tiles`.
  void AttendTiles(Range tiles, States states) {
    ClearStates(states, rows_);
    for (const KeyRun& run : task_.runs) {
      const Range part = run.tiles.Intersect(tiles);
      for (int32_t tile = part.begin; tile < part.end; ++tile) {
        if (task_.dtype == DType::kF16) {
          AttendTile<F16>(tile, run.full, states);
        } else if (task_.dtype == DType::kBf16) {
          AttendTile<Bf16>(tile, run.full, states);
        } else {
          AttendTile<float>(tile, run.full, states);
        }
      }
    }
  }

  // Past the sequence's end it gives the last one again.
  const std::byte* BlockOf(int32_t page) const {
    const int32_t last = (task_.key_length - 1) / kPageTokens;
    return task_.blocks + task_.page_table[std::min(page, last)] * task_.page_bytes;
  }

  Range VisibleTo(int row) const {
    return task_.spec->mask.Visible(task_.position + row / group_, task_.key_length);
  }

  bool AllSee(int32_t tile, int row, int count) const {
    return VisibleTo(row + count - 1).begin <= tile * kKeyTile &&
           VisibleTo(row).end >= (tile + 1) * kKeyTile;
  }

  template <typename T>
  void AttendTile(int32_t tile, bool full, States states) {
    KvTile<T> kv = {.head_dim = head_dim_};
    for (int i = 0; i < kTilePages; ++i) {
      kv.blocks[i] = reinterpret_cast<const T*>(BlockOf(tile * kTilePages + i));
    }
    for (int row = 0; row < rows_; row += kTileRows) {
      const int count = std::min(kTileRows, rows_ - row);
      ScaleQueries(row + count);
      // Each of the first groups of rows fetches half a block of the next tile.
      if (const int part = row / kTileRows; part < 2 * kTilePages) {
        const int64_t half = int64_t{kPageTokens} * head_dim_ * sizeof(T);
        Prefetch(BlockOf((tile + 1) * kTilePages + part / 2) + part % 2 * half, half);
      }
      if (!full && !AllSee(tile, row, count)) {
        AttendPartial(kv, tile * kKeyTile, row, count, states.From(row));
        continue;
      }
      constexpr Range kAll = {0, kKeyTile};
      WithRows<Score<T>>(count, queries_ + row * dim_, kv, kAll, scores_);
      Soften(scores_, count, kAll, states.From(row));
      WithRows<Accumulate<T>>(count, scores_, kv, kAll, states.From(row));
    }
  }

  template <typename T>
  void AttendPartial(const KvTile<T>& kv, int32_t first_key, int row, int count, States states) {
    std::array<Range, kTileRows> visible;
    for (int r = 0; r < count; ++r) {
      const Range keys = VisibleTo(row + r);
      visible[r] = {std::clamp(keys.begin - first_key, 0, kKeyTile),
                    std::clamp(keys.end - first_key, 0, kKeyTile)};
    }
    const Range any = {visible[0].begin, visible[count - 1].end};
    if (any.empty()) return;
    WithRows<Score<T>>(count, queries_ + row * dim_, kv, any, scores_);
    for (int r = 0; r < count; ++r) HideScores(visible[r], scores_ + r * kKeyTile);
    Soften(scores_, count, any, states);

    // The rows go together over the keys that all of them see, and one by one over the rest.
    const int32_t last_begin = visible[count - 1].begin;
    const Range common = {last_begin, std::max(last_begin, visible[0].end)};
    const auto each_row = [&](Range keys) HWY_ATTR {
      for (int r = 0; r < count; ++r) {
        const Range own = visible[r].Intersect(keys);
        if (own.empty()) continue;
        Accumulate<T>::template Run<1>(scores_ + r * kKeyTile, kv, own, states.From(r));
      }
    };
    each_row({0, common.begin});
    if (!common.empty()) WithRows<Accumulate<T>>(count, scores_, kv, common, states);
    each_row({common.end, kKeyTile});
  }

  const AttentionTask& task_;
  const int head_dim_;
  const int dim_;
  const int group_;
  const int rows_;
  float* const scores_;   // [kTileRows][kKeyTile]
  float* const queries_;  // [rows_][dim_], scaled
  const States split_;
  const States total_;
  int scaled_tokens_ = 0;
};

inline void Attend(const AttentionTask& task) { AttentionWork(task).AttendAll(); }

inline void AttendSplit(const AttentionTask& task, float* states) {
  AttentionWork(task).AttendOneSplit(states);
}

inline void FoldSplits(const AttentionTask& task, const float* states, int splits) {
  AttentionWork(task).Fold(states, splits);
}

}  // namespace sardine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
