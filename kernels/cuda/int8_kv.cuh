// Keys and values in int8: how a warp stores them, and how a block widens a tile of them to f16.
#pragma once

#include "kernels/cuda/exponents.cuh"
#include "kernels/cuda/shared_tile.cuh"

namespace sardine::kernels::gpu::int8_kv {

// A byte is its integer plus this.
inline constexpr int kOffset = 128;

// Has a warp store one key or value of `size` elements, padded to `dim`. `for_each(use)` calls
// use(d, element) for the lane's own. The scale is NaN, and the integers are 0, for one that is not
// finite.
template <typename ForEach>
__device__ __forceinline__ float StoreBytes(ForEach for_each, int size, int dim, uint8_t* to) {
  const float scale = LargestOf(for_each) / 127;
  const bool fits = isfinite(scale);
  for_each([&](int d, float x) {
    const float integer = fits && scale > 0 ? fminf(fmaxf(rintf(x / scale), -127), 127) : 0;
    Store(to + d, static_cast<uint8_t>(integer + kOffset));
  });
  for (int d = size + Lane(); d < dim; d += kWarpSize) Store(to + d, uint8_t{kOffset});
  return fits ? scale : std::numeric_limits<float>::quiet_NaN();
}

// Eight bytes as a chunk of f16. Under the high byte of 8.0, a byte b makes 8 + b / 128.
__device__ __forceinline__ uint4 WidenChunk(uint32_t low, uint32_t high, uint32_t factor) {
  constexpr uint32_t kEights = 0x48484848;
  constexpr uint32_t kMinusNines = 0xC880C880;
  const auto pair = [=](uint32_t bytes, uint32_t selector) {
    const uint32_t raised = __byte_perm(bytes, kEights, selector);
    return MultiplyPairs<DType::kF16>(AddPairs<DType::kF16>(raised, kMinusNines), factor);
  };
  return {pair(low, 0x4140), pair(low, 0x4342), pair(high, 0x4140), pair(high, 0x4342)};
}

// What one of a block's threads widens of a tile: all or half of one key or value. Neighbouring
// lanes have neighbouring rows, so the tiles' swizzle keeps them in different banks.
template <int BlockThreads, int Keys, int Dim>
struct Share {
  using Tile = SharedTile<Keys, Dim>;
  static constexpr int kParts = BlockThreads / Keys;

  static __device__ __forceinline__ int Key() { return static_cast<int>(threadIdx.x % Keys); }
  static __device__ __forceinline__ bool IsValue() { return Thread() >= BlockThreads / 2; }

  // A row of `bytes` is a key and its value. The values' tile follows that of the `keys`. Gives the
  // exponent of what this thread has widened.
  static __device__ __forceinline__ int Widen(Tile bytes, float scale, Tile keys) {
    // It multiplies integer / 128 by 128 * scale, which is close to the largest magnitude. The
    // scale alone would be subnormal in f16 from 0.008 down.
    const int exponent = ExponentOf(kOffset * scale, IsValue());
    const float rest = scale * PowerOfTwo(-exponent) * kOffset;
    const uint32_t factor = Pack<DType::kF16>(rest, rest);
    const Tile to = {keys.data + (IsValue() ? Tile::kBytes : 0)};
    const auto first = static_cast<int>(threadIdx.x / Keys * (Dim / kParts));
    // Unrolled, its addresses would be kept from tile to tile, and heads of 128 would spill.
    SARDINE_KEEP_LOOP
    for (int own = 0; own < Dim / kParts; own += kChunk) {
      const uint4 sixteen = Load(As<uint4>(bytes.At(0, first + own, Key(), 0)));
      const int column = 2 * first % Dim + 2 * own;
      Store(As<uint4>(to.At(0, column, Key(), 0)), WidenChunk(sixteen.x, sixteen.y, factor));
      Store(As<uint4>(to.At(0, column, Key(), 1)), WidenChunk(sixteen.z, sixteen.w, factor));
    }
    return exponent;
  }
};

}  // namespace sardine::kernels::gpu::int8_kv
