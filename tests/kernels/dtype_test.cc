#include "kernels/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace sardine::kernels {
namespace {

float Wide(DType dtype, uint16_t bits) {
  float value = 0;
  Widen(dtype, &bits, 1, &value);
  return value;
}

uint16_t Bits(DType dtype, float value) {
  uint16_t bits = 0;
  Narrow(&value, 1, dtype, &bits);
  return bits;
}

TEST(DType, KnownValues) {
  EXPECT_EQ(Wide(DType::kF16, 0x3C00), 1);
  EXPECT_EQ(Wide(DType::kF16, 0xFBFF), -65504);
  EXPECT_EQ(Wide(DType::kF16, 0x0001), 0x1p-24F);
  EXPECT_EQ(Wide(DType::kF16, 0x7C00), INFINITY);
  EXPECT_EQ(Wide(DType::kBf16, 0xC049), -3.140625F);
  EXPECT_EQ(Bits(DType::kF16, 65519), 0x7BFF);
  EXPECT_EQ(Bits(DType::kF16, 65520), 0x7C00);
  EXPECT_EQ(Bits(DType::kF16, -1e30F), 0xFC00);
}

TEST(DType, EveryValueRoundsToNearestWithTiesToEven) {
  for (const auto& [dtype, largest] : {std::pair(DType::kF16, 0x7BFF), {DType::kBf16, 0x7F7F}}) {
    EXPECT_TRUE(std::isnan(Wide(dtype, Bits(dtype, NAN))));
    for (int bits = 0; bits < largest; ++bits) {
      const float low = Wide(dtype, bits);
      const float middle = low + (Wide(dtype, bits + 1) - low) / 2;
      ASSERT_EQ(Bits(dtype, -low), bits | 0x8000);
      ASSERT_EQ(Bits(dtype, std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(Bits(dtype, middle), bits + bits % 2);
      ASSERT_EQ(Bits(dtype, std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
}

}  // namespace
}  // namespace sardine::kernels
