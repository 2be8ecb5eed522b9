#include "tests/arithmetic/made_up.h"

#include <cmath>

#include "base/status.h"
#include "kernels/dtype.h"

namespace sardine::golden {

Numbers::Numbers(std::string_view name) {
  for (const unsigned char c : name) state_ = Next() + c;
}

// SplitMix64 (Steele, Lea and Flood, 2014).
uint64_t Numbers::Next() {
  uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

std::vector<int32_t> Numbers::Tokens(int count, int32_t vocabulary) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = Below(vocabulary);
  return tokens;
}

std::vector<float> Numbers::Floats(int64_t count, float scale) {
  std::vector<float> values(count);
  for (float& value : values) {
    const uint64_t bits = Next();
    int32_t sum = 0;
    for (int i = 0; i < 3; ++i) sum += static_cast<int32_t>(bits >> 19 * i & 0x7FFFF) - 0x40000;
    value = static_cast<float>(bits >> 58 == 0 ? 4 * sum : sum) * 0x1p-18F * scale;
  }
  return values;
}

absl::StatusOr<kernels::TensorSource> MadeUpTensors::Stack(std::span<const Part> parts,
                                                           int64_t columns) {
  std::vector<float> values;
  for (const Part& part : parts) {
    const float scale = gain_ / std::sqrt(static_cast<float>(columns));
    std::string name = part.count > 0 ? Cat(part.name, part.index) : part.name;
    if (part.selection.first > 0) name += Cat(part.selection.first);
    const std::vector<float> own = Numbers(seed_ + name).Floats(part.rows * columns, scale);
    values.insert(values.end(), own.begin(), own.end());
  }
  const int64_t rows = std::ssize(values) / columns;
  return kernels::TensorSource{dtype_, rows, columns,
                               [values = std::move(values), columns, dtype = dtype_](
                                   int64_t first, int64_t count, void* out) {
                                 kernels::Narrow(&values[first * columns], count * columns, dtype,
                                                 out);
                                 return absl::OkStatus();
                               }};
}

absl::StatusOr<kernels::TensorSource> MadeUpTensors::Transposed(const Part& part, int64_t columns) {
  return Stack({&part, 1}, columns);
}

absl::StatusOr<std::vector<float>> MadeUpTensors::Vector(const std::string& name, int64_t size) {
  std::vector<float> values = Numbers(seed_ + name).Floats(size, 0.25F);
  if (name.ends_with(".bias")) return values;
  if (name.ends_with("A_log")) {
    for (float& value : values) value -= 3;  // So that old tokens still count.
    return values;
  }
  for (float& value : values) value += 1;
  // A wide norm makes outliers, two of them in one block.
  for (int64_t i = 130; size > 300 && i < size; i += 81) values[i] *= 60;
  return values;
}

}  // namespace sardine::golden
