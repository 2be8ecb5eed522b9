// Operations on one row: norms, rotation, storing to the KV cache, and the sampler's reductions.
#if defined(SARDINE_SIMD_ROWWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ROWWISE_INL_H_
#undef SARDINE_SIMD_ROWWISE_INL_H_
#else
#define SARDINE_SIMD_ROWWISE_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline void AddScaled(const float* x, float scale, int size, float* sum) {
  for (int i = 0; i < size; i += kLanes) {
    const Vec added = LoadUpTo(x + i, size - i);
    StoreUpTo(hn::MulAdd(added, Splat(scale), LoadUpTo(sum + i, size - i)), sum + i, size - i);
  }
}

inline void AddNorm(float* residual, const float* delta, const Norm& norm, float* out) {
  const int size = norm.weight.width;
  const float* weight = norm.weight[0];
  const float* bias = norm.bias.empty() ? nullptr : norm.bias[0];
  Vec sum = Splat(0);
  Vec squares = Splat(0);
  for (int i = 0; i < size; i += kLanes) {
    Vec x = LoadUpTo(residual + i, size - i);
    if (delta != nullptr) {
      x = x + LoadUpTo(delta + i, size - i);
      StoreUpTo(x, residual + i, size - i);
    }
    sum = sum + x;
    squares = hn::MulAdd(x, x, squares);
  }
  // The variance takes a pass of its own: from the sums above it would be lost under a large mean.
  const float mean = norm.centered ? SumOf(sum) / static_cast<float>(size) : 0;
  if (norm.centered) {
    squares = Splat(0);
    for (int i = 0; i < size; i += kLanes) {
      const Vec x = LoadUpTo(residual + i, size - i, mean) - Splat(mean);
      squares = hn::MulAdd(x, x, squares);
    }
  }
  const Vec scale = Splat(1 / std::sqrt(SumOf(squares) / static_cast<float>(size) + norm.epsilon));
  for (int i = 0; i < size; i += kLanes) {
    const Vec normed = (LoadUpTo(residual + i, size - i) - Splat(mean)) * scale;
    Vec y = normed * LoadUpTo(weight + i, size - i);
    if (bias != nullptr) y = y + LoadUpTo(bias + i, size - i);
    StoreUpTo(y, out + i, size - i);
  }
  if (norm.into_residual && residual != out) std::copy_n(out, size, residual);
}

inline void NormAndRotate(float* head, Rows norm, const RopeStoreTask& task) {
  if (!norm.empty()) AddNorm(head, nullptr, {.weight = norm, .epsilon = task.rope->epsilon}, head);
  const int half = task.rope->angles.width / 2;
  for (int j = 0; j < half; j += kLanes) {
    const Vec cos = LoadUpTo(task.angles + j, half - j);
    const Vec sin = LoadUpTo(task.angles + half + j, half - j);
    const Vec x = LoadUpTo(head + j, half - j);
    const Vec y = LoadUpTo(head + half + j, half - j);
    StoreUpTo(hn::NegMulAdd(y, sin, x * cos), head + j, half - j);
    StoreUpTo(hn::MulAdd(x, sin, y * cos), head + half + j, half - j);
  }
}

// Of a key or a value in int8: see KvShape.
inline float ScaleOf(const float* x, int size) {
  Vec largest = Splat(0);
  Vec flaws = Splat(0);
  for (int d = 0; d < size; d += kLanes) {
    const Vec some = LoadUpTo(x + d, size - d);
    largest = hn::Max(largest, hn::Abs(some));
    flaws = hn::MulAdd(some, Splat(0), flaws);
  }
  return hn::GetLane(hn::MaxOfLanes(Floats(), largest)) / 127 + SumOf(flaws);
}

template <typename T>
void StoreHead(const float* key, const float* value, int head_dim, int slot, T* block) {
  constexpr bool kScaled = std::is_same_v<T, int8_t>;
  const float key_scale = kScaled ? ScaleOf(key, head_dim) : 1;
  const float value_scale = kScaled ? ScaleOf(value, head_dim) : 1;
  if constexpr (kScaled) {
    auto* scales = reinterpret_cast<float*>(block + BlockElements(head_dim));
    scales[slot] = key_scale;
    scales[kPageTokens + slot] = value_scale;
  }
  const auto load = [&](const float* x, float scale, int d) HWY_ATTR {
    const Vec some = LoadUpTo(x + d, head_dim - d);
    if (!kScaled) return some;
    return scale > 0 ? some / Splat(scale) : Splat(0);
  };
  T* values = block + head_dim * kPageTokens + slot * PaddedDim(head_dim);
  for (int d = 0; d < head_dim; d += kLanes) {
    StoreVec(load(value, value_scale, d), values + d);
    std::array<T, kLanes> lanes;
    StoreVec(load(key, key_scale, d), lanes.data());
    for (int i = 0; i < std::min(kLanes, head_dim - d); ++i) {
      block[(d + i) * kPageTokens + slot] = lanes[i];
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
  for (int h = 0; h < task.heads; ++h) NormAndRotate(task.qkv + h * dim, task.rope->q_norm, task);
  for (int h = 0; h < shape.kv_heads; ++h) {
    float* key = task.qkv + (task.heads + h) * dim;
    NormAndRotate(key, task.rope->k_norm, task);
    const float* value = key + shape.kv_heads * dim;
    std::byte* block = task.block + h * task.cache->BlockBytes();
    if (shape.dtype == DType::kF16) {
      StoreHead(key, value, dim, task.slot, reinterpret_cast<F16*>(block));
    } else if (shape.dtype == DType::kBf16) {
      StoreHead(key, value, dim, task.slot, reinterpret_cast<Bf16*>(block));
    } else if (shape.dtype == DType::kInt8) {
      StoreHead(key, value, dim, task.slot, reinterpret_cast<int8_t*>(block));
    } else {
      StoreHead(key, value, dim, task.slot, reinterpret_cast<float*>(block));
    }
  }
  return AllFit(task.qkv + task.heads * dim, 2 * shape.kv_heads * dim, shape.dtype);
}

inline float MaxOf(std::span<const float> x) {
  Vec max = Splat(-kInfinity);
  for (int64_t i = 0; i < std::ssize(x); i += kLanes) {
    max = hn::Max(max, LoadUpTo(&x[i], std::ssize(x) - i, -kInfinity));
  }
  // Not MaxOfLanes, which on the portable target never gives -inf.
  std::array<float, kLanes> lanes;
  StoreVec(max, lanes.data());
  return *std::max_element(lanes.begin(), lanes.end());
}

inline bool AllFinite(std::span<const float> x) {
  auto finite = hn::FirstN(Floats(), kLanes);
  for (int64_t i = 0; i < std::ssize(x); i += kLanes) {
    finite = hn::And(finite, hn::IsFinite(LoadUpTo(&x[i], std::ssize(x) - i)));
  }
  return hn::AllTrue(Floats(), finite);
}

inline double ExpSum(std::span<const float> x, float shift, float scale, float* out) {
  // Short sums in f32 are added up in double, so that a long tail of small weights is not lost.
  constexpr int64_t kBlock = 32 * kLanes;
  const int64_t size = std::ssize(x);
  double total = 0;
  for (int64_t block = 0; block < size; block += kBlock) {
    Vec sum = Splat(0);
    for (int64_t i = block; i < std::min(size, block + kBlock); i += kLanes) {
      const Vec below = LoadUpTo(&x[i], size - i, -kInfinity) - Splat(shift);
      const Vec weight = Exp2(below * Splat(scale * kLog2E));
      StoreUpTo(weight, out + i, size - i);
      sum = sum + weight;
    }
    total += SumOf(sum);
  }
  return total;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
