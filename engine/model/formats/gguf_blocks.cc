// Every weight of a file passes through here at start-up, so it is written on the compiler's
// vectors.
#include "engine/model/formats/gguf_blocks.h"

#include <array>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::model {
namespace {

using kernels::CodedRow;
using Bytes16 = uint8_t __attribute__((vector_size(16)));

// Of each of 16 bytes, `width` bits from `shift` up.
Bytes16 FieldOf(const uint8_t* from, int shift, int width) {
  using Words = uint32_t __attribute__((vector_size(16)));
  Words words;
  std::memcpy(&words, from, sizeof(words));
  return reinterpret_cast<Bytes16>(words >> shift & 0x01010101U * ((1U << width) - 1));
}

// 16 bytes, each 16 where its bit of the two bytes at `from` is set.
Bytes16 FifthBits(const uint8_t* from) {
  using Halves = uint64_t __attribute__((vector_size(16)));
  const Halves spread = {from[0] * 0x0101010101010101U, from[1] * 0x0101010101010101U};
  const auto own = reinterpret_cast<Bytes16>(spread & 0x8040201008040201U);
  return reinterpret_cast<Bytes16>(own != 0) & 16;
}

// The codes of the `half`-th 16 weights.
void PutHalf(const CodedRow& out, int64_t half, Bytes16 codes) {
  std::memcpy(out.codes + 16 * half, &codes, sizeof(codes));
}

void PutScale(const CodedRow& out, const uint8_t* f16) { std::memcpy(out.scales, f16, 2); }
void PutMinimum(const CodedRow& out, const uint8_t* f16) { std::memcpy(out.offsets, f16, 2); }

// These types add what the others take away.
void PutNegatedMinimum(const CodedRow& out, const uint8_t* f16) {
  PutMinimum(out, f16);
  out.offsets[1] ^= std::byte{0x80};
}

// Byte i has weights i and i + 16. `fifth` is null, or a word with a fifth bit for each.
void PutNibbles(const CodedRow& out, int group, const uint8_t* from,
                const uint8_t* fifth = nullptr) {
  for (int half = 0; half < 2; ++half) {
    const Bytes16 low = FieldOf(from, 4 * half, 4);
    PutHalf(out, 2 * group + half, fifth == nullptr ? low : low | FifthBits(fifth + 2 * half));
  }
}

// In a K block's run of 2-bit fields, 32 bytes hold four groups.
Bytes16 TwoBitsOf(const uint8_t* from, int half) {
  return FieldOf(from + half / 8 * 32 + half % 2 * 16, half / 2 % 4 * 2, 2);
}

// In its run of single bits, 32 bytes hold all eight.
Bytes16 OneBitOf(const uint8_t* from, int half) {
  return FieldOf(from + half % 2 * 16, half / 2, 1);
}

void UnpackQ8(const uint8_t* block, CodedRow out) {
  PutScale(out, block);
  for (int half = 0; half < 2; ++half)
    PutHalf(out, half, FieldOf(block + 2 + 16 * half, 0, 8) ^ 128);
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: a scale, any minimum, any fifth bits, and the nibbles.
template <bool HasMinimum, bool HasFifth>
void UnpackSmall(const uint8_t* block, CodedRow out) {
  PutScale(out, block);
  if (HasMinimum) PutNegatedMinimum(out, block + 2);
  const uint8_t* rest = block + (HasMinimum ? 4 : 2);
  PutNibbles(out, 0, rest + (HasFifth ? 4 : 0), HasFifth ? rest : nullptr);
}

void UnpackMxfp4(const uint8_t* block, CodedRow out) {
  const uint16_t scale = Bf16OfE8M0(block[0], 1);
  std::memcpy(out.scales, &scale, sizeof(scale));
  PutNibbles(out, 0, block + 1);
}

// 16 bytes of subscales, 64 of codes, the scale and the minimum.
void UnpackQ2K(const uint8_t* block, CodedRow out) {
  std::memcpy(out.subscales, block, 16);
  for (int half = 0; half < 16; ++half) PutHalf(out, half, TwoBitsOf(block + 16, half));
  PutScale(out, block + 80);
  PutMinimum(out, block + 82);
}

// 32 bytes of third bits, 64 of the lower two, 16 subscales of 6 bits in 12, and the scale.
void UnpackQ3K(const uint8_t* block, CodedRow out) {
  const uint8_t* packed = block + 96;
  std::array<int8_t, 16> subscales;
  for (int half = 0; half < 16; ++half) {
    PutHalf(out, half, TwoBitsOf(block + 32, half) | OneBitOf(block, half) << 2);
    const int low = packed[half % 8] >> half / 8 * 4 & 15;
    const int high = packed[8 + half % 4] >> half / 4 * 2 & 3;
    subscales[half] = static_cast<int8_t>((low | high << 4) - 32);
  }
  std::memcpy(out.subscales, subscales.data(), subscales.size());
  PutScale(out, block + 108);
}

// The scale, the minimum, 12 bytes of 6-bit subscales for both, any fifth bits in 32, and nibbles,
// where 32 bytes hold two groups.
template <bool HasFifth>
void UnpackQ45K(const uint8_t* block, CodedRow out) {
  PutScale(out, block);
  PutMinimum(out, block + 2);
  const uint8_t* packed = block + 4;
  for (int i = 0; i < 4; ++i) {
    const int scale = packed[i];
    const int minimum = packed[4 + i];
    const int later = packed[8 + i];
    out.subscales[i] = (scale & 63) | (minimum & 63) << 8;
    out.subscales[4 + i] = ((later & 15) | scale >> 6 << 4) | (later >> 4 | minimum >> 6 << 4) << 8;
  }
  const uint8_t* nibbles = block + (HasFifth ? 48 : 16);
  for (int half = 0; half < 16; ++half) {
    const Bytes16 low = FieldOf(nibbles + half / 4 * 32 + half % 2 * 16, half / 2 % 2 * 4, 4);
    PutHalf(out, half, HasFifth ? low | OneBitOf(block + 16, half) << 4 : low);
  }
}

// 128 bytes of nibbles, where 64 hold four groups, 64 of the upper two bits, the subscales and the
// scale.
void UnpackQ6K(const uint8_t* block, CodedRow out) {
  for (int half = 0; half < 16; ++half) {
    const Bytes16 low = FieldOf(block + half / 8 * 64 + half % 4 * 16, half / 4 % 2 * 4, 4);
    PutHalf(out, half, low | TwoBitsOf(block + 128, half) << 4);
  }
  std::memcpy(out.subscales, block + 192, 16);
  PutScale(out, block + 208);
}

// The scale, the subscales' upper two bits in 2 bytes and their lower four in 4, and the nibbles.
void UnpackIq4Xs(const uint8_t* block, CodedRow out) {
  PutScale(out, block);
  for (int group = 0; group < 8; ++group) {
    const int low = block[4 + group / 2] >> group % 2 * 4 & 15;
    const int high = block[2 + group / 4] >> group % 4 * 2 & 3;
    out.subscales[group] = static_cast<uint8_t>((low | high << 4) - 32);
    PutNibbles(out, group, block + 8 + 16 * group);
  }
}

constexpr auto kGgufBlocks = [] {
  using enum kernels::Levels;
  using enum kernels::Subscales;
  constexpr DType kF16 = DType::kF16;
  constexpr auto kMinimum = kernels::Offsets::kMinimum;
  return std::to_array<GgufBlocks>({
      {"Q8_0", 34, kernels::codings::kQ8, UnpackQ8},
      {"Q4_0", 18, kernels::codings::kQ4, UnpackSmall<false, false>},
      {"Q4_1", 20, {kLinear, 4, 0, 32, kF16, kMinimum}, UnpackSmall<true, false>},
      {"Q5_0", 22, kernels::codings::kQ5, UnpackSmall<false, true>},
      {"Q5_1", 24, {kLinear, 5, 0, 32, kF16, kMinimum}, UnpackSmall<true, true>},
      {"Q2_K", 84, kernels::codings::kQ2K, UnpackQ2K},
      {"Q3_K", 110, kernels::codings::kQ3K, UnpackQ3K},
      {"Q4_K", 144, kernels::codings::kQ4K, UnpackQ45K<false>},
      {"Q5_K", 176, kernels::codings::kQ5K, UnpackQ45K<true>},
      {"Q6_K", 210, kernels::codings::kQ6K, UnpackQ6K},
      {"IQ4_NL", 18, {kIq4, 4, 0}, UnpackSmall<false, false>},
      {"IQ4_XS", 136, {kIq4, 4, 0, 256, kF16, {}, kOne}, UnpackIq4Xs},
      {"MXFP4", 17, {kE2M1, 4, 0, 32, DType::kBf16}, UnpackMxfp4},
  });
}();

// False if a scale is not finite.
bool UnpackRow(const GgufBlocks& type, const uint8_t* from, int64_t blocks, const CodedRow& row) {
  const int64_t size = type.coding.block;
  for (int64_t i = 0; i < blocks; ++i) {
    type.unpack(from + i * type.bytes,
                {row.codes + i * size, row.scales + 2 * i, row.offsets + 2 * i,
                 row.subscales + i * size / kernels::kQuantizedGroup});
  }
  const auto finite = [&](const std::byte* factors) {
    return AllFinite(type.coding.scale_type, std::span(factors, 2 * blocks));
  };
  return finite(row.scales) && (!type.coding.has_offsets() || finite(row.offsets));
}

}  // namespace

std::span<const GgufBlocks> SupportedGgufBlocks() { return kGgufBlocks; }

CodedMatrix ReadGgufBlocks(const TensorReader& reader, int64_t rows, int64_t columns) {
  const GgufBlocks& type = *reader.tensor.blocks;
  const int64_t blocks = columns / type.coding.block;
  const auto read = [reader, &type, blocks](int64_t first, std::span<const CodedRow> out) {
    const int64_t row_bytes = blocks * type.bytes;
    const auto stored = std::make_unique_for_overwrite<uint8_t[]>(out.size() * row_bytes);
    RETURN_IF_ERROR(reader.Read(first * row_bytes, std::ssize(out) * row_bytes, stored.get()));
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      if (UnpackRow(type, &stored[i * row_bytes], blocks, out[i])) continue;
      return Invalid(reader.Where(), " has a scale that is NaN or infinite, in row ", first + i);
    }
    return absl::OkStatus();
  };
  return {{.rows = rows, .columns = columns, .coded = {{type.coding, read}}},
          absl::AsciiStrToLower(std::string(type.name))};
}

}  // namespace sardine::model
