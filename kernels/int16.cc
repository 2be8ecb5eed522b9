#include "kernels/int16.h"

#include <utility>
#include <vector>

#include "base/integers.h"

namespace sardine::kernels {
namespace {

BlockSize SizeOfBlock(std::span<const float> block, float factor) {
  std::array<float, 16> squares = {};
  float largest = 0;
  for (size_t i = 0; i < block.size(); ++i) {
    const float x = block[i] * factor;
    largest = std::max(largest, std::abs(x));
    squares[i % squares.size()] = std::fma(x, x, squares[i % squares.size()]);
  }
  for (size_t half = squares.size() / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) squares[i] += squares[i + half];
  }
  return {largest, squares[0]};
}

float ScaleOfBlock(std::span<const float> block) {
  const auto measure = [&](float factor) { return SizeOfBlock(block, factor); };
  return Int16ScaleOf(measure, kLargestInt16, kLongestInt16Block);
}

template <typename T>
std::span<T> BlockOf(std::span<T> row, size_t block) {
  row = row.subspan(block * kInt16Block);
  return row.first(std::min<size_t>(kInt16Block, row.size()));
}

std::vector<float> ScalesOf(std::span<const float> row) {
  std::vector<float> scales(CeilDiv(std::ssize(row), kInt16Block));
  for (size_t block = 0; block < scales.size(); ++block) {
    scales[block] = ScaleOfBlock(BlockOf(row, block));
  }
  return scales;
}

void RoundBlocks(std::span<float> row, std::span<const float> scales) {
  for (size_t i = 0; i < row.size(); ++i) {
    const float scale = scales[i / kInt16Block];
    row[i] = static_cast<float>(std::rint(row[i] * double{Int16Inverse(scale)})) * scale;
  }
}

// The first block with the largest scale, if that stands out, or else -1. A float's bits serve as
// its logarithm. Blocks of zeros do not count.
int BlockWithOutlier(const float* scales, int64_t stride, int blocks) {
  int top = 0;
  int64_t largest = 0;
  int64_t least = INT32_MAX;
  int64_t sum = 0;
  int others = -1;
  for (int block = 0; block < blocks; ++block) {
    const int64_t bits = std::bit_cast<uint32_t>(scales[block * stride]);
    top = bits > largest ? block : top;
    largest = std::max(largest, bits);
    least = bits > 0 ? std::min(least, bits) : least;
    sum += bits;
    others += bits > 0 ? 1 : 0;
  }
  const bool stands_out = (largest - (Outliers::kAboveMean << 23)) * others > sum - largest ||
                          largest - (Outliers::kAboveLeast << 23) > least;
  return others > 0 && stands_out && !std::isnan(scales[top * stride]) ? top : -1;
}

}  // namespace

Outliers TakeOutliers(std::span<const float> row, float* scales, int64_t stride,
                      float (*scale_of)(std::span<const float> block)) {
  const auto blocks = static_cast<int>(CeilDiv(std::ssize(row), kInt16Block));
  Outliers outliers;
  for (; outliers.count < Outliers::kMost; ++outliers.count) {
    const int block = BlockWithOutlier(scales, stride, blocks);
    if (block < 0) break;
    std::array<float, kInt16Block> room;
    const std::span rest(room.begin(), std::ranges::copy(BlockOf(row, block), room.begin()).out);
    for (const int32_t input : std::span(outliers.inputs).first(outliers.count)) {
      if (input / kInt16Block == block) rest[input % kInt16Block] = 0;
    }
    int at = 0;
    float largest = 0;
    for (int i = 0; i < std::ssize(rest); ++i) {
      if (std::abs(rest[i]) <= largest) continue;
      at = i;
      largest = std::abs(rest[i]);
    }
    outliers.inputs[outliers.count] = block * kInt16Block + at;
    outliers.values[outliers.count] = std::exchange(rest[at], 0);
    scales[block * stride] = scale_of(rest);
  }
  return outliers;
}

void RoundInputsToInt16(std::span<float> row) {
  std::vector<float> scales = ScalesOf(row);
  const Outliers outliers = TakeOutliers(row, scales.data(), 1, ScaleOfBlock);
  RoundBlocks(row, scales);
  for (int i = 0; i < outliers.count; ++i) row[outliers.inputs[i]] = outliers.values[i];
}

void RoundWeightsToInt16(std::span<float> row, DType stored) {
  std::vector<float> scales = ScalesOf(row);
  for (float& scale : scales) scale = Int16WeightScale(scale, stored);
  RoundBlocks(row, scales);
}

}  // namespace sardine::kernels
