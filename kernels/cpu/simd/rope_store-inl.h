// Rotates a row's queries and keys, and stores its keys and values in the KV cache.
#if defined(SARDINE_SIMD_ROPE_STORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ROPE_STORE_INL_H_
#undef SARDINE_SIMD_ROPE_STORE_INL_H_
#else
#define SARDINE_SIMD_ROPE_STORE_INL_H_
#endif

#include "kernels/cpu/simd/int16-inl.h"
#include "kernels/cpu/simd/rowwise-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline void NormAndRotate(float* head, Rows norm, const RopeStoreTask& task) {
  if (!norm.empty()) AddNorm(head, nullptr, {.weight = norm, .epsilon = task.rope->epsilon}, head);
  const int half = task.rope->angles.width / 2;
  for (int j = 0; j < half; j += kLanes) {
    const Vec cos = LoadUpTo(task.angles + j, half - j);
    const Vec sin = LoadUpTo(task.angles + half + j, half - j);
    const Vec x = LoadUpTo(head + j, half - j);
    const Vec y = LoadUpTo(head + half + j, half - j);
    StoreUpTo(NegFma(y, sin, x * cos), head + j, half - j);
    StoreUpTo(Fma(x, sin, y * cos), head + half + j, half - j);
  }
}

// Of a key or a value in int8: see KvShape.
inline float ScaleOf(const float* x, int size) {
  Vec largest = Splat(0);
  Vec flaws = Splat(0);
  for (int d = 0; d < size; d += kLanes) {
    const Vec some = LoadUpTo(x + d, size - d);
    largest = hn::Max(largest, hn::Abs(some));
    flaws = Fma(some, Splat(0), flaws);
  }
  return hn::GetLane(hn::MaxOfLanes(Floats(), largest)) / 127 + SumOf(flaws);
}

template <typename T>
void StoreHead(std::span<const float> key, std::span<const float> value, int slot, T* block) {
  constexpr bool kScaled = std::is_same_v<T, int8_t>;
  const auto head_dim = static_cast<int>(key.size());
  const auto value_dim = static_cast<int>(value.size());
  const float key_scale = kScaled ? ScaleOf(key.data(), head_dim) : 1;
  const float value_scale = kScaled ? ScaleOf(value.data(), value_dim) : 1;
  if constexpr (kScaled) {
    auto* scales = reinterpret_cast<float*>(block + BlockElements(head_dim, value_dim));
    scales[slot] = key_scale;
    scales[kPageTokens + slot] = value_scale;
  }
  const auto load = [&](std::span<const float> x, float scale, int d) HWY_ATTR {
    const Vec some = LoadUpTo(&x[d], std::ssize(x) - d);
    if (!kScaled) return some;
    return scale > 0 ? some / Splat(scale) : Splat(0);
  };
  T* values = block + head_dim * kPageTokens + slot * PaddedDim(value_dim);
  for (int d = 0; d < value_dim; d += kLanes) StoreVec(load(value, value_scale, d), values + d);
  for (int d = 0; d < head_dim; d += kLanes) {
    std::array<T, kLanes> lanes;
    StoreVec(load(key, key_scale, d), lanes.data());
    for (int i = 0; i < std::min(kLanes, head_dim - d); ++i) {
      block[(d + i) * kPageTokens + slot] = lanes[i];
    }
  }
}

// Another thread may be storing the other value of a pair, so each half is written by itself.
inline void StoreScaled16(std::span<const float> key, std::span<const float> value, int slot,
                          int16_t* block) {
  const auto head_dim = static_cast<int>(key.size());
  const auto value_dim = static_cast<int>(value.size());
  const float key_scale = ScaleOfBlock(key.data(), head_dim);
  const float value_scale = ScaleOfBlock(value.data(), value_dim, kLargestInt16Value, kInfinity);
  auto* scales = reinterpret_cast<float*>(block + BlockElements(head_dim, value_dim));
  scales[slot] = key_scale;
  scales[kPageTokens + slot] = value_scale;
  int16_t* keys = block + 2 * slot;
  int16_t* values = block + head_dim * kPageTokens + slot / 2 * 2 * PaddedDim(value_dim) + slot % 2;
  constexpr int kChunk = 128;
  std::array<int16_t, kChunk> rounded;
  for (int first = 0; first < head_dim; first += kChunk) {
    const int count = std::min(kChunk, head_dim - first);
    RoundBlock(&key[first], count, key_scale, rounded.data());
    for (int d = 0; d < count; d += 2, keys += 2 * kPageTokens) {
      std::memcpy(keys, &rounded[d], 2 * sizeof(int16_t));
    }
  }
  for (int first = 0; first < value_dim; first += kChunk) {
    const int count = std::min(kChunk, value_dim - first);
    RoundBlock(&value[first], count, value_scale, rounded.data());
    for (int d = 0; d < count; d += 2, values += 4) {
      values[0] = rounded[d];
      values[2] = rounded[d + 1];
    }
  }
}

// Whether all stay finite in a cache of this type. Each limit is halfway from the type's largest
// number to the next power of two, where rounding first gives infinity.
inline bool AllFit(const float* x, int size, DType dtype) {
  const Vec limit =
      Splat(dtype == DType::kF16 ? 0x1.ffep15F : (dtype == DType::kBf16 ? 0x1.ffp127F : kInfinity));
  auto fit = hn::FirstN(Floats(), kLanes);
  for (int i = 0; i < size; i += kLanes) {
    fit = hn::And(fit, hn::Lt(hn::Abs(LoadUpTo(x + i, size - i)), limit));
  }
  return hn::AllTrue(Floats(), fit);
}

inline bool RopeStore(const RopeStoreTask& task) {
  const KvShape& shape = task.cache->shape;
  const int dim = shape.head_dim;
  const Range heads = {task.heads * task.kv_head / shape.kv_heads,
                       task.heads * (task.kv_head + 1) / shape.kv_heads};
  for (int h = heads.begin; h < heads.end; ++h) {
    NormAndRotate(task.qkv + h * dim, task.rope->q_norm, task);
  }
  for (int i = heads.begin * dim, end = heads.end * dim; task.query_gain != 1 && i < end;
       i += kLanes) {
    StoreUpTo(LoadUpTo(task.qkv + i, end - i) * Splat(task.query_gain), task.qkv + i, end - i);
  }
  if (task.block == nullptr) return true;
  const std::span<float> key(task.qkv + (task.heads + task.kv_head) * dim, dim);
  NormAndRotate(key.data(), task.rope->k_norm, task);
  const std::span<const float> value =
      shape.latent > 0 ? key.last(shape.latent)
                       : std::span<float>(key.data() + shape.kv_heads * dim, dim);
  if (shape.dtype == DType::kScaled16) {
    StoreScaled16(key, value, task.slot, reinterpret_cast<int16_t*>(task.block));
  } else if (shape.dtype == DType::kF16) {
    StoreHead(key, value, task.slot, reinterpret_cast<F16*>(task.block));
  } else if (shape.dtype == DType::kBf16) {
    StoreHead(key, value, task.slot, reinterpret_cast<Bf16*>(task.block));
  } else if (shape.dtype == DType::kInt8) {
    StoreHead(key, value, task.slot, reinterpret_cast<int8_t*>(task.block));
  } else {
    StoreHead(key, value, task.slot, reinterpret_cast<float*>(task.block));
  }
  return AllFit(key.data(), dim, shape.dtype) &&
         (shape.latent > 0 || AllFit(value.data(), dim, shape.dtype));
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
