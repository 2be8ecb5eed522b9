#include "kernels/cpu/integer/integer_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/portable_math.h"
#include "kernels/quantize_inputs.h"

namespace sardine::kernels::cpu {
namespace {

// One group of one column.
struct PortableGroup {
  PortableGroup(const Coding& coding, const CodedRow& row, int group) {
    const std::array<int8_t, 16> table = TableOf(coding.levels);
    for (int i = 0; i < kQuantizedGroup; ++i) {
      const uint8_t code = row.codes[group * kQuantizedGroup + i];
      levels[i] = coding.is_table() ? table[code] : code - coding.zero;
    }
    for (int half = 0; half < 2; ++half) {
      const int block = (group * kQuantizedGroup + half * kHalfGroup) / coding.block;
      const float offset = FactorAt(coding, row.offsets, block);
      Factors& own = factors[half];
      own = FactorsOf(coding, FactorAt(coding, row.scales, block), offset, row.subscales[group],
                      half);
      if (coding.offsets == Offsets::kZeroPoint) own.minimum = offset * own.scale;
    }
  }

  std::array<int32_t, kQuantizedGroup> levels;
  std::array<Factors, 2> factors;  // By half.
};

float AddGroupPortably(float total, const Coding& coding, const PortableGroup& weights,
                       const InputGroup& inputs, const InputFactors& factors) {
  const int size = coding.by_halves() ? kHalfGroup : kQuantizedGroup;
  for (int part = 0; part * size < kQuantizedGroup; ++part) {
    int32_t exact = 0;
    for (int i = part * size; i < (part + 1) * size; ++i) {
      exact += weights.levels[i] * inputs.values[i];
    }
    const Factors& own = weights.factors[part];
    const auto scale = std::bit_cast<float>(std::bit_cast<uint32_t>(own.scale) & kScaleBits);
    const float scaled =
        PortableFma(kExactOffset + static_cast<float>(exact), scale, -kExactOffset * scale);
    total = PortableFma(scaled, factors.scale, total);
    if (!coding.has_offsets()) continue;
    total = PortableFma(own.minimum, factors.parts[part].negated_sum, total);
  }
  return total;
}

void MultiplyPortably(const IntegerTask& task) {
  const PanelShape& shape = task.shape;
  const int width = 2 * shape.lanes;
  const CodedRows unpacked(shape.coding, shape.groups * kQuantizedGroup, 1);
  for (int column = 0; column < task.panels * width; ++column) {
    UnpackColumn(shape, task.weights + column / width * shape.Bytes(), column % width, unpacked[0]);
    float* sums = task.sums + column;
    for (int row = 0; row < task.in.count; ++row) sums[row * task.pitch] = 0;
    for (int group = 0; group < shape.groups; ++group) {
      const PortableGroup weights(shape.coding, unpacked[0], group);
      for (int row = 0; row < task.in.count; ++row) {
        const int64_t at = int64_t{group} * task.in.count + row;
        float& total = sums[row * task.pitch];
        total =
            AddGroupPortably(total, shape.coding, weights, task.in.groups[at], task.in.factors[at]);
      }
    }
  }
}

double BurnPortably(int64_t rounds) {
  std::array<uint32_t, kQuantizedGroup> sums;
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = rounds + i;
  for (int64_t round = 0; round < rounds; ++round) {
    for (uint32_t& sum : sums) sum += (sum & 0xFF) * (round & 0xFF);
  }
  [[maybe_unused]] const volatile uint32_t kept = std::ranges::max(sums);
  return 2.0 * static_cast<double>(rounds) * kQuantizedGroup;
}

}  // namespace

void RoundPortably(std::span<const float> in, const Coding& coding, RoundedRows out, int row) {
  int64_t at = row;
  for (size_t first = 0; first < in.size(); first += kQuantizedGroup, at += out.count) {
    const QuantizedInputs rounded = QuantizeInputs(in.subspan(first));
    const int8_t* middle = rounded.values.data() + kHalfGroup;
    std::ranges::copy(rounded.values, out.groups[at].values);
    out.factors[at] = InputFactors::Of(
        rounded.scale, std::accumulate(middle - kHalfGroup, middle, 0),
        std::accumulate(middle, middle + kHalfGroup, 0), BiasOf(coding), coding.by_halves());
  }
}

std::vector<IntegerKernels> SupportedIntegerKernels() {
  std::vector<IntegerKernels> all = X86IntegerKernels();
  for (const IntegerKernels& kernels : NeonIntegerKernels()) all.push_back(kernels);
  all.push_back({"portable", 0, RoundPortably, MultiplyPortably, BurnPortably});
  return all;
}

}  // namespace sardine::kernels::cpu
