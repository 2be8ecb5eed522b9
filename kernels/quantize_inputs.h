// How the CPU rounds a row on its way into a product with quantized weights. A GPU does not.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "kernels/quantize.h"

namespace sardine::kernels {

// A group's inputs form eight sets of four: 2i, 2i + 1, 2i + 16 and 2i + 17. The scale makes the
// positive inputs of any set sum to at most 126, and the negative ones too, so once rounded they
// sum to at most 128. A set times unsigned bytes then fits in 16 bits, which lets a processor with
// no dot-product instruction add twice before it widens, and never saturate.
struct InputScale {
  // `reach` is the largest sum(|x|) + |sum(x)| of a set, which is twice the larger of those sums.
  explicit InputScale(float reach) {
    if (!std::isfinite(reach)) return;
    reach = std::max(reach, 0x1p-60F);
    scale = reach / 252;
    inverse = 252 / reach;
  }

  float scale = std::numeric_limits<float>::quiet_NaN();
  float inverse = 0;  // It stays 0 if the group is not finite.
};

struct QuantizedInputs {
  std::array<int8_t, kQuantizedGroup> values = {};
  float scale = 0;  // NaN, with values of 0, if the group is not finite.
};

// Of the first group of `row`, filled up with zeros.
inline QuantizedInputs QuantizeInputs(std::span<const float> row) {
  constexpr int kHalf = kQuantizedGroup / 2;
  std::array<float, kQuantizedGroup> x = {};
  std::copy_n(row.begin(), std::min(row.size(), x.size()), x.begin());
  uint32_t reach = 0;  // As bits, NaN is the largest of all.
  for (int i = 0; i < kHalf; i += 2) {
    const float sum = (x[i] + x[i + kHalf]) + (x[i + 1] + x[i + 1 + kHalf]);
    const float size = (std::abs(x[i]) + std::abs(x[i + kHalf])) +
                       (std::abs(x[i + 1]) + std::abs(x[i + 1 + kHalf]));
    reach = std::max(reach, std::bit_cast<uint32_t>(size + std::abs(sum)));
  }
  const InputScale scale(std::bit_cast<float>(reach));
  QuantizedInputs out = {.scale = scale.scale};
  if (scale.inverse == 0) return out;
  // The addition rounds to the nearest integer, and leaves it in the low bits.
  for (int i = 0; i < kQuantizedGroup; ++i) {
    out.values[i] = static_cast<int8_t>(std::bit_cast<uint32_t>(x[i] * scale.inverse + 0x1.8p23F));
  }
  return out;
}

}  // namespace sardine::kernels
