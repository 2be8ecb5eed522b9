// Quantized weights on their way to the tensor cores.
#pragma once

#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/quantized_blocks.h"

namespace sardine::kernels::gpu {

// The integers in the low `Bits` of each half of `word`, exactly. Put into the mantissa of a number
// whose last place is worth 1, an integer is added to it, and that number is then taken away.
template <DType Type, int Bits>
__device__ __forceinline__ uint32_t WidenIntegers(uint32_t word) {
  constexpr uint32_t kBoth = 0x10001;
  constexpr uint32_t kBase = (Type == DType::kBf16 ? 0x4300 : 0x6400) * kBoth;  // 128 or 1024.
  constexpr uint32_t kMinus = 0x8000 * kBoth;
  constexpr uint32_t kSign = kBoth << (Bits - 1);
  constexpr uint32_t kRest = kSign - kBoth;
  if constexpr (Type == DType::kBf16 && Bits == 8) {
    // The mantissa has only seven bits. The sign, which is worth -128, turns -128 into -256.
    return AddPairs<Type>((word & kRest) | kBase, (word & kSign) | (kMinus | kBase));
  } else {
    return AddPairs<Type>((word & (kSign | kRest)) ^ (kBase | kSign), kMinus | kBase | kSign);
  }
}

// A lane's share of a block: the first operands of two mma steps, and the scales of its two rows.
struct WidenedBlock {
  uint4 first;
  uint4 second;
  float2 scales;
};

// The blocks of [Rows][Depth] weights in shared memory. There is room for 8 bits a value.
template <int Rows, int Depth>
struct QuantizedTile {
  static constexpr int kBands = Rows / kBandRows;
  static constexpr int kGroups = Depth / kQuantizedGroup;
  static constexpr int kBandBytes = RoundUp(QuantizedBlock{8}.Bytes() * kGroups, 128);
  static constexpr int kBytes = kBands * kBandBytes;

  std::byte* data;

  // Copies the inputs from `k` of the bands from `first`. What lies beyond becomes zeros.
  template <int BlockThreads>
  __device__ __forceinline__ void Fetch(const DeviceRows& from, QuantizedBlock layout, int first,
                                        int end, int k) const {
    constexpr int kThreadsToABand = BlockThreads / kBands;
    const auto band = static_cast<int>(threadIdx.x / kThreadsToABand);
    const auto own = static_cast<int>(threadIdx.x % kThreadsToABand * 16);
    const std::byte* source = from.data + layout.Offset(first + band, k, from.width) + own;
    const int groups = std::min(CeilDiv(from.width - k, kQuantizedGroup), int{kGroups});
    const int read = first + band < end ? groups * layout.Bytes() : 0;
    const int written = RoundUp(kGroups * layout.Bytes(), 128);
    SARDINE_UNROLL
    for (int at = 0; at < kBandBytes; at += kThreadsToABand * 16) {
      if (at + own >= written) continue;
      CopyAsync(data + band * kBandBytes + own + at, source + at, at + own < read);
    }
  }

  template <DType Type, int Bits>
  __device__ __forceinline__ WidenedBlock Widen(int band, int k) const {
    constexpr QuantizedBlock kBlock = {Bits};
    struct alignas(2 * Bits) Share {
      uint32_t words[Bits / 2];
    };
    std::byte* block = data + band * kBandBytes + k / kQuantizedGroup * kBlock.Bytes();
    const Share share = Load(As<Share>(block) + Lane());
    const uint32_t scales = Load(As<uint32_t>(block + kBlock.ValueBytes()) + Lane() / 4);
    uint32_t a[8];
    SARDINE_UNROLL
    for (int pair = 0; pair < 8; ++pair) {
      const QuantizedBlock::Place place = kBlock.PlaceOfPair(pair);
      a[pair] = WidenIntegers<Type, Bits>(share.words[place.word] >> place.shift);
    }
    return {{a[0], a[1], a[2], a[3]}, {a[4], a[5], a[6], a[7]}, Unpack(DType::kBf16, scales)};
  }
};

// As LoadPair, from quantized weights in global memory.
__device__ __forceinline__ float2 LoadQuantizedPair(const DeviceRows& rows, QuantizedBlock layout,
                                                    int row, int column) {
  std::byte* block = rows.data + layout.Offset(row / kBandRows, column, rows.width);
  const QuantizedBlock::Place place = layout.PlaceOf(row % kBandRows, column % kQuantizedGroup);
  const uint32_t word = Load(As<uint32_t>(block) + place.word);
  const float scale =
      Widen16(DType::kBf16, Load(As<uint16_t>(block + layout.ValueBytes()) + row % kBandRows));
  const auto value = [&](int shift) {
    const auto highest = static_cast<int32_t>(word << (32 - layout.bits - shift));
    return static_cast<float>(highest >> (32 - layout.bits)) * scale;
  };
  return {value(place.shift), value(place.shift + 16)};
}

}  // namespace sardine::kernels::gpu
