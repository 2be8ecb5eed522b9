#include "kernels/cpu/integer/integer_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/portable_math.h"
#include "kernels/quantize_inputs.h"

namespace sardine::kernels::cpu {
namespace {

void MultiplyPortably(const IntegerTask& task) {
  const PanelShape& shape = task.shape;
  const int width = 2 * shape.lanes;
  for (int column = 0; column < task.panels * width; ++column) {
    const std::byte* panel = task.weights + column / width * shape.Bytes();
    float* sums = task.sums + column;
    for (int row = 0; row < task.in.count; ++row) sums[row * task.pitch] = 0;
    for (int group = 0; group < shape.groups; ++group) {
      std::array<int8_t, kQuantizedGroup> weights;
      const float scale = UnpackGroup(shape, panel, column % width, group, weights.data());
      for (int row = 0; row < task.in.count; ++row) {
        const int64_t at = int64_t{group} * task.in.count + row;
        int32_t sum = 0;
        for (int i = 0; i < kQuantizedGroup; ++i) sum += weights[i] * task.in.groups[at].values[i];
        float& total = sums[row * task.pitch];
        total = PortableFma(static_cast<float>(sum), task.in.factors[at].scale * scale, total);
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

void RoundPortably(std::span<const float> in, Quantization quantization, RoundedRows out, int row) {
  int64_t at = row;
  for (size_t first = 0; first < in.size(); first += kQuantizedGroup, at += out.count) {
    const QuantizedInputs rounded = QuantizeInputs(in.subspan(first));
    int32_t sum = 0;
    for (const int8_t value : rounded.values) sum += value;
    std::memcpy(out.groups[at].values, rounded.values.data(), kQuantizedGroup);
    std::memcpy(out.groups[at].values + kQuantizedGroup, rounded.values.data(), kQuantizedGroup);
    out.factors[at] = {rounded.scale, -ZeroOf(quantization) * sum};
  }
}

std::vector<IntegerKernels> SupportedIntegerKernels() {
  std::vector<IntegerKernels> all = X86IntegerKernels();
  for (const IntegerKernels& kernels : NeonIntegerKernels()) all.push_back(kernels);
  all.push_back({"portable", 0, RoundPortably, MultiplyPortably, BurnPortably});
  return all;
}

}  // namespace sardine::kernels::cpu
