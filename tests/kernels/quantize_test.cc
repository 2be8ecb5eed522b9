// The rules that round weights and inputs.
#include "kernels/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/quantize_inputs.h"
#include "kernels/synthetic.h"

namespace sardine::kernels {
namespace {

// A bell curve with long tails, at any scale.
std::vector<float> RandomGroup(std::mt19937& random) {
  std::student_t_distribution<float> draw(1 + random() % 20);
  const float scale = std::exp2(static_cast<float>(random() % 60) - 30);
  std::vector<float> group(kQuantizedGroup);
  for (float& x : group) x = draw(random) * scale;
  return group;
}

float ExtremeOf(const std::vector<float>& group) {
  return *std::ranges::max_element(group, {}, [](float x) { return std::abs(x); });
}

struct RoundedGroup {
  std::vector<int> values;
  float scale = 0;
};

RoundedGroup RoundGroup(Quantization quantization, const std::vector<float>& row) {
  const Coding coding = CodingOf(quantization);
  const CodedRows coded(coding, kQuantizedGroup, 1);
  QuantizeRow(quantization, row, coded[0]);
  RoundedGroup group = {.scale = FactorAt(coding, coded[0].scales, 0)};
  for (int i = 0; i < kQuantizedGroup; ++i) group.values.push_back(coded[0].codes[i] - coding.zero);
  return group;
}

TEST(QuantizeRow, Int8IsWithinHalfAStep) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::vector<float> row = RandomGroup(random);
    row.resize(1 + round % kQuantizedGroup);
    const auto [values, scale] = RoundGroup(Quantization::kInt8, row);
    ASSERT_NEAR(ExtremeOf(row) / scale, -127, 0.5);
    row.resize(kQuantizedGroup);
    for (int i = 0; i < kQuantizedGroup; ++i) ASSERT_NEAR(values[i], row[i] / scale, 0.5001);
    ASSERT_GE(std::ranges::min(values), -127);
  }
}

// The plain rule puts the extreme weight at -8.
TEST(QuantizeRow, Int4LeavesLessErrorThanThePlainRule) {
  std::mt19937 random(2);
  double searched = 0;
  double plain = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::vector<float> row = RandomGroup(random);
    const auto [values, scale] = RoundGroup(Quantization::kInt4, row);
    const double step = ExtremeOf(row) / -8;
    for (int i = 0; i < kQuantizedGroup; ++i) {
      ASSERT_TRUE(values[i] >= -8 && values[i] <= 7);
      searched += std::pow((values[i] * scale - row[i]) / step, 2);
      plain += std::pow(std::min(std::rint(row[i] / step), 7.0) - row[i] / step, 2);
    }
  }
  EXPECT_LT(searched, 0.93 * plain);
}

TEST(QuantizeRow, TakesZerosAndTheEndsOfTheRangeOfF32) {
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    for (const float x : {0.0F, 1e-44F, 1e-38F, 1e-29F, -3e38F}) {
      const float held = AsQuantizedWeights({x, x / 2}, 2, quantization)[0];
      EXPECT_NEAR(held, x, std::abs(x) / 100 + 1e-30F);
    }
    EXPECT_TRUE(std::isnan(AsQuantizedWeights({1, INFINITY}, 2, quantization)[0]));
    EXPECT_TRUE(std::isnan(AsQuantizedWeights({1, NAN}, 2, quantization)[0]));
  }
}

TEST(QuantizeInputs, IsWithinHalfAStepAndEachSetFitsIn16Bits) {
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    std::vector<float> row = RandomGroup(random);
    if (round % 4 == 0) std::ranges::fill(row, row[0]);
    const auto [values, scale] = QuantizeInputs(row);
    int fullest = 0;
    for (int set = 0; set < 8; ++set) {
      int positive = 0;
      int negative = 0;
      for (const int i : {2 * set, 2 * set + 1, 2 * set + 16, 2 * set + 17}) {
        ASSERT_NEAR(values[i], row[i] / scale, 0.5001);
        (values[i] > 0 ? positive : negative) += std::abs(values[i]);
      }
      fullest = std::max({fullest, positive, negative});
    }
    ASSERT_LE(fullest * 255, INT16_MAX);
    ASSERT_GE(fullest, 124);
  }
}

}  // namespace
}  // namespace sardine::kernels
