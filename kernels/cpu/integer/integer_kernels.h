// Products of quantized weights and rounded inputs. This folder needs only the standard library, so
// that a test can build it for another processor.
//
// A group's 32 products, or each half's 16, are summed exactly, as integers. An output is then one
// chain of fused multiply-adds over the groups in order, which AddGroupPortably spells out.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/cpu/integer/lookahead.h"
#include "kernels/cpu/integer/panel.h"
#include "kernels/cpu/integer/unrolled.h"

namespace sardine::kernels::cpu {

inline constexpr int kMaxIntegerRows = 96;

// A sum of products plus this is the bits of a float that is kExactOffset more than the sum. One
// fused multiply-add then both converts and scales it. That takes kExactOffset * scale to be exact,
// so a scale keeps only the bits of kScaleBits. Only those that were stored in f32 lose any.
inline constexpr float kExactOffset = 0x1.8p23F;
inline constexpr int32_t kExactOffsetBits = std::bit_cast<int32_t>(kExactOffset);
inline constexpr uint32_t kScaleBits = ~uint32_t{3};

// A group of one row's inputs.
struct alignas(kQuantizedGroup) InputGroup {
  int8_t values[kQuantizedGroup];
};

struct InputFactors {
  // Of the whole group, or of a half.
  struct Part {
    int32_t start;      // Of a sum of products: kExactOffsetBits, less the weights' bias.
    float negated_sum;  // Of the inputs, as they were rounded.
  };

  // From the sums of the halves' integers.
  static SARDINE_INLINE InputFactors Of(float scale, int32_t first, int32_t second, int bias,
                                        bool by_halves) {
    if (!by_halves) first += second;
    return {scale,
            {{kExactOffsetBits - bias * first, static_cast<float>(-first) * scale},
             {kExactOffsetBits - bias * second, static_cast<float>(-second) * scale}}};
  }

  float scale;
  Part parts[2];
};

// Up to kMaxIntegerRows rows, as QuantizeInputs has them. Both arrays are [group][row].
struct RoundedRows {
  InputGroup* groups = nullptr;
  InputFactors* factors = nullptr;
  int count = 0;

  // So many places further on.
  SARDINE_INLINE RoundedRows From(int64_t at) const { return {groups + at, factors + at, count}; }
};

struct IntegerTask {
  RoundedRows in;
  PanelShape shape;
  const std::byte* weights = nullptr;  // The first of `panels`.
  int panels = 0;
  float* sums = nullptr;  // The results: [row][panel][2 * lanes].
  int64_t pitch = 0;      // From one row of them to the next.
  int streams = 1;        // How many panels to read side by side, up to kMostStreams.
};

struct IntegerKernels {
  std::string_view name;  // Starts with that of the KernelSet whose panels it reads.
  int lanes;              // 0 for any.

  // Fills in row `row` of `out`, for weights in that coding.
  void (*round)(std::span<const float> in, const Coding& coding, RoundedRows out, int row);
  void (*multiply)(const IntegerTask& task);
  // For benchmarks: runs `rounds` of independent dot products of bytes into 32-bit sums, and
  // returns the operations done.
  double (*burn)(int64_t rounds);
};

// Those that this processor can run, the fastest first. The last is portable.
std::vector<IntegerKernels> SupportedIntegerKernels();

// The parts of SupportedIntegerKernels. Each list is empty on other processors.
std::vector<IntegerKernels> X86IntegerKernels();
std::vector<IntegerKernels> NeonIntegerKernels();
void RoundPortably(std::span<const float> in, const Coding& coding, RoundedRows out, int row);

}  // namespace sardine::kernels::cpu
