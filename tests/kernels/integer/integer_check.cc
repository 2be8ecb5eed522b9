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
#include "kernels/random_codes.h"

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

// Half of the columns have every code at one end of the range or the other.
void MakeColumn(const Coding& coding, int size, std::mt19937& random, const CodedRow& column) {
  FillRandomly(coding, size, random(), column);
  const auto kind = random() % 6;
  for (int i = 0; kind < 3 && i < size; ++i) {
    const bool high = kind == 2 ? random() % 2 == 0 : kind == 1;
    column.codes[i] = high ? (1 << coding.bits) - 1 : 0;
  }
}

float Expected(const Row& row, const Coding& coding, const CodedRow& column) {
  const int parts = coding.by_halves() ? 2 : 1;
  float total = 0;
  for (int first = 0; first < std::ssize(row); first += kQuantizedGroup) {
    const QuantizedInputs inputs = QuantizeInputs(std::span(row).subspan(first));
    int32_t exact[2] = {};
    int32_t sums[2] = {};
    for (int i = 0; i < kQuantizedGroup; ++i) {
      const int code = column.codes[first + i];
      const int level = coding.is_table() ? TableOf(coding.levels)[code] : code - coding.zero;
      exact[i / kHalfGroup % parts] += inputs.values[i] * level;
      sums[i / kHalfGroup % parts] += inputs.values[i];
    }
    Factors own[2];
    for (int part = 0; part < parts; ++part) {
      const int block = (first + part * kHalfGroup) / coding.block;
      const float offset = FactorAt(coding, column.offsets, block);
      own[part] = FactorsOf(coding, FactorAt(coding, column.scales, block), offset,
                            column.subscales[first / kQuantizedGroup], part);
      if (coding.offsets == Offsets::kZeroPoint) own[part].minimum = offset * own[part].scale;
    }
    for (int part = 0; part < parts; ++part) {
      const auto scale = std::bit_cast<float>(std::bit_cast<uint32_t>(own[part].scale) & ~3U);
      total = std::fma(static_cast<float>(exact[part]) * scale, inputs.scale, total);
      if (!coding.has_offsets()) continue;
      total = std::fma(own[part].minimum, static_cast<float>(-sums[part]) * inputs.scale, total);
    }
  }
  return total;
}

bool Same(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

// Returns what is wrong, if anything.
std::string Check(const IntegerKernels& kernels, const NamedCoding& named, int rows, int streams,
                  std::mt19937& random) {
  const Coding& coding = named.coding;
  const int size = 1 + static_cast<int>(random() % (rows < 4 ? 600 : 130));
  const int panels = 1 + static_cast<int>(random() % (rows < 3 ? 11 : 3));
  const PanelShape shape = {coding, kernels.lanes > 0 ? kernels.lanes : 1 << rows % 5,
                            (size + kQuantizedGroup - 1) / kQuantizedGroup};
  const int width = 2 * shape.lanes;
  std::vector<std::byte> weights(panels * shape.Bytes());
  const CodedRows columns(coding, size, panels * width);
  for (int i = 0; i < panels * width; ++i) {
    MakeColumn(coding, size, random, columns[i]);
    PackColumn(shape, columns[i], i % width, &weights[i / width * shape.Bytes()]);
  }
  std::vector<InputGroup> groups(rows * shape.groups);
  std::vector<InputFactors> factors(groups.size());
  const RoundedRows rounded = {groups.data(), factors.data(), rows};
  std::vector<Row> in;
  for (int row = 0; row < rows; ++row) {
    kernels.round(in.emplace_back(MakeRow(size, random)), coding, rounded, row);
  }
  constexpr float kUntouched = 7;
  const int pitch = panels * width + 1;
  Row sums(rows * pitch, kUntouched);
  kernels.multiply({rounded, shape, weights.data(), panels, sums.data(), pitch, streams});

  for (int i = 0; i < rows * pitch; ++i) {
    const float want =
        i % pitch == pitch - 1 ? kUntouched : Expected(in[i / pitch], coding, columns[i % pitch]);
    if (Same(sums[i], want)) continue;
    return std::string(named.name) + " with " + std::to_string(rows) + " rows of " +
           std::to_string(size) + " gives " + std::to_string(sums[i]) + ", not " +
           std::to_string(want);
  }
  return "";
}

std::string CheckAll(const IntegerKernels& kernels) {
  std::mt19937 random(1);
  std::string error = kernels.burn(10) > 0 ? "" : "burns nothing";
  for (const NamedCoding& named : SampleCodings()) {
    if (named.coding.levels == Levels::kE4M3) continue;
    for (const int rows : {1, 2, 3, 4, 6, 13, 39, kMaxIntegerRows}) {
      for (const int streams : {1, kMostStreams}) {
        if (error.empty()) error = Check(kernels, named, rows, streams, random);
      }
    }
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
