// The attention library's fast path, for a band and many queries. FloatTiles has keys along a
// vector's lanes, and this has rows. So no key is transposed, and the softmax has no step across
// lanes and none for each row. Every sum is made in FloatTiles' order, and has the same bits.
#if defined(SARDINE_SIMD_QUERY_STRIPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_QUERY_STRIPS_INL_H_
#undef SARDINE_SIMD_QUERY_STRIPS_INL_H_
#else
#define SARDINE_SIMD_QUERY_STRIPS_INL_H_
#endif

#include "kernels/cpu/simd/seen_keys-inl.h"
#include "kernels/cpu/simd/tensor_operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// A strip is up to three vectors of rows. All that belongs to it is stored as lines of kStripRows
// floats: one for each element of the queries, each key's scores, each element of the values.
inline constexpr int kStripVectors = 3;
inline constexpr int kStripRows = kStripVectors * kLanes;
// The lines of a register tile. With four, 12 sums, a line and a broadcast fill 16 registers.
inline constexpr int kTileLines = kSums / kStripVectors;
static_assert(kMaxLanes % kTileLines == 0 && kKeyTile % kTileLines == 0);

// A strip's partial attention: lines of weighted values, the parts of the sum, the largest score.
struct StripStates {
  float* data;
  int dim;  // Padded.

  int lines() const { return dim + kMaxLanes + 1; }
  float* Sums() const { return data + dim * kStripRows; }
  float* Max() const { return Sums() + kMaxLanes * kStripRows; }
  StripStates Of(int strip) const { return {data + strip * lines() * kStripRows, dim}; }

  // The values are left to their first product.
  void Clear() const {
    std::fill(Sums(), Max(), 0.0F);
    std::fill_n(Max(), kStripRows, std::numeric_limits<float>::lowest());
  }

  // As FoldStates.
  void Add(StripStates split) const {
    for (int lane = 0; lane < kStripRows; lane += kLanes) {
      const Vec max = hn::Max(LoadVec(Max() + lane), LoadVec(split.Max() + lane));
      const Vec own_scale = Exp2(LoadVec(Max() + lane) - max);
      const Vec split_scale = Exp2(LoadVec(split.Max() + lane) - max);
      StoreVec(max, Max() + lane);
      for (int i = lane; i < (dim + kMaxLanes) * kStripRows; i += kStripRows) {
        StoreVec(Fma(LoadVec(split.data + i), split_scale, LoadVec(data + i) * own_scale),
                 data + i);
      }
    }
  }

  // Leaves each row's TotalOf in the first line of the sums.
  void AddUpSums() const {
    for (int half = kMaxLanes / 2 * kStripRows; half >= kStripRows; half /= 2) {
      for (int i = 0; i < half; i += kLanes) {
        StoreVec(LoadVec(Sums() + i) + LoadVec(Sums() + half + i), Sums() + i);
      }
    }
  }
};

// Heads that will be wanted soon. A burst of requests would stall, so the products ask for a few
// after each register tile.
class Wanted {
 public:
  void Add(const Heads& heads) {
    if (end_ - next_ < kRoom && heads.count > 0) queue_[end_++ % kRoom] = heads;
  }
  void Clear() { next_ = end_; }

  // False if there was none.
  HWY_INLINE bool Ask(int most) {
    if (next_ == end_) return false;
    Heads& heads = queue_[next_ % kRoom];
    for (int i = 0; i < most; ++i, heads.start += heads.stride) {
      Prefetch(heads.start, heads.bytes);
      if (--heads.count > 0) continue;
      ++next_;
      break;
    }
    return true;
  }

 private:
  static constexpr unsigned kRoom = 64;

  std::array<Heads, kRoom> queue_;
  unsigned next_ = 0;
  unsigned end_ = 0;
};

using StripTile = Tile<kTileLines, kStripVectors>;

// tile[r][c] += element(r) * line[c], for the vectors from `First` on.
template <int First, typename Element>
HWY_INLINE void AddProducts(const float* line, Element element, StripTile& tile) {
  Vec held[kStripVectors];
  SARDINE_UNROLL
  for (int c = First; c < kStripVectors; ++c) held[c] = LoadVec(line + c * kLanes);
  SARDINE_UNROLL
  for (int r = 0; r < kTileLines; ++r) {
    const Vec x = Splat(element(r));
    SARDINE_UNROLL
    for (int c = First; c < kStripVectors; ++c) tile.sums[r][c] = Fma(x, held[c], tile.sums[r][c]);
  }
}

class QueryStrips {
 public:
  explicit QueryStrips(const TensorTask& task)
      : task_(task.attention),
        operands_(task),
        dtype_(task.job->problem.inputs->k.dtype),
        next_head_follows_(task.next_head_follows),
        strips_(CeilDiv(task_.queries * task_.group, kStripRows)),
        first_row_(task_.queries * task_.group - strips_ * kStripRows),
        keys_(task.staging),
        values_(keys_ + kKeyTile * PaddedDim(task_.head_dim)),
        room_(values_ + kKeyTile * PaddedDim(task_.value_dim)),
        scores_(task_.scratch),
        queries_(scores_ + kKeyTile * kStripRows),
        total_{queries_ + strips_ * kStripRows * PaddedDim(task_.head_dim),
               PaddedDim(task_.value_dim)},
        split_(total_.Of(strips_)) {}

  // It gives up at a value that is not finite, which a weight of 0 would not hide.
  bool Attend() {
    const Range seen = {VisibleTo(task_, 0).begin, VisibleTo(task_, task_.queries - 1).end};
    if (seen.empty()) return false;
    const Range tiles = plan::TilesCovering(seen, kKeyTile);
    for (int32_t tile = tiles.begin; tile < tiles.end; ++tile) {
      if (!operands_.Proceed()) return true;
      if (!Stage(tile, seen)) return false;
      later_.Clear();
      if (tile + 1 < tiles.end) {
        WantKeys(seen.Intersect(KeysOf(tile + 1)), 0);
      } else if (next_head_follows_) {
        WantQueries(0, 1, later_);
        WantKeys(seen.Intersect(KeysOf(tiles.begin)), 1);
      }
      for (int strip = 0; strip < strips_; ++strip) Visit(strip, tile, tiles);
    }
    return true;
  }

 private:
  using Ends = std::array<int, kStripVectors>;

  static Range KeysOf(int32_t tile) { return {tile * kKeyTile, (tile + 1) * kKeyTile}; }

  // The lanes that hold no row are in the first strip, which under a causal mask sees least.
  int FirstRowOf(int strip) const { return first_row_ + strip * kStripRows; }
  int FirstLaneOf(int strip) const { return std::max(0, -FirstRowOf(strip)) / kLanes * kLanes; }
  Range TokensOf(int strip) const {
    return {operands_.TokenOf(std::max(0, FirstRowOf(strip))),
            operands_.TokenOf(FirstRowOf(strip + 1) - 1) + 1};
  }
  float* QueriesOf(int strip) const {
    return queries_ + strip * kStripRows * PaddedDim(task_.head_dim);
  }
  Range SeenBy(int row, int32_t tile) const {
    return VisibleTo(task_, operands_.TokenOf(std::max(row, 0))).From(tile * kKeyTile);
  }

  // A strip's queries are read just before its first tile, and its output is written after its
  // last, so that there are products to hide the waiting behind.
  void Visit(int strip, int32_t tile, Range all) {
    const Range tokens = TokensOf(strip);
    Range own = plan::TilesCovering(
        {VisibleTo(task_, tokens.begin).begin, VisibleTo(task_, tokens.end - 1).end}, kKeyTile);
    if (own.empty()) own = {all.begin, all.begin + 1};  // It still has output.
    if (tile < own.begin || tile >= own.end) return;
    const bool first = tile == own.begin;
    const bool last = tile + 1 == own.end;
    if (first) {
      ReadQueries(strip);
      if (strip + 1 < strips_) WantQueries(strip + 1, 0, soon_);
    }
    if (last) soon_.Add(operands_.OutputsOf(tokens));
    const bool first_split = tile / kTilesPerSplit == own.begin / kTilesPerSplit;
    const StripStates states = (first_split ? total_ : split_).Of(strip);
    const bool fresh = first || tile % kTilesPerSplit == 0;
    if (fresh) states.Clear();
    AttendStrip(strip, tile, states, fresh);
    if (!first_split && (last || (tile + 1) % kTilesPerSplit == 0)) total_.Of(strip).Add(states);
    if (last) Write(strip);
  }

  void ReadQueries(int strip) {
    const int pitch = PaddedDim(task_.head_dim);
    constexpr int kAtOnce = std::min(kLanes, 4);
    for (int lane = FirstLaneOf(strip); lane < kStripRows; lane += kAtOnce) {
      for (int i = 0; i < kAtOnce; ++i) {
        operands_.ReadRow(std::max(FirstRowOf(strip) + lane + i, 0), room_ + i * pitch);
      }
      Transpose(room_, pitch, kAtOnce, pitch, QueriesOf(strip) + lane, kStripRows);
    }
  }

  void Write(int strip) {
    const StripStates states = total_.Of(strip);
    states.AddUpSums();
    constexpr int kAtOnce = std::min(kLanes, 4);
    for (int lane = FirstLaneOf(strip); lane < kStripRows; lane += kAtOnce) {
      Transpose(states.data + lane, kStripRows, states.dim, kAtOnce, room_, states.dim);
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = FirstRowOf(strip) + lane + i;
        if (row < 0) continue;
        operands_.WriteRow(row, states.Max()[lane + i], states.Sums()[lane + i],
                           room_ + i * states.dim);
      }
    }
  }

  // Values are read by column. Left a power of two apart, they would drive each other out of L1.
  bool Stage(int32_t tile, Range seen) {
    const Range keys = seen.Intersect(KeysOf(tile));
    const int head_dim = task_.head_dim;
    const int value_dim = task_.value_dim;
    Vec flaws = Splat(0);
    operands_.ForEachRunOfKeys(keys, 0, [&](int32_t first, Heads k, Heads v) HWY_ATTR {
      for (int i = 0, slot = first % kKeyTile; i < k.count; ++i, ++slot) {
        key_at_[slot] =
            AsFloats(dtype_, k.start + i * k.stride, head_dim, keys_ + slot * PaddedDim(head_dim));
        float* value = values_ + slot * PaddedDim(value_dim);
        CopyValues(AsFloats(dtype_, v.start + i * v.stride, value_dim, value), value_dim, value,
                   flaws);
      }
    });
    // A register tile may take in keys that must not be read.
    const Range slots = keys.From(tile * kKeyTile);
    std::fill_n(key_at_.begin(), slots.begin, key_at_[slots.begin]);
    std::fill(key_at_.begin() + slots.end, key_at_.end(), key_at_[slots.begin]);
    return SumOf(flaws) == 0;
  }

  void WantKeys(Range keys, int heads_on) {
    operands_.ForEachRunOfKeys(keys, heads_on, [&](int32_t /*first*/, Heads k, Heads v) {
      later_.Add(v);
      later_.Add(k);
    });
  }

  void WantQueries(int strip, int tasks_on, Wanted& wanted) const {
    for (int head = 0; head < task_.group; ++head) {
      wanted.Add(operands_.QueriesOf(TokensOf(strip), tasks_on * task_.group + head));
    }
  }

  HWY_INLINE void AskAhead() {
    if (!soon_.Ask(kTileLines / 2)) later_.Ask(kTileLines / 2);
  }

  // Each vector of rows takes the keys from the strip's first to its own last, so that little is
  // computed beyond a causal mask's diagonal.
  void AttendStrip(int strip, int32_t tile, StripStates states, bool fresh) {
    const int first_row = FirstRowOf(strip);
    const int begin = std::clamp(SeenBy(first_row, tile).begin, 0, kKeyTile);
    const bool cut_before = SeenBy(first_row + kStripRows - 1, tile).begin > begin;
    Ends ends;
    for (int c = 0; c < kStripVectors; ++c) {
      const int last_row = first_row + (c + 1) * kLanes - 1;
      ends[c] = last_row < 0 ? begin : std::clamp(SeenBy(last_row, tile).end, begin, kKeyTile);
    }
    int key = begin / kTileLines * kTileLines;
    if (ends[0] > begin) key = Score<0>(QueriesOf(strip), {key, ends[0]});
    if (ends[1] > begin) key = Score<1>(QueriesOf(strip), {key, ends[1]});
    Score<2>(QueriesOf(strip), {key, ends[2]});
    Vec rescales[kStripVectors];
    for (int c = 0, lane = 0; c < kStripVectors; ++c, lane += kLanes) {
      const Range keys = {begin, ends[c]};
      if (cut_before || SeenBy(first_row + lane, tile).end < keys.end)
        Hide(first_row, lane, tile, keys);
      rescales[c] = keys.size() == kKeyTile ? Weigh<true>(lane, keys, states)
                                            : Weigh<false>(lane, keys, states);
    }
    AddValues(begin, ends, fresh ? nullptr : rescales, states);
  }

  // For the vectors from `First` on, in whole register tiles. It gives the key at which those end.
  template <int First>
  HWY_NOINLINE int Score(const float* queries, Range keys) {
    const int64_t size = task_.head_dim;
    int key = keys.begin;
    for (; key < keys.end; key += kTileLines) {
      StripTile tile;
      tile.Clear();
      const float* const* rows = &key_at_[key];
      const float* line = queries;
      for (int64_t d = 0; d < size; ++d, line += kStripRows) {
        AddProducts<First>(line, [&](int r) { return rows[r][d]; }, tile);
      }
      tile.Store(scores_ + key * kStripRows, kStripRows);
      AskAhead();
    }
    return key;
  }

  // For the vector of rows that starts at `first` + `lane`.
  void Hide(int first, int lane, int32_t tile, Range keys) {
    std::array<float, kLanes> begins;
    std::array<float, kLanes> ends;
    for (int i = 0; i < kLanes; ++i) {
      const Range seen = SeenBy(first + lane + i, tile);
      begins[i] = std::clamp(seen.begin, 0, kKeyTile);
      ends[i] = std::clamp(seen.end, 0, kKeyTile);
    }
    const Vec begin = LoadVec(begins.data());
    const Vec end = LoadVec(ends.data());
    const auto hide = [&](Range some) HWY_ATTR {
      for (int key = some.begin; key < some.end; ++key) {
        float* scores = scores_ + key * kStripRows + lane;
        const auto seen = hn::AndNot(Splat(key) < begin, Splat(key) < end);
        StoreVec(hn::IfThenElse(seen, LoadVec(scores), Splat(-kInfinity)), scores);
      }
    };
    hide(keys.Intersect({0, static_cast<int>(begins.back())}));
    hide(keys.Intersect({static_cast<int>(ends.front()), kKeyTile}));
  }

  // As Soften, for a vector of rows. It gives the factor for their values.
  template <bool WholeTile>
  HWY_NOINLINE Vec Weigh(int lane, Range keys, StripStates states) {
    if constexpr (WholeTile) keys = {0, kKeyTile};
    float* const scores = scores_ + lane;
    const Vec before = LoadVec(states.Max() + lane);
    Vec maxima[4] = {before, before, before, before};
    for (int key = keys.begin; key < keys.end; key += 4) {
      SARDINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int at = WholeTile ? key + i : std::min(key + i, keys.end - 1);
        maxima[i] = hn::Max(maxima[i], LoadVec(scores + at * kStripRows));
      }
    }
    const Vec max = hn::Max(hn::Max(maxima[0], maxima[1]), hn::Max(maxima[2], maxima[3]));
    const Vec rescale = Exp2(before - max);
    StoreVec(max, states.Max() + lane);
    float* const sums = states.Sums() + lane;
    for (int first = keys.begin; first < keys.begin + kMaxLanes; ++first) {
      Vec sum = Splat(0);
      SARDINE_UNROLL
      for (int i = 0; i < kKeyTile; i += kMaxLanes) {
        if (!WholeTile && first + i >= keys.end) break;
        const Vec weight = Exp2(LoadVec(scores + (first + i) * kStripRows) - max);
        StoreVec(weight, scores + (first + i) * kStripRows);
        sum = i == 0 ? weight : sum + weight;
      }
      float* part = sums + first % kMaxLanes * kStripRows;
      StoreVec(Fma(LoadVec(part), rescale, sum), part);
    }
    return rescale;
  }

  // Without `rescales` there are no values yet.
  HWY_NOINLINE void AddValues(int begin, Ends ends, const Vec* rescales, StripStates states) {
    const int64_t pitch = states.dim;
    for (int d = 0; d < task_.value_dim; d += kTileLines) {
      StripTile tile;
      tile.Clear();
      if (rescales != nullptr) {
        tile.Load(states.data + d * kStripRows, kStripRows);
        SARDINE_UNROLL
        for (auto& sums : tile.sums) {
          SARDINE_UNROLL
          for (int c = 0; c < kStripVectors; ++c) sums[c] = sums[c] * rescales[c];
        }
      }
      const float* value = values_ + begin * pitch + d;
      const float* line = scores_ + begin * kStripRows;
      const auto element = [&](int r) { return value[r]; };
      const auto next = [&] { value += pitch, line += kStripRows; };
      const float* const common = scores_ + ends[0] * kStripRows;
      for (; line != common; value += pitch, line += kStripRows)
        AddProducts<0>(line, element, tile);
      for (int key = ends[0]; key < ends[1]; ++key, next()) AddProducts<1>(line, element, tile);
      for (int key = ends[1]; key < ends[2]; ++key, next()) AddProducts<2>(line, element, tile);
      tile.Store(states.data + d * kStripRows, kStripRows);
      AskAhead();
    }
  }

  const AttentionTask& task_;
  TensorOperands operands_;
  const DType dtype_;
  const bool next_head_follows_;
  const int strips_;
  const int first_row_;   // That the first strip's first lane would have. It is 0 or less.
  float* const keys_;     // [kKeyTile][padded head size]
  float* const values_;   // [kKeyTile][padded value size]
  float* const room_;     // For four rows of queries or of output.
  float* const scores_;   // A line for each key.
  float* const queries_;  // By strip, scaled.
  const StripStates total_;
  const StripStates split_;
  std::array<const float*, kKeyTile> key_at_;
  Wanted soon_;   // For this strip and the next.
  Wanted later_;  // For the next tile, which may be the next task's.
};

// False if the task is left to FloatTiles. A few rows would leave most lanes empty.
inline bool AttendInStrips(const TensorTask& task) {
  const int rows = task.attention.queries * task.attention.group;
  return task.job->variant == plan::Variant::kPlain && rows > kMaxLanes &&
         QueryStrips(task).Attend();
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
