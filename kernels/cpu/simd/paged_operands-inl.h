// Attention's operands in a model's step: rows of activations, and the KV cache.
#if defined(SARDINE_SIMD_PAGED_OPERANDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_PAGED_OPERANDS_INL_H_
#undef SARDINE_SIMD_PAGED_OPERANDS_INL_H_
#else
#define SARDINE_SIMD_PAGED_OPERANDS_INL_H_
#endif

#include "kernels/cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

class PagedOperands {
 public:
  using Task = PagedTask;

  explicit PagedOperands(const PagedTask& task)
      : task_(task),
        head_dim_(task.attention.head_dim),
        value_dim_(task.attention.value_dim),
        group_(task.attention.group) {}

  static bool Proceed() { return true; }
  // Slots past a sequence's end may hold anything.
  static bool ValuesAreFinite() { return false; }

  // A task's tokens lie a whole row apart, which is too far for the processor's own prefetcher.
  const float* FetchQuery(int token) const {
    const int64_t bytes = int64_t{group_} * head_dim_ * sizeof(float);
    if (token + kTileRows < task_.attention.queries) Prefetch(QueryOf(token + kTileRows), bytes);
    Prefetch(OutOf(token), int64_t{group_} * value_dim_ * sizeof(float));
    return QueryOf(token);
  }

  void ReadQuery(int token, float* to) const {
    const float* query = FetchQuery(token);
    for (int head = 0; head < group_; ++head, to += PaddedDim(head_dim_)) {
      ScaleQuery(query + head * head_dim_, head_dim_, task_.scale, to);
    }
  }

  // `next` is the tile after, or -1.
  template <typename T>
  KvTile<T> TileOf(int32_t tile, int32_t next) const {
    KvTile<T> kv = {BlocksOf<T>(task_, tile), head_dim_, value_dim_, /*asks_ahead=*/true};
    if (task_.next_head != nullptr) {
      kv.next = BlocksOf<T>(*task_.next_head, tile);
    } else if (next >= 0) {
      kv.next = BlocksOf<T>(task_.first_head != nullptr ? *task_.first_head : task_, next);
    } else if (task_.next != nullptr) {
      kv.next = BlocksOf<T>(*task_.next, task_.next->attention.runs.front().tiles.begin);
    } else {
      kv.next = kv.blocks;
    }
    return kv;
  }

  template <typename Visit>
  HWY_INLINE void WithTile(int32_t tile, int32_t next, Visit visit) {
    if (task_.dtype == DType::kF16) return visit(TileOf<F16>(tile, next));
    if (task_.dtype == DType::kBf16) return visit(TileOf<Bf16>(tile, next));
    if (task_.dtype == DType::kF32) return visit(TileOf<float>(tile, next));
    const KvTile<int8_t> kv = TileOf<int8_t>(tile, next);
    ReadScales(kv);
    visit(kv);
  }

  // In int8 the products are of the integers: a key's scale goes on its score, and a value's on its
  // weight, once that has been summed.
  HWY_INLINE void ChangeScores(Range rows, int32_t tile, Range keys, float* scores) const {
    if (task_.dtype == DType::kInt8) ScaleByKey(key_scales_.data(), rows.size(), keys, scores);
    AddBias(rows, tile, keys, scores);
    if (task_.softcap == 0) return;
    for (int r = 0; r < rows.size(); ++r) CapScores(task_.softcap, keys, scores + r * kKeyTile);
  }

  // A tile that reaches past an end of the table sees only its flat part, and so may be moved.
  HWY_INLINE void AddBias(Range rows, int32_t tile, Range keys, float* scores) const {
    static_assert(kKeyTile <= kFlatDistances);
    const Rows table = task_.distance_bias;
    if (table.empty()) return;
    for (int row = rows.begin; row < rows.end; ++row, scores += kKeyTile) {
      const int32_t distance = tile * kKeyTile - (task_.attention.position + row / group_);
      const float* bias =
          table[row % group_] + std::clamp(table.width / 2 + distance, 0, table.width - kKeyTile);
      for (int i = keys.begin / kLanes * kLanes; i < keys.end; i += kLanes) {
        StoreVec(Fma(LoadUpTo(bias + i, kLanes), Splat(kLog2E), LoadVec(scores + i)), scores + i);
      }
    }
  }

  HWY_INLINE void ScaleWeights(int rows, Range keys, float* weights) const {
    if (task_.dtype == DType::kInt8) ScaleByKey(value_scales_.data(), rows, keys, weights);
  }

  void Write(States total) const {
    for (int token = 0, row = 0; token < task_.attention.queries; ++token) {
      for (int head = 0; head < group_; ++head, ++row) {
        const float sum = TotalOf(total.Sum(row));
        float scale = sum == 0 ? 0 : 1 / sum;
        if (task_.sinks != nullptr) scale = BesideSink(*total.Max(row), sum, task_.sinks[head]);
        Normalize(total.Values(row), value_dim_, scale, OutOf(token) + head * value_dim_);
      }
    }
  }

 private:
  // In place of 1 / sum. The sink is folded in as a split would be.
  static float BesideSink(float max, float sum, float sink) {
    const float highest = std::max(max, sink * kLog2E);
    const float own = hn::GetLane(Exp2(Splat(max - highest)));
    return own / (sum * own + hn::GetLane(Exp2(Splat(sink * kLog2E - highest))));
  }

  const float* QueryOf(int token) const { return task_.queries[task_.rows[token]]; }
  float* OutOf(int token) const { return task_.out[task_.rows[token]]; }

  // Past the sequence's end it gives the last one again.
  template <typename T>
  static std::array<const T*, kTilePages> BlocksOf(const PagedTask& task, int32_t tile) {
    const int32_t last = (task.attention.key_length - 1) / kPageTokens;
    std::array<const T*, kTilePages> blocks;
    for (int i = 0; i < kTilePages; ++i) {
      const int32_t page = task.page_table[std::min(tile * kTilePages + i, last)];
      blocks[i] = reinterpret_cast<const T*>(task.blocks + page * task.page_bytes);
    }
    return blocks;
  }

  void ReadScales(const KvTile<int8_t>& kv) {
    constexpr size_t kBytes = kPageTokens * sizeof(float);
    for (int i = 0; i < kTilePages; ++i) {
      Prefetch(kv.next[i] + BlockElements(head_dim_, value_dim_), 2 * kBytes);
      const int8_t* scales = kv.blocks[i] + BlockElements(head_dim_, value_dim_);
      std::memcpy(&key_scales_[i * kPageTokens], scales, kBytes);
      std::memcpy(&value_scales_[i * kPageTokens], scales + kBytes, kBytes);
    }
  }

  const PagedTask& task_;
  const int head_dim_;
  const int value_dim_;
  const int group_;
  std::array<float, kKeyTile> key_scales_;  // Of the tile in hand, in int8.
  std::array<float, kKeyTile> value_scales_;
};

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
