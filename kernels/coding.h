// How quantized weights are described, whichever file or rounding they come from. Every backend
// holds these codes and scales as they are, in a layout of its own.
//
// A weight is level * scale * subscale, less any offset. Its code gives the level, its block of
// inputs the scale, and its group of 32 inputs, or a half of that, the subscale.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/integers.h"
#include "sardine/types.h"

namespace sardine::kernels {

inline constexpr int kQuantizedGroup = 32;
inline constexpr int kHalfGroup = kQuantizedGroup / 2;
// A block that no row is longer than.
inline constexpr int kWholeRow = 1 << 20;
// The neighbouring inputs of one row that share a scale in FP8 arithmetic.
inline constexpr int kFp8Group = 128;

enum class Levels : uint8_t {
  kLinear,  // code - zero
  kIq4,     // GGUF's uneven steps.
  kE2M1,    // Twice the 4-bit float, which is an integer.
  kE4M3,    // The 8-bit float, but never NaN. It takes no offsets, subscales or order.
};

enum class Offsets : uint8_t {
  kNone,
  kZeroPoint,  // An integer that is taken from the level.
  kMinimum,    // It is taken from the weight. Where there are subscales, it has its own.
};

// What a group's 16 bits of subscales hold, from the low end.
enum class Subscales : uint8_t {
  kNone,
  kOne,              // A signed byte, and an unsigned one for the minimum.
  kTwo,              // A signed byte for each half.
  kTwoWithMinimums,  // For each half, 4 bits and then 4 for the minimum.
  kTwoE4M3,          // An 8-bit float for each half, never NaN.
};

struct Coding {
  Levels levels = Levels::kLinear;
  int bits = 8;    // Of a code: 2 to 6, or 8.
  int zero = 128;  // For linear levels. With 8 bits it is always 128.
  // The inputs that share a scale: 16, or a multiple of 32. A row's last block may be short.
  int block = kQuantizedGroup;
  DType scale_type = DType::kF16;  // Of the offsets too: f32, f16 or bf16.
  Offsets offsets = Offsets::kNone;
  Subscales subscales = Subscales::kNone;
  bool divides = false;  // Whether subscales are divided by the scale.
  // Whether the checkpoint rounds the inputs of these E4M3 weights to E4M3 too. Only a GPU with
  // FP8 arithmetic does so.
  bool fp8_inputs = false;

  // Whether that arithmetic can take them, which needs one scale for each kFp8Group of weights.
  constexpr bool takes_fp8_products() const { return fp8_inputs && block % kFp8Group == 0; }
  constexpr bool has_offsets() const { return offsets != Offsets::kNone; }
  constexpr bool has_subscales() const { return subscales != Subscales::kNone; }
  constexpr bool is_table() const { return levels == Levels::kIq4 || levels == Levels::kE2M1; }
  // Whether the halves of a group may differ in scale.
  constexpr bool by_halves() const { return block == kHalfGroup || subscales > Subscales::kOne; }

  // A span is the whole groups of one block, or the one group of two blocks.
  constexpr int SpanGroups() const { return CeilDiv(block, kQuantizedGroup); }
  constexpr int SpanBlocks() const { return block == kHalfGroup ? 2 : 1; }
  constexpr int Spans(int groups) const { return CeilDiv(groups, SpanGroups()); }

  // For one row: of a block's scale and offset, of all a span's, and of a group's codes and
  // subscales.
  constexpr int BlockBytes() const { return SizeOf(scale_type) * (has_offsets() ? 2 : 1); }
  constexpr int SpanBytes() const { return SpanBlocks() * BlockBytes(); }
  constexpr int CodeBytes() const { return kQuantizedGroup / 8 * bits; }
  constexpr int GroupBytes() const { return CodeBytes() + (has_subscales() ? 2 : 0); }

  // As every backend holds it.
  constexpr int64_t RowBytes(int inputs) const {
    const int groups = CeilDiv(inputs, kQuantizedGroup);
    return int64_t{groups} * GroupBytes() + int64_t{Spans(groups)} * SpanBytes();
  }

  bool operator==(const Coding&) const = default;
};

// The codings that most published weights have. The first eight are GGUF's.
namespace codings {
inline constexpr Coding kQ8 = {};
inline constexpr Coding kQ4 = {.bits = 4, .zero = 8};
inline constexpr Coding kQ5 = {.bits = 5, .zero = 16};
inline constexpr Coding kQ2K = {
    Levels::kLinear, 2, 0, 256, DType::kF16, Offsets::kMinimum, Subscales::kTwoWithMinimums};
inline constexpr Coding kQ3K = {.bits = 3, .zero = 4, .block = 256, .subscales = Subscales::kTwo};
inline constexpr Coding kQ4K = {Levels::kLinear, 4, 0, 256, DType::kF16, Offsets::kMinimum,
                                Subscales::kOne};
inline constexpr Coding kQ5K = {Levels::kLinear, 5, 0, 256, DType::kF16, Offsets::kMinimum,
                                Subscales::kOne};
inline constexpr Coding kQ6K = {.bits = 6, .zero = 32, .block = 256, .subscales = Subscales::kTwo};
inline constexpr Coding kAwq = {.bits = 4, .zero = 8, .block = 128, .offsets = Offsets::kZeroPoint};
}  // namespace codings

// Codes are held in planes of 8, 4, 2 or 1 of their bits: one for each bit that is set in `bits`.
// The widest plane has their lowest bits. This is how many are below the plane of `width`.
constexpr int BitsBelowPlane(int bits, int width) { return bits & -(2 * width); }

// The level of each 4-bit code.
constexpr std::array<int8_t, 16> TableOf(Levels levels) {
  if (levels == Levels::kE2M1) return {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
}

// Of the bits of an 8-bit float that is not NaN.
constexpr float FromE4M3(uint32_t bits) {
  const uint32_t exponent = bits >> 3 & 15;
  const uint32_t steps = exponent == 0 ? bits & 7 : (8 + (bits & 7)) << (exponent - 1);
  return static_cast<float>(steps) * ((bits & 0x80) != 0 ? -0x1p-9F : 0x1p-9F);
}

inline constexpr float kLargestE4M3 = 448;
// A group of inputs is scaled as if it had one of at least this size.
inline constexpr float kLeastFp8Peak = 0x1p-100F;

// What one row of inputs stands for in FP8 arithmetic. Each kFp8Group is scaled so that its largest
// magnitude is kLargestE4M3, and rounded to the nearest E4M3.
std::vector<float> AsFp8Inputs(std::span<const float> row);

// A weight is level * scale - minimum. A zero point is left to the caller.
struct Factors {
  float scale = 0;
  float minimum = 0;
};

// Of one half of a group, from its block's scale and offset and its own subscales.
constexpr Factors FactorsOf(const Coding& coding, float scale, float offset, uint32_t subscales,
                            int half) {
  const uint32_t byte = subscales >> 8 * half & 0xFF;
  Factors own = {1, 1};
  if (coding.subscales == Subscales::kOne) {
    own = {static_cast<float>(static_cast<int8_t>(subscales)),
           static_cast<float>(subscales >> 8 & 0xFF)};
  } else if (coding.subscales == Subscales::kTwo) {
    own.scale = static_cast<int8_t>(byte);
  } else if (coding.subscales == Subscales::kTwoWithMinimums) {
    own = {static_cast<float>(byte & 15), static_cast<float>(byte >> 4)};
  } else if (coding.subscales == Subscales::kTwoE4M3) {
    own.scale = FromE4M3(byte);
  }
  return {coding.divides ? own.scale / scale : own.scale * scale,
          coding.offsets == Offsets::kMinimum ? own.minimum * offset : 0};
}

// A view of one row on its way to a backend. Each array covers whole groups, and whatever a reader
// leaves alone is zero.
struct CodedRow {
  uint8_t* codes = nullptr;       // By input.
  std::byte* scales = nullptr;    // By block, in the scale type.
  std::byte* offsets = nullptr;   // Likewise.
  uint16_t* subscales = nullptr;  // By group.
};

// Room for `count` such rows.
class CodedRows {
 public:
  CodedRows(const Coding& coding, int inputs, int count);
  CodedRows(const CodedRows&) = delete;
  CodedRows(CodedRows&&) = default;

  const CodedRow& operator[](int row) const { return rows_[row]; }
  std::span<const CodedRow> First(int count) const { return std::span(rows_).first(count); }

 private:
  std::vector<uint8_t> codes_;
  std::vector<float> factors_;  // Scales and offsets, as aligned as any of their types needs.
  std::vector<uint16_t> subscales_;
  std::vector<CodedRow> rows_;
};

// A block's scale or offset, from the row's array of them.
float FactorAt(const Coding& coding, const std::byte* factors, int block);

// The weights that a row stands for. Weight i goes to out[order[i]], or without an order to out[i].
void DecodeRow(const Coding& coding, const CodedRow& row, std::span<const int32_t> order,
               std::span<float> out);

}  // namespace sardine::kernels
