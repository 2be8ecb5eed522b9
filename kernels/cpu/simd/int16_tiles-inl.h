// Attention on a tile of keys in the scaled16 cache. Both products are in int16: a query and a key
// are a block each, and so are a row's weights for the tile, once they have the values' scales.
#if defined(SARDINE_SIMD_INT16_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_INT16_TILES_INL_H_
#undef SARDINE_SIMD_INT16_TILES_INL_H_
#else
#define SARDINE_SIMD_INT16_TILES_INL_H_
#endif

#include "kernels/cpu/simd/int16-inl.h"
#include "kernels/cpu/simd/paged_operands-inl.h"
#include "kernels/cpu/simd/seen_keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// The rows that go through each stage together, so that their chains of latency overlap.
inline constexpr int kStageRows = 4 * kTileRows;
static_assert(kStageRows <= kGroupsAtOnce * kTileRows);

// What a row has one of, such as its largest score, is worked out for several rows in one vector.
// Each has four lanes of it, which all hold that row's number.
inline constexpr int kLanesPerRow = std::min(4, kLanes);
inline constexpr int kRowsPerVec = kLanes / kLanesPerRow;

struct PerRow {
  alignas(64) std::array<float, kStageRows * kLanesPerRow> lanes;

  HWY_INLINE Vec Of(int row) const { return Splat(lanes[row * kLanesPerRow]); }
  HWY_INLINE void Store(Vec numbers, int first_row) {
    StoreVec(numbers, &lanes[first_row * kLanesPerRow]);
  }
};

// Reduces the lanes of each of row(0) to row(kRowsPerVec - 1) by `op`, in the order of SumOf.
template <typename Row, typename Op>
HWY_INLINE Vec ReduceRows(Row row, Op op) {
#if HWY_TARGET == HWY_SCALAR
  (void)op;
  return row(0);
#else
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const auto half = [&](int r) HWY_ATTR {
    if (kRowsPerVec == 2) return row(r);
    return op(hn::ConcatLowerLower(Floats(), row(r + 2), row(r)),
              hn::ConcatUpperUpper(Floats(), row(r + 2), row(r)));
  };
  const Vec even = half(0);
  const Vec odd = half(1);
  Vec four = op(hn::OddEvenBlocks(odd, even), hn::SwapAdjacentBlocks(hn::OddEvenBlocks(even, odd)));
#else
  Vec four = row(0);
#endif
  four = op(four, hn::Shuffle1032(four));
  return op(four, hn::Shuffle2301(four));
#endif
}

// Without VNNI a product takes a register, which leaves AVX2 too few for three rows of four.
template <bool Vnni>
constexpr int Int16VectorsFor(int rows) {
  return !Vnni && rows * 4 == kSums && kSums == 12 ? 2 : VectorsFor(rows);
}

// The products go in runs of so many steps: a page's keys, or as many elements of a head.
inline constexpr int kRunSteps = kPageTokens / 2;

// Zen 5 drops a prefetch that finds its queue full. So with AVX-512, where a step reads a line of
// each page, NextTile asks only between the products, and they ask again for what the other needs.
inline constexpr bool kAsksTwice = HWY_TARGET == HWY_AVX3;

HWY_INLINE void AskAgain(const int16_t* const* blocks, int64_t at) {
  SARDINE_UNROLL
  for (int page = 0; page < kTilePages; ++page) __builtin_prefetch(blocks[page] + at);
}

// Asks memory for the next tile while this one is read. It is fastest with the pages side by side.
struct NextTile {
  static constexpr int kLine = kCacheLine / sizeof(int16_t);

  const int16_t* const* blocks;
  uint64_t lines = 0;  // So far.

  template <int Lines>
  HWY_INLINE void Ask() {
    SARDINE_UNROLL
    for (int i = 0; i < Lines; ++i, ++lines) {
      __builtin_prefetch(blocks[lines % kTilePages] + lines / kTilePages * kLine, 0,
                         kAheadLocality);
    }
  }

  // For a step that reads so many elements. The products leave a quarter to be asked for between
  // them, or memory would rest during the softmax.
  template <int Elements>
  HWY_INLINE void AskInRun(int step) {
    if (!kAsksTwice && step % 4 != 3) Ask<CeilDiv(Elements, kLine)>();
  }
  HWY_INLINE void AskBetween() { Ask<kAsksTwice ? 40 : 16>(); }

  HWY_INLINE void AskUpTo(int64_t end) {
    while (lines / kTilePages * kLine < end) Ask<1>();
  }
};

// Up to kStageRows rows on their way through one tile.
struct Int16Stage {
  KvTile<int16_t> kv;
  NextTile ahead;
  int rows = 0;
  Range pages;                               // From the first that any row sees to the last.
  bool full = false;                         // Whether each row sees every key.
  std::array<uint64_t, kStageRows> visible;  // Unless it is full.
  const int16_t* queries = nullptr;
  int64_t query_size = 0;
  int64_t to_scales = 0;  // From the start of a block.
  const float* query_scales = nullptr;
  float* scores = nullptr;  // [row][kKeyTile], and later the weights.
  States states = {};
  PerRow rescale;  // What takes a row's state to its new largest score.
  PerRow scale;    // Of its integer weights.
  alignas(64) std::array<int16_t, kStageRows * kKeyTile> weights;

  HWY_INLINE const float* KeyScales(int page) const {
    return reinterpret_cast<const float*>(kv.blocks[page] + to_scales);
  }
  HWY_INLINE const float* ValueScales(int page) const { return KeyScales(page) + kPageTokens; }
};

// Rounded queries are [group of kTileRows][pair of elements][row][2], which a tile reads in order.
// Zeros fill them up to whole runs, and meet whatever integers follow the keys in their block.
inline constexpr int kQueryStep = 2 * kTileRows;

// Fills in the scores of R rows from `row` on.
template <bool Vnni, bool Asks>
struct ScoreInt16 {
  template <int R, int C>
  HWY_INLINE static void Columns(Int16Stage& stage, int row, unsigned key) {
    constexpr int kPages = CeilDiv(C, kParts);
    const int64_t size = stage.kv.head_dim * kPageTokens;
    const int16_t* const* blocks = &stage.kv.blocks[key / kPageTokens];
    const int16_t* keys = blocks[0] + key % kPageTokens * 2;
    int64_t to_page[kPages];
    SARDINE_UNROLL
    for (int p = 0; p < kPages; ++p) to_page[p] = blocks[p] - blocks[0];
    Int16Tile<Vnni, R, C> tile;
    NextTile ahead = stage.ahead;
    const int16_t* queries = stage.queries + row * stage.query_size;
    const int16_t* const end = keys + size;
    do {
      SARDINE_UNROLL
      for (int step = 0; step < (Asks ? kRunSteps : 1); ++step) {
        if constexpr (Asks) ahead.AskInRun<2 * C * kLanes>(step);
        if constexpr (Asks && kAsksTwice && C == kTilePages) {
          AskAgain(blocks, size + (keys - blocks[0]));
        }
        tile.Step(queries, 2,
                  [&](int c) { return keys + to_page[c / kParts] + c % kParts * 2 * kLanes; });
        queries += kQueryStep;
        keys += 2 * kPageTokens;
      }
    } while (keys < end);
    if constexpr (Asks) stage.ahead = ahead;
    float* scores = stage.scores + row * kKeyTile + key;
    const float* query_scales = stage.query_scales + row;
    const int64_t to_scales = stage.to_scales;
    SARDINE_UNROLL
    for (int c = 0; c < C; ++c) {
      const Vec scale = LoadVec(reinterpret_cast<const float*>(blocks[c / kParts] + to_scales) +
                                key % kPageTokens + c % kParts * kLanes);
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        StoreVec(tile.Sum(r, c) * (scale * Splat(query_scales[r])),
                 scores + r * kKeyTile + c * kLanes);
      }
    }
  }

  template <int R>
  HWY_NOINLINE static void Run(Int16Stage& stage, int row) {
    constexpr int kVectors = Int16VectorsFor<Vnni>(R);
    constexpr int kWide = kVectors * kLanes;
    const int end = stage.pages.end * kPageTokens;
    int key = stage.pages.begin * kPageTokens / kWide * kWide;
    for (; key + kLanes < end; key += kWide) Columns<R, kVectors>(stage, row, key);
    if (kWide > kPageTokens && key < end) Columns<R, 1>(stage, row, key);
  }
};

// values = values * rescale + scale * (the integer weights times the integer values), likewise.
// A key that a row does not see has the weight 0, and an integer cannot be NaN.
template <bool Vnni, bool Asks>
struct AccumulateInt16 {
  template <int R, int C>
  HWY_INLINE static void Columns(Int16Stage& stage, int row, int d) {
    const int64_t dim = stage.states.dim;
    const int64_t to_values = stage.kv.head_dim * kPageTokens + 2 * d;
    const int16_t* weights = &stage.weights[row * kKeyTile + stage.pages.begin * kPageTokens];
    Int16Tile<Vnni, R, C> tile;
    NextTile ahead = stage.ahead;
    if constexpr (Asks && kAsksTwice) {
      AskAgain(ahead.blocks, stage.to_scales);
      AskAgain(ahead.blocks, stage.to_scales + NextTile::kLine);
    }
    int64_t page = stage.pages.begin;
    do {
      const int16_t* values = stage.kv.blocks[page] + to_values;
      SARDINE_UNROLL
      for (int step = 0; step < kRunSteps; ++step, values += 2 * dim, weights += 2) {
        if constexpr (Asks) ahead.AskInRun<2 * C * kLanes>(step);
        if constexpr (Asks && kAsksTwice && C == kTilePages) {
          AskAgain(ahead.blocks, d * kPageTokens + (page * kRunSteps + step) * NextTile::kLine);
        }
        tile.Step(weights, kKeyTile, [&](int c) { return values + 2 * c * kLanes; });
      }
    } while (++page < stage.pages.end);
    if constexpr (Asks) stage.ahead = ahead;
    const int64_t stride = stage.states.stride();
    float* sums = stage.states.Values(row) + d;
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r, sums += stride) {
      const Vec rescale = stage.rescale.Of(row + r);
      const Vec scale = stage.scale.Of(row + r);
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) {
        StoreVec(Fma(tile.Sum(r, c), scale, LoadVec(sums + c * kLanes) * rescale),
                 sums + c * kLanes);
      }
    }
  }

  template <int R>
  HWY_NOINLINE static void Run(Int16Stage& stage, int row) {
    constexpr int kVectors = Int16VectorsFor<Vnni>(R);
    constexpr int kWide = kVectors * kLanes;
    int d = 0;
    for (; d + kWide <= stage.states.dim; d += kWide) Columns<R, kVectors>(stage, row, d);
    for (; kWide > kMaxLanes && d < stage.kv.value_dim; d += kLanes) Columns<R, 1>(stage, row, d);
  }
};

// From scores to integer weights. `Full` is the stage's, so that its loops unroll.
template <bool Full>
class SoftenInt16 {
 public:
  HWY_NOINLINE static void Run(Int16Stage& stage) {
    SoftenInt16 steps(stage);
    steps.FindMaxima();
    if (stage.kv.asks_ahead) stage.ahead.AskBetween();
    steps.Weigh();
    if (stage.kv.asks_ahead) stage.ahead.AskBetween();
    steps.Round();
  }

 private:
  HWY_INLINE explicit SoftenInt16(Int16Stage& stage)
      : stage_(stage),
        rows_(stage.rows),
        pages_(Full ? Range{0, kTilePages} : stage.pages),
        scores_(stage.scores),
        states_(stage.states) {}

  // Visits the page, the part of it and the first key of each vector of a row.
  template <typename Visit>
  HWY_INLINE void ForEachVec(Visit visit) const {
    SARDINE_UNROLL
    for (int page = 0; page < kTilePages; ++page) {
      if (!Full && (page < pages_.begin || page >= pages_.end)) continue;
      SARDINE_UNROLL
      for (int part = 0; part < kParts; ++part)
        visit(page, part, page * kPageTokens + part * kLanes);
    }
  }

  // Past the last row, that one fills the vector up.
  template <typename Row, typename Op>
  HWY_INLINE Vec Reduce(int first, Row row, Op op) const {
    Vec held[kRowsPerVec];
    SARDINE_UNROLL
    for (int r = 0; r < kRowsPerVec; ++r) held[r] = row(std::min(first + r, rows_ - 1));
    return ReduceRows([&](int r) HWY_ATTR { return held[r]; }, op);
  }

  HWY_INLINE void FindMaxima() {
    const auto greater = [](Vec a, Vec b) HWY_ATTR { return hn::Max(a, b); };
    const auto either = [](Vec a, Vec /*b*/) HWY_ATTR { return a; };
    const auto before = [&](int row) HWY_ATTR { return LoadVec(states_.Max(row)); };
    const auto after = [&](int row) HWY_ATTR {
      Vec max = before(row);
      ForEachVec([&](int /*page*/, int /*part*/, int key)
                     HWY_ATTR { max = hn::Max(max, LoadVec(scores_ + row * kKeyTile + key)); });
      return max;
    };
    for (int first = 0; first < rows_; first += kRowsPerVec) {
      const Vec max = Reduce(first, after, greater);
      maxima_.Store(max, first);
      stage_.rescale.Store(Exp2(Reduce(first, before, either) - max), first);
    }
  }

  // A weight goes into its row's sum as it is, and then takes its value's scale.
  HWY_INLINE void Weigh() {
    const float* value_scales[kTilePages];
    SARDINE_UNROLL
    for (int page = 0; page < kTilePages; ++page) value_scales[page] = stage_.ValueScales(page);
    for (int row = 0; row < rows_; ++row) {
      const Vec max = maxima_.Of(row);
      float* scores = scores_ + row * kKeyTile;
      RowSum sum;
      RowSum scaled_sum;
      Vec largest = Splat(0);
      ForEachVec([&](int page, int part, int key) HWY_ATTR {
        const Vec weight = Exp2(LoadVec(scores + key) - max);
        Vec scaled = weight * LoadVec(value_scales[page] + part * kLanes);
        if (!Full) scaled = hn::IfThenElseZero(LanesOf(stage_.visible[row] >> key), scaled);
        StoreVec(scaled, scores + key);
        const bool first = Full && page == 0;  // Adding it to zero would change nothing.
        sum.parts[part] = first ? weight : sum.parts[part] + weight;
        scaled_sum.parts[part] = first ? scaled : scaled_sum.parts[part] + scaled;
        largest = first && part == 0 ? scaled : hn::Max(largest, scaled);
      });
      StoreVec(max, states_.Max(row));
      AddToSum(sum, stage_.rescale.Of(row), states_.Sum(row));
      sums_[row] = scaled_sum.Folded();
      largests_[row] = largest;
    }
  }

  // NaN in a weight reaches the scale through the sum.
  HWY_INLINE void Round() {
    const auto plus = [](Vec a, Vec b) HWY_ATTR { return a + b; };
    const auto greater = [](Vec a, Vec b) HWY_ATTR { return hn::Max(a, b); };
    PerRow inverses;
    for (int first = 0; first < rows_; first += kRowsPerVec) {
      const Vec sum = Reduce(first, [&](int row) HWY_ATTR { return sums_[row]; }, plus);
      const Vec largest = Reduce(first, [&](int row) HWY_ATTR { return largests_[row]; }, greater);
      const Vec by_sum = sum * Splat(1 / kInt16WeightsSum);
      const Vec by_largest = hn::Max(largest * Splat(1 / kLargestInt16), Splat(kLeastInt16Scale));
      const Vec scale = hn::IfThenElse(by_sum < by_largest, by_largest, by_sum);
      stage_.scale.Store(scale, first);
      inverses.Store(Splat(1) / scale, first);
    }
    for (int row = 0; row < rows_; ++row) {
      const Vec inverse = inverses.Of(row);
      ForEachVec([&](int /*page*/, int /*part*/, int key) HWY_ATTR {
        const int at = row * kKeyTile + key;
        StoreRounded(LoadVec(scores_ + at), inverse, &stage_.weights[at]);
      });
    }
  }

  Int16Stage& stage_;
  const int rows_;
  const Range pages_;
  float* const scores_;
  const States states_;
  PerRow maxima_;
  Vec sums_[kStageRows];  // Of each row's scaled weights, with their lanes not yet reduced.
  Vec largests_[kStageRows];
};

template <bool Vnni>
class Int16Tiles {
 public:
  using Task = PagedTask;
  static constexpr int kScaleElements = 2 * kPageTokens * sizeof(float) / sizeof(int16_t);

  Int16Tiles(const PagedTask& task, float* scores, float* queries)
      : task_(task),
        operands_(task),
        dim_(PaddedDim(task.attention.head_dim)),
        rows_(task.attention.queries * task.attention.group),
        queries_(reinterpret_cast<int16_t*>(queries)),
        query_scales_(queries + RoundUp(rows_, kTileRows) * dim_ / 2) {
    stage_.scores = scores;
    stage_.query_size = dim_;
    stage_.to_scales = BlockElements(task.attention.head_dim, task.attention.value_dim);
  }

  PagedOperands& operands() { return operands_; }

  void Attend(const plan::KeyRun& run, int32_t tile, int32_t next, States states) {
    stage_.kv = operands_.TileOf<int16_t>(tile, next);
    stage_.ahead = {stage_.kv.next.data()};
    for (int row = 0; row < rows_; row += kStageRows) {
      stage_.rows = std::min(kStageRows, rows_ - row);
      if (!FindKeys(run, tile, row)) continue;
      RoundQueries(row + stage_.rows);
      stage_.queries = queries_ + row * dim_;
      stage_.query_scales = query_scales_ + row;
      stage_.states = states.From(row);
      ForEachGroup<ScoreInt16>();
      if (stage_.kv.asks_ahead) stage_.ahead.AskBetween();
      Weigh(row, tile);
      ForEachGroup<AccumulateInt16>();
      stage_.ahead.AskUpTo(stage_.to_scales + kScaleElements);
      stage_.kv.asks_ahead = false;
    }
  }

 private:
  template <template <bool, bool> typename Op>
  HWY_INLINE void ForEachGroup() {
    const int asking = stage_.kv.asks_ahead ? std::min(kTileRows, stage_.rows) : 0;
    if (asking > 0) WithRows<Op<Vnni, true>>(asking, stage_, 0);
    for (int row = asking; row < stage_.rows; row += kTileRows) {
      WithRows<Op<Vnni, false>>(std::min(kTileRows, stage_.rows - row), stage_, row);
    }
  }

  // Returns whether any row sees any.
  bool FindKeys(const plan::KeyRun& run, int32_t tile, int row) {
    const SeenKeys seen =
        FindSeenKeys(task_.attention, run, tile, row, stage_.rows, stage_.visible.data());
    stage_.full = seen.full;
    stage_.pages = {seen.keys.begin / kPageTokens, CeilDiv(seen.keys.end, kPageTokens)};
    return !seen.keys.empty();
  }

  // Each just before its first use.
  void RoundQueries(int rows) {
    const int size = task_.attention.head_dim;
    const int group = task_.attention.group;
    for (; rounded_ * group < rows; ++rounded_) {
      const float* query = operands_.FetchQuery(rounded_);
      for (int row = rounded_ * group; row < (rounded_ + 1) * group; ++row, query += size) {
        const float scale = ScaleOfBlock(query, size);
        const Vec inverse = Splat(Int16Inverse(scale));
        int16_t* to = queries_ + row / kTileRows * kTileRows * dim_ + row % kTileRows * 2;
        for (int d = 0; d < size; d += kMaxLanes) {
          std::array<int16_t, kMaxLanes> rounded;
          SARDINE_UNROLL
          for (int i = 0; i < kMaxLanes; i += kLanes) {
            const int left = size - d - i;
            StoreRounded(left > 0 ? LoadUpTo(query + d + i, left) : Splat(0), inverse, &rounded[i]);
          }
          SARDINE_UNROLL
          for (int i = 0; i < kMaxLanes; i += 2, to += kQueryStep) {
            std::memcpy(to, &rounded[i], 2 * sizeof(int16_t));
          }
        }
        query_scales_[row] = scale * (task_.scale * kLog2E);
      }
    }
  }

  void Weigh(int first_row, int32_t tile) {
    const Range keys = {stage_.pages.begin * kPageTokens, stage_.pages.end * kPageTokens};
    operands_.AddBias({first_row, first_row + stage_.rows}, tile, keys, stage_.scores);
    for (int row = 0; row < stage_.rows && (task_.softcap != 0 || !stage_.full); ++row) {
      float* scores = stage_.scores + row * kKeyTile;
      if (task_.softcap != 0) CapScores(task_.softcap, keys, scores);
      if (!stage_.full) HideScores(stage_.visible[row], keys, scores);
    }
    if (stage_.full) return SoftenInt16<true>::Run(stage_);
    SoftenInt16<false>::Run(stage_);
  }

  const PagedTask& task_;
  PagedOperands operands_;
  const int dim_;
  const int rows_;
  int16_t* const queries_;
  float* const query_scales_;
  int rounded_ = 0;  // Queries so far.
  Int16Stage stage_;
};

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
