#include "kernels/cuda/int8_kv.cuh"
#include "kernels/cuda/quantized_tile.cuh"
#include "kernels/cuda/row_blocks.cuh"
#include "kernels/cuda/rowwise.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int kHeadsPerBlock = 4;
constexpr int kPoolThreads = 64;

__device__ __forceinline__ float2 Added(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }

__global__ void __launch_bounds__(1024) CopyRowsKernel(CopyRowsArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.rows, step)) return;
  const int32_t source = Load(args.indices.In(step) + Row());
  if (args.bands.groups > 0) {
    for (int i = Thread(); i < args.out.width; i += Threads()) {
      const float x = LoadQuantized(args.from.data, args.bands, source, i) * args.scale;
      float* out = args.out.Row<float>(Row()) + (args.order != nullptr ? Load(args.order + i) : i);
      Store(out, args.add ? Load(out) + x : x);
    }
    return;
  }
  for (int i = 2 * Thread(); i < args.out.width; i += 2 * Threads()) {
    float2 x = LoadPair(args.from, source, i);
    x = {x.x * args.scale, x.y * args.scale};
    StorePair(args.out, Row(), i, args.add ? Added(LoadPair(args.out, Row(), i), x) : x);
  }
}

__global__ void __launch_bounds__(1024) RopeAnglesKernel(RopeAnglesArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.rows, step)) return;
  const int set = args.sets.offset < 0 ? 0 : Load(args.sets.In(step) + Row());
  const int half = args.out.width / 2;
  for (int j = Thread(); j < half; j += Threads()) {
    const int at = args.axes == nullptr ? Row() : 3 * Row() + static_cast<int>(Load(args.axes + j));
    const auto position = static_cast<float>(Load(args.positions.In(step) + at));
    const float angle = position * Load(args.frequencies.Row<float>(set) + j);
    StoreOne(args.out, Row(), j, cosf(angle) * args.scale);
    StoreOne(args.out, Row(), half + j, sinf(angle) * args.scale);
  }
}

__device__ __forceinline__ float InverseRms(float squares, int size, float epsilon) {
  return 1 / sqrtf(squares / static_cast<float>(size) + epsilon);
}

// A thread has the same columns in each pass, so the result may replace what it is made from.
__global__ void __launch_bounds__(1024) AddNormKernel(AddNormArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.rows, step)) return;
  const int width = args.out.width;
  const bool has_residual = args.residual.data != nullptr;
  const DeviceRows source = has_residual ? args.residual : args.delta;
  float sum = 0;
  float squares = 0;
  for (int i = 2 * Thread(); i < width; i += 2 * Threads()) {
    float2 x = LoadPair(source, Row(), i);
    if (has_residual && args.delta.data != nullptr) {
      x = Added(x, LoadPair(args.delta, Row(), i));
      StorePair(args.residual, Row(), i, x);
    }
    sum += x.x + x.y;
    squares = fmaf(x.y, x.y, fmaf(x.x, x.x, squares));
  }
  const float mean = args.centered ? ReduceBlock(sum) / static_cast<float>(width) : 0;
  const auto centered = [&](int i) -> float2 {
    const float2 x = LoadPair(source, Row(), i);
    return {x.x - mean, i + 1 < width ? x.y - mean : 0};
  };
  // Subtracting the mean's square instead would cancel badly where the mean is large.
  if (args.centered) {
    squares = 0;
    for (int i = 2 * Thread(); i < width; i += 2 * Threads()) {
      const float2 x = centered(i);
      squares = fmaf(x.y, x.y, fmaf(x.x, x.x, squares));
    }
  }
  const float scale = InverseRms(ReduceBlock(squares), width, args.epsilon);
  for (int i = 2 * Thread(); i < width; i += 2 * Threads()) {
    const float2 x = centered(i);
    const float2 weight = LoadPair(args.weight, 0, i);
    float2 y = {x.x * scale * weight.x, x.y * scale * weight.y};
    if (args.bias.data != nullptr) y = Added(y, LoadPair(args.bias, 0, i));
    if (has_residual && args.into_residual) StorePair(args.residual, Row(), i, y);
    StorePair(args.out, Row(), i, y);
  }
}

// Unlike fmaxf, it keeps a NaN.
__device__ __forceinline__ float Highest(float so_far, float x) {
  return x > so_far || isnan(x) ? x : so_far;
}

// A thread for each pair of outputs, which takes its rows in order.
__global__ void __launch_bounds__(kPoolThreads) PoolKernel(PoolArgs args, StepData step) {
  AwaitEarlierKernels();
  const int column = 2 * (static_cast<int>(blockIdx.y) * kPoolThreads + Thread());
  if (Row() >= CountOf(args.rows, step) || column >= args.out.width) return;
  const Range run = Load(args.runs.In(step) + Row());
  float2 total = args.maximum ? float2{-kInfinity, -kInfinity} : float2{0, 0};
  SARDINE_UNROLL_8
  for (int row = run.begin; row < run.end; ++row) {
    const float2 x = LoadPair(args.in, row, column);
    total = args.maximum ? float2{Highest(total.x, x.x), Highest(total.y, x.y)} : Added(total, x);
  }
  const float count = args.maximum ? 1 : static_cast<float>(run.size());
  StorePair(args.out, Row(), column, {total.x / count, total.y / count});
}

__device__ __forceinline__ uint16_t Narrow16(DType dtype, float x) {
  return static_cast<uint16_t>(PackAs(dtype, x, 0));
}

// One warp norms and rotates a head, and each lane calls use(d, element) for its own elements. That
// may overwrite them.
template <typename Use>
__device__ __forceinline__ void Rotate(const RopeStoreArgs& args, const uint16_t* from,
                                       const float* norm, Use use) {
  const int size = args.kv.head_dim;
  const int half = args.angles.width / 2;
  const auto element = [&](int d) { return Widen16(args.qkv.dtype, Load(from + d)); };
  float scale = 1;
  if (norm != nullptr) {
    // Each lane reads only the elements that it will write.
    float squares = 0;
    const auto square = [&](int d) {
      const float x = element(d);
      squares = fmaf(x, x, squares);
    };
    for (int j = Lane(); j < half; j += kWarpSize) {
      square(j);
      square(half + j);
    }
    for (int d = 2 * half + Lane(); d < size; d += kWarpSize) square(d);
    scale = InverseRms(ReduceLanes(squares, Plus()), size, args.epsilon);
  }
  const auto normed = [&](int d) {
    return norm == nullptr ? element(d) : element(d) * scale * Load(norm + d);
  };
  const float* angles = args.angles.Row<float>(Row());
  for (int j = Lane(); j < half; j += kWarpSize) {
    const float2 x = {normed(j), normed(half + j)};
    const float cos = Load(angles + j);
    const float sin = Load(angles + half + j);
    use(j, fmaf(-x.y, sin, x.x * cos));
    use(half + j, fmaf(x.x, sin, x.y * cos));
  }
  for (int d = 2 * half + Lane(); d < size; d += kWarpSize) use(d, normed(d));
}

// The same, writing each element times `factor` plus `mark` in 16 bits. `to` may be `from`. This
// and the stores below return whether one of the lane's elements overflows.
__device__ __forceinline__ bool Rotate(const RopeStoreArgs& args, const uint16_t* from,
                                       const float* norm, float factor, float mark, DType to_type,
                                       uint16_t* to) {
  // Over a cache in plain f16, attention takes its queries in that too.
  const float limit = args.kv.dtype == DType::kF16 ? 65520.0F : kInfinity;
  bool fits = true;
  Rotate(args, from, norm, [&](int d, float x) {
    const uint16_t bits = Narrow16(to_type, fmaf(x, factor, mark));
    fits &= fabsf(Widen16(to_type, bits)) < limit;
    Store(to + d, bits);
  });
  return !fits;
}

// A key and its value, on their way to a slot of the cache.
struct KvHead {
  const RopeStoreArgs& args;
  const uint16_t* key;
  uint16_t* head_page;
  int slot;

  __device__ __forceinline__ int Dim() const { return args.kv.Dim(); }
  __device__ __forceinline__ uint16_t* Slot() const { return head_page + slot * Dim(); }

  // Each of these two gives a function that calls use(d, element) for the lane's own.
  __device__ __forceinline__ auto Key() const {
    return [this](auto use) { Rotate(args, key, args.k_norm, use); };
  }
  __device__ __forceinline__ auto Value() const {
    return [this](auto use) {
      const uint16_t* value = key + args.kv.kv_heads * args.kv.head_dim;
      for (int d = Lane(); d < args.kv.head_dim; d += kWarpSize) {
        use(d, Widen16(args.qkv.dtype, Load(value + d)));
      }
    };
  }

  template <typename T>
  __device__ __forceinline__ void StoreScales(T of_key, T of_value) const {
    if (Lane() != 0) return;
    T* scales = As<T>(head_page + ElementsSize(args.kv.dtype, Dim())) + slot;
    Store(scales, of_key);
    Store(scales + kPageTokens, of_value);
  }
};

// A value that is not finite would reach the rows that do not see it too, as 0 times NaN. So it is
// stored as zero, and its key as NaN, which the mask does hide.
__device__ __forceinline__ bool Store16(const KvHead& head) {
  const DeviceKv& kv = head.args.kv;
  int key_exponent = 0;
  int value_exponent = 0;
  if (kv.dtype == DType::kScaled16) {
    key_exponent = ExponentOf(LargestOf(head.Key()));
    value_exponent = ExponentOf(LargestOf(head.Value()), /*is_value=*/true);
    head.StoreScales(key_exponent, value_exponent);
  }
  const DType type = kv.dtype == DType::kBf16 ? DType::kBf16 : DType::kF16;
  uint16_t* key = head.Slot();
  uint16_t* value = key + kPageTokens * head.Dim();
  for (int d = kv.head_dim + Lane(); d < head.Dim(); d += kWarpSize) {
    Store(key + d, uint16_t{0});
    Store(value + d, uint16_t{0});
  }
  bool overflows = false;
  head.Value()([&](int d, float x) {
    const uint16_t bits = Narrow16(type, x * PowerOfTwo(-value_exponent));
    const bool fits = isfinite(Widen16(type, bits));
    overflows |= !fits;
    Store(value + d, fits ? bits : uint16_t{0});
  });
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const float mark = __any_sync(kAllLanes, overflows) != 0 ? kNan : 0;
  return Rotate(head.args, head.key, head.args.k_norm, PowerOfTwo(-key_exponent), mark, type, key);
}

// The key is the value too, so it is never raised. If it is not finite, its value is stored as
// zeros, and the rest of it as NaN.
__device__ __forceinline__ bool StoreLatent(const KvHead& head) {
  const DeviceKv& kv = head.args.kv;
  const float largest = LargestOf(head.Key());
  const int exponent = kv.dtype == DType::kScaled16 ? ExponentOf(largest, /*is_value=*/true) : 0;
  if (kv.dtype == DType::kScaled16) head.StoreScales(exponent, exponent);
  const DType type = kv.dtype == DType::kBf16 ? DType::kBf16 : DType::kF16;
  const bool fits = isfinite(Widen16(type, Narrow16(type, largest * PowerOfTwo(-exponent))));
  uint16_t* key = head.Slot();
  for (int d = kv.head_dim + Lane(); d < kLatentDim; d += kWarpSize) Store(key + d, uint16_t{0});
  head.Key()([&](int d, float x) {
    const float spoiled = d < kLatentRope ? std::numeric_limits<float>::quiet_NaN() : 0;
    Store(key + d, Narrow16(type, fits ? x * PowerOfTwo(-exponent) : spoiled));
  });
  return !fits;
}

// Here too, a value that is not finite is stored as zero, and its key as NaN.
__device__ __forceinline__ bool StoreInt8(const KvHead& head) {
  const int size = head.args.kv.head_dim;
  uint8_t* bytes = As<uint8_t>(head.Slot());
  const float key_scale = int8_kv::StoreBytes(head.Key(), size, head.Dim(), bytes);
  const float value_scale = int8_kv::StoreBytes(head.Value(), size, head.Dim(), bytes + head.Dim());
  const bool spoiled = isnan(value_scale);
  head.StoreScales(spoiled ? value_scale : key_scale, spoiled ? 0.0F : value_scale);
  return isnan(key_scale) || spoiled;
}

// `head` counts the query heads, and then the KV heads.
__device__ __forceinline__ bool StoreHead(const RopeStoreArgs& args, const StepData& step,
                                          int head) {
  const DeviceKv& kv = args.kv;
  const int heads = args.query_heads;
  uint16_t* from = args.qkv.Row<uint16_t>(Row()) + head * kv.head_dim;
  const int32_t position = Load(args.positions.In(step) + Row());
  if (head < heads) {
    const float gain =
        args.query_gains == nullptr ? 1 : Load(args.query_gains + position / args.gain_period);
    return Rotate(args, from, args.q_norm, gain, 0, args.qkv.dtype, from);
  }

  const int32_t page = Load(args.pages.In(step) + Row());
  if (page == kStoredAlready) return false;
  const KvHead own = {args, from, kv.Key(page, head - heads, 0, kv.Dim()), position % kPageTokens};
  if (kv.latent > 0) return StoreLatent(own);
  return kv.dtype == DType::kInt8 ? StoreInt8(own) : Store16(own);
}

// A warp for each head.
__global__ void RopeStoreKernel(RopeStoreArgs args, StepData step) {
  AwaitEarlierKernels();
  const int heads = args.heads;
  const int head = static_cast<int>(blockIdx.y) * kHeadsPerBlock + Warp();
  if (Row() >= CountOf(args.rows, step) || head >= heads) return;
  bool overflows = __any_sync(kAllLanes, StoreHead(args, step, head)) != 0;
  if (overflows && heads == args.query_heads && Lane() == 0) {
    constexpr uint16_t kNan = 0x7FFF;  // In either type.
    Store(args.qkv.Row<uint16_t>(Row()) + head * args.kv.head_dim, kNan);
    overflows = false;
  }
  if (Lane() != 0 || !(overflows || args.first)) return;
  Store(As<uint8_t>(step.results + args.overflows) + int64_t{Row()} * heads + head,
        static_cast<uint8_t>(overflows));
}

}  // namespace

LaunchPtr CopyRows(const CopyRowsArgs& args) {
  return MakeLaunch(CopyRowsKernel, RowBlocks(args.rows, args.out.width), args);
}

LaunchPtr RopeAngles(const RopeAnglesArgs& args) {
  return MakeLaunch(RopeAnglesKernel, RowBlocks(args.rows, 2 * args.out.width), args);
}

LaunchPtr AddNorm(const AddNormArgs& args) {
  return MakeLaunch(AddNormKernel, RowBlocks(args.rows, args.out.width), args);
}

LaunchPtr RopeStore(const RopeStoreArgs& args) {
  return MakeLaunch(
      RopeStoreKernel,
      {{args.rows.most, CeilDiv(args.heads, kHeadsPerBlock), 1}, kHeadsPerBlock * kWarpSize}, args);
}

LaunchPtr Pool(const PoolArgs& args) {
  return MakeLaunch(PoolKernel,
                    {{args.rows.most, CeilDiv(args.out.width, 2 * kPoolThreads), 1}, kPoolThreads},
                    args);
}

}  // namespace sardine::kernels::gpu
