// Holds each integer kernel that the processor has to the scalar specification, bit for bit, and
// prints its name. It needs no library, so tests/e2e/test_integer_kernels.py can also build it for
// processors that are emulated.
#include <bit>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>

#include "kernels/cpu/integer/integer_kernels.h"
#include "kernels/quantize_inputs.h"

namespace sardine::kernels::cpu {
namespace {

using Row = std::vector<float>;

// Most kinds of row are those that would overflow 16 bits in a careless kernel.
Row MakeRow(int size, std::mt19937& random) {
  const auto kind = random() % 8;
  const float sign = random() % 2 == 0 ? 1 : -1;
  std::uniform_real_distribution<float> uniform(-1, 1);
  Row row(size);
  for (int i = 0; i < size; ++i) {
    const float x = uniform(random);
    const float kinds[] = {x,
                           x * x * x * x * x * 1e4F,
                           sign,  // As inputs, each is 31.5, and rounds up.
                           std::copysign(1.0F, x),
                           i % 32 < 16 ? sign : -sign,
                           i % 2 == 0 && i % 32 < 16 ? sign : 0,
                           i / 32 % 2 == 0 ? 0 : x * 1e-40F,
                           sign + x / 50};
    row[i] = kinds[kind];
  }
  if (random() % 16 == 0) row[random() % size] = random() % 2 == 0 ? NAN : sign * INFINITY;
  return row;
}

struct Column {
  std::vector<int8_t> values;
  std::vector<float> scales;
};

// Integers at the ends of their range, of either sign, are more common than in QuantizeRow's.
Column MakeColumn(const PanelShape& shape, int size, std::mt19937& random) {
  Column column = {std::vector<int8_t>(shape.groups * kQuantizedGroup), Row(shape.groups)};
  QuantizeRow(shape.quantization, MakeRow(size, random), column.values.data(),
              column.scales.data());
  if (random() % 2 == 0) return column;
  const int highest = ZeroOf(shape.quantization) - 1;
  for (int8_t& value : column.values) value = static_cast<int8_t>(std::min(-value, highest));
  return column;
}

float Expected(const Row& row, const Column& column) {
  float total = 0;
  for (size_t first = 0; first < row.size(); first += kQuantizedGroup) {
    const QuantizedInputs inputs = QuantizeInputs(std::span(row).subspan(first));
    int32_t exact = 0;
    for (int i = 0; i < kQuantizedGroup; ++i) exact += inputs.values[i] * column.values[first + i];
    const auto sum = static_cast<float>(exact);
    const float scale = inputs.scale * column.scales[first / kQuantizedGroup];
    total = std::fma(sum, scale, total);
  }
  return total;
}

bool Same(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

// Returns what is wrong, if anything.
std::string Check(const IntegerKernels& kernels, Quantization quantization, int rows,
                  std::mt19937& random) {
  const int size = 1 + static_cast<int>(random() % 200);
  const int panels = 1 + static_cast<int>(random() % 3);
  const PanelShape shape = {quantization, kernels.lanes > 0 ? kernels.lanes : 1 << rows % 5,
                            (size + kQuantizedGroup - 1) / kQuantizedGroup};
  const int width = 2 * shape.lanes;
  std::vector<std::byte> weights(panels * shape.Bytes());
  std::vector<Column> columns;
  for (int i = 0; i < panels * width; ++i) {
    const Column& column = columns.emplace_back(MakeColumn(shape, size, random));
    PackColumn(shape, column.values.data(), column.scales.data(), i % width,
               &weights[i / width * shape.Bytes()]);
  }
  std::vector<InputGroup> groups(rows * shape.groups);
  std::vector<InputFactors> factors(groups.size());
  const RoundedRows rounded = {groups.data(), factors.data(), rows};
  std::vector<Row> in;
  for (int row = 0; row < rows; ++row) {
    kernels.round(in.emplace_back(MakeRow(size, random)), quantization, rounded, row);
  }
  constexpr float kUntouched = 7;
  const int pitch = panels * width + 1;
  Row sums(rows * pitch, kUntouched);
  kernels.multiply({rounded, shape, weights.data(), panels, sums.data(), pitch});

  for (int i = 0; i < rows * pitch; ++i) {
    const float want =
        i % pitch == pitch - 1 ? kUntouched : Expected(in[i / pitch], columns[i % pitch]);
    if (Same(sums[i], want)) continue;
    return std::string(NameOf(quantization)) + " with " + std::to_string(rows) + " rows of " +
           std::to_string(size) + " gives " + std::to_string(sums[i]) + ", not " +
           std::to_string(want);
  }
  return "";
}

std::string CheckAll(const IntegerKernels& kernels) {
  std::mt19937 random(1);
  std::string error = kernels.burn(10) > 0 ? "" : "burns nothing";
  for (int round = 0; round < 64 && error.empty(); ++round) {
    const int rows = round < 4 ? kMaxIntegerRows : round / 2 - 1;
    error =
        Check(kernels, round % 2 == 0 ? Quantization::kInt8 : Quantization::kInt4, rows, random);
  }
  return error;
}

}  // namespace
}  // namespace sardine::kernels::cpu

int main() {
  int failures = 0;
  for (const sardine::kernels::cpu::IntegerKernels& kernels :
       sardine::kernels::cpu::SupportedIntegerKernels()) {
    const std::string error = sardine::kernels::cpu::CheckAll(kernels);
    std::printf("%s: %s\n", std::string(kernels.name).c_str(),
                error.empty() ? "ok" : error.c_str());
    failures += error.empty() ? 0 : 1;
  }
  return failures;
}
