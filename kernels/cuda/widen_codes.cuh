// From a group of codes to the first operands of two mma steps. Every level is exact in f16 and in
// bf16, so no weight is rounded.
#pragma once

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/quantized_blocks.h"

namespace sardine::kernels::gpu {

inline constexpr uint32_t kBothHalves = 0x10001;

// A lane's share of a group: pair p has row p % 2 of the lane's two, and pairs 0 to 3 the first
// half.
struct LanePairs {
  uint32_t pairs[8];

  __device__ __forceinline__ uint4 Half(int half) const {
    return {pairs[4 * half], pairs[4 * half + 1], pairs[4 * half + 2], pairs[4 * half + 3]};
  }
};

template <int Width>
struct alignas(2 * Width) PlaneShare {
  uint32_t words[Width / 2];
};

// ORs the lane's bits of one plane into the low end of each half of `out`.
template <int Bits, int Width>
__device__ __forceinline__ void AddPlane(std::byte* group, LanePairs& out) {
  if constexpr ((Bits & Width) != 0) {
    std::byte* plane = group + PlaneAt(Bits, Width);
    PlaneShare<std::max(Width, 2)> share;
    if constexpr (Width == 1) {
      share.words[0] = __byte_perm(Load(As<uint16_t>(plane) + Lane()), 0, 0x4140);
    } else {
      share = Load(As<PlaneShare<Width>>(plane) + Lane());
    }
    SARDINE_UNROLL
    for (int pair = 0; pair < 8; ++pair) {
      const CodePlace place = PlaceInLane(Width, false, pair, 0);
      const uint32_t word = share.words[place.half_word / 2] >> place.shift;
      out.pairs[pair] |= (word & ((1 << Width) - 1) * kBothHalves) << BitsBelowPlane(Bits, Width);
    }
  }
}

template <int Bits>
__device__ __forceinline__ LanePairs LoadCodes(std::byte* group) {
  LanePairs codes = {};
  AddPlane<Bits, 8>(group, codes);
  AddPlane<Bits, 4>(group, codes);
  AddPlane<Bits, 2>(group, codes);
  AddPlane<Bits, 1>(group, codes);
  return codes;
}

// Four levels of a table, each plus 128, as the bytes of a word.
template <Levels Table>
constexpr uint32_t TableWord(int word) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i)
    bytes |= static_cast<uint32_t>(TableOf(Table)[4 * word + i] + 128) << 8 * i;
  return bytes;
}

struct TableWords {
  uint32_t words[4];

  template <Levels Table>
  static constexpr TableWords Of() {
    return {{TableWord<Table>(0), TableWord<Table>(1), TableWord<Table>(2), TableWord<Table>(3)}};
  }
};

__device__ __forceinline__ TableWords WordsOf(Levels table) {
  constexpr TableWords kIq4 = TableWords::Of<Levels::kIq4>();
  constexpr TableWords kE2M1 = TableWords::Of<Levels::kE2M1>();
  return table == Levels::kIq4 ? kIq4 : kE2M1;
}

// The bytes of the table for the four codes in the low 16 bits.
__device__ __forceinline__ uint32_t LookUp(const TableWords& table, uint32_t codes) {
  const uint32_t low = __byte_perm(table.words[0], table.words[1], codes & 0x7777);
  const uint32_t high = __byte_perm(table.words[2], table.words[3], codes & 0x7777);
  return __byte_perm(low, high, 0x3210 | (codes & 0x8888) >> 1);
}

// As the linear codes of 8 bits that have the same levels.
__device__ __forceinline__ LanePairs LoadTableCodes(const TableWords& table, std::byte* group) {
  const auto share = Load(As<PlaneShare<4>>(group) + Lane());
  LanePairs codes;
  SARDINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t bytes = LookUp(table, share.words[i / 2] >> i % 2 * 16);
    codes.pairs[2 * i] = bytes & 0xFF * kBothHalves;
    codes.pairs[2 * i + 1] = bytes >> 8 & 0xFF * kBothHalves;
  }
  return codes;
}

// Each code less `zero`. Put into the mantissa of a number whose last place is worth 1, a code is
// added to it, and that number is then taken away.
template <DType Type, int Bits>
__device__ __forceinline__ LanePairs WidenLinear(LanePairs codes, int zero) {
  constexpr uint32_t kBase =
      (Type == DType::kBf16 ? 0x4300 : 0x6400) * kBothHalves;  // 128 or 1024.
  constexpr uint32_t kMinusBase = kBase | 0x8000 * kBothHalves;
  SARDINE_UNROLL
  for (uint32_t& pair : codes.pairs) {
    if constexpr (Type == DType::kBf16 && Bits == 8) {
      // The mantissa has only seven bits. Where the eighth is clear, -128 becomes -256.
      pair = AddPairs<Type>((pair & 0x7F * kBothHalves) | kBase,
                            (~pair & 0x80 * kBothHalves) | kMinusBase);
    } else {
      pair = AddPairs<Type>(pair | kBase, kMinusBase | zero * kBothHalves);
    }
  }
  return codes;
}

// In the place of the wider type's exponent and mantissa, a code is its value times a power of two.
template <DType Type>
__device__ __forceinline__ LanePairs WidenE4M3(LanePairs codes) {
  constexpr bool kBf16 = Type == DType::kBf16;
  constexpr uint32_t kUndo = (kBf16 ? 0x7B80 : 0x5C00) * kBothHalves;  // 2^120 or 2^8.
  SARDINE_UNROLL
  for (uint32_t& pair : codes.pairs) {
    const uint32_t small =
        (pair & 0x7F * kBothHalves) << (kBf16 ? 4 : 7) | (pair & 0x80 * kBothHalves) << 8;
    pair = MultiplyPairs<Type>(small, kUndo);
  }
  return codes;
}

// The levels of `Count` groups, where group i starts at group_at(i). The coding is looked at once
// for all of them, so that their loads overlap.
template <DType Type, int Count, typename GroupAt>
__device__ __forceinline__ void WidenGroups(const Coding& coding, GroupAt group_at,
                                            LanePairs (&out)[Count]) {
  const auto each = [&](auto widen) {
    SARDINE_UNROLL
    for (int i = 0; i < Count; ++i) out[i] = widen(group_at(i));
  };
  const int zero = coding.zero;
  if (coding.is_table()) {
    const TableWords table = WordsOf(coding.levels);
    each([&](std::byte* at) { return WidenLinear<Type, 8>(LoadTableCodes(table, at), 128); });
  } else if (coding.levels == Levels::kE4M3) {
    each([](std::byte* at) { return WidenE4M3<Type>(LoadCodes<8>(at)); });
  } else if (coding.bits == 4) {
    each([=](std::byte* at) { return WidenLinear<Type, 4>(LoadCodes<4>(at), zero); });
  } else if (coding.bits == 8) {
    each([](std::byte* at) { return WidenLinear<Type, 8>(LoadCodes<8>(at), 128); });
  } else if (coding.bits == 6) {
    each([=](std::byte* at) { return WidenLinear<Type, 6>(LoadCodes<6>(at), zero); });
  } else if (coding.bits == 5) {
    each([=](std::byte* at) { return WidenLinear<Type, 5>(LoadCodes<5>(at), zero); });
  } else if (coding.bits == 3) {
    each([=](std::byte* at) { return WidenLinear<Type, 3>(LoadCodes<3>(at), zero); });
  } else {
    each([=](std::byte* at) { return WidenLinear<Type, 2>(LoadCodes<2>(at), zero); });
  }
}

}  // namespace sardine::kernels::gpu
