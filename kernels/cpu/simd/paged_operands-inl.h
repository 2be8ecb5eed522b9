// Attention's operands in a model's step: rows of activations, and the KV cache.
#if defined(SARDINE_SIMD_PAGED_OPERANDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_PAGED_OPERANDS_INL_H_
#undef SARDINE_SIMD_PAGED_OPERANDS_INL_H_
#else
#define SARDINE_SIMD_PAGED_OPERANDS_INL_H_
#endif

#include "kernels/cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::HWY_NAMESPACE {

class PagedOperands {
 public:
  using Task = PagedTask;

  explicit PagedOperands(const PagedTask& task)
      : task_(task), head_dim_(task.attention.head_dim), group_(task.attention.group) {}

  static bool Proceed() { return true; }
  // Slots past a sequence's end may hold anything.
  static bool ValuesAreFinite() { return false; }

  // A task's tokens lie a whole row apart, which is too far for the processor's own prefetcher.
  void ReadQuery(int token, float* to) const {
    const int64_t bytes = int64_t{group_} * head_dim_ * sizeof(float);
    if (token + kTileRows < task_.attention.queries) Prefetch(QueryOf(token + kTileRows), bytes);
    Prefetch(OutOf(token), bytes);
    for (int head = 0; head < group_; ++head, to += PaddedDim(head_dim_)) {
      ScaleQuery(QueryOf(token) + head * head_dim_, head_dim_, task_.scale, to);
    }
  }

  template <typename Visit>
  HWY_INLINE void WithTile(int32_t tile, uint64_t /*seen*/, Visit visit) {
    if (task_.dtype == DType::kF16) return visit(TileOf<F16>(tile));
    if (task_.dtype == DType::kBf16) return visit(TileOf<Bf16>(tile));
    if (task_.dtype == DType::kF32) return visit(TileOf<float>(tile));
    ReadScales(tile);
    visit(TileOf<int8_t>(tile));
  }

  // In int8 the products are of the integers: a key's scale goes on its score, and a value's on its
  // weight, once that has been summed.
  HWY_INLINE void ChangeScores(int /*row*/, Range keys, float* scores) const {
    if (task_.dtype == DType::kInt8) ScaleByKey(key_scales_.data(), keys, scores);
    if (task_.softcap > 0) CapScores(task_.softcap, keys, scores);
  }

  HWY_INLINE void ScaleWeights(int rows, Range keys, float* weights) const {
    if (task_.dtype != DType::kInt8) return;
    for (int r = 0; r < rows; ++r) ScaleByKey(value_scales_.data(), keys, weights + r * kKeyTile);
  }

  // Each of the first parts is half a block.
  void PrefetchPart(int32_t tile, int part) const {
    if (tile < 0 || part >= 2 * kTilePages) return;
    const int64_t half = int64_t{kPageTokens} * head_dim_ * SizeOf(task_.dtype);
    Prefetch(BlockOf(tile * kTilePages + part / 2) + part % 2 * half, half);
  }

  void Write(States total) const {
    for (int token = 0, row = 0; token < task_.attention.queries; ++token) {
      for (int head = 0; head < group_; ++head, ++row) {
        const float sum = SumOf(LoadVec(total.Sum(row)));
        Normalize(total.Values(row), head_dim_, sum == 0 ? 0 : 1 / sum,
                  OutOf(token) + head * head_dim_);
      }
    }
  }

 private:
  const float* QueryOf(int token) const { return task_.queries[task_.rows[token]]; }
  float* OutOf(int token) const { return task_.out[task_.rows[token]]; }

  // Past the sequence's end it gives the last one again.
  const std::byte* BlockOf(int32_t page) const {
    const int32_t last = (task_.attention.key_length - 1) / kPageTokens;
    return task_.blocks + task_.page_table[std::min(page, last)] * task_.page_bytes;
  }

  template <typename T>
  KvTile<T> TileOf(int32_t tile) const {
    KvTile<T> kv = {.head_dim = head_dim_, .value_dim = head_dim_};
    for (int i = 0; i < kTilePages; ++i) {
      kv.blocks[i] = reinterpret_cast<const T*>(BlockOf(tile * kTilePages + i));
    }
    return kv;
  }

  void ReadScales(int32_t tile) {
    constexpr size_t kBytes = kPageTokens * sizeof(float);
    for (int i = 0; i < kTilePages; ++i) {
      const std::byte* scales = BlockOf(tile * kTilePages + i) + BlockElements(head_dim_);
      std::memcpy(&key_scales_[i * kPageTokens], scales, kBytes);
      std::memcpy(&value_scales_[i * kPageTokens], scales + kBytes, kBytes);
    }
  }

  const PagedTask& task_;
  const int head_dim_;
  const int group_;
  std::array<float, kKeyTile> key_scales_;  // Of the tile in hand, in int8.
  std::array<float, kKeyTile> value_scales_;
};

}  // namespace sardine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
