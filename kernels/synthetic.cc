#include "kernels/synthetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/int16.h"
#include "kernels/philox.h"
#include "kernels/pieces.h"
#include "kernels/quantize_inputs.h"
#include "kernels/random_codes.h"

namespace sardine::kernels {

std::vector<float> RandomFloats(int64_t count, uint64_t seed, float scale) {
  std::vector<float> values(count);
  std::array<uint32_t, 4> bits = {};
  for (int64_t i = 0; i < count; ++i) {
    if (i % 4 == 0) bits = Philox(seed, {static_cast<uint32_t>(i / 4), 0, 0, 0});
    values[i] = static_cast<float>(static_cast<int32_t>(bits[i % 4])) * 0x1p-31F * scale;
  }
  return values;
}

std::vector<float> Rounded(std::vector<float> values, DType dtype) {
  std::vector<float> stored(values.size());
  Narrow(values.data(), std::ssize(values), dtype, stored.data());
  Widen(dtype, stored.data(), std::ssize(values), values.data());
  return values;
}

std::vector<float> AsQuantizedWeights(std::vector<float> values, int64_t columns,
                                      Quantization quantization, DType stored) {
  if (quantization == Quantization::kNone) return values;
  const CodedRows coded(CodingOf(quantization), static_cast<int>(columns), 1);
  for (size_t first = 0; first < values.size(); first += columns) {
    const std::span<float> row = std::span(values).subspan(first, columns);
    if (quantization == Quantization::kInt16) {
      RoundWeightsToInt16(row, stored);
      continue;
    }
    QuantizeRow(quantization, row, coded[0]);
    DecodeRow(CodingOf(quantization), coded[0], {}, row);
  }
  return values;
}

std::vector<float> AsQuantizedInputs(std::span<const float> row, Quantization weights) {
  std::vector<float> values;
  if (weights <= Quantization::kInt16) values.assign(row.begin(), row.end());
  if (weights == Quantization::kInt16) RoundInputsToInt16(values);
  while (values.size() < row.size()) {
    const QuantizedInputs group = QuantizeInputs(row.subspan(values.size()));
    for (const int8_t value : group.values)
      values.push_back(static_cast<float>(value) * group.scale);
  }
  values.resize(row.size());
  return values;
}

MatrixSource Widened(MatrixSource source) {
  const int64_t columns = source.weights.columns;
  std::vector<float> values;
  for (const Piece& piece : PiecesOf(source)) {
    const TensorSource& part = piece.source.weights;
    for (int64_t i = 0; i < part.rows; ++i) {
      values.resize(values.size() + columns);
      const std::span<float> row = std::span(values).last(columns);
      SARDINE_CHECK(ReadWidened(part, i, row).ok());
      if (piece.source.quantization == Quantization::kInt16) RoundWeightsToInt16(row, part.dtype);
    }
  }
  source.weights = TensorOf(values, columns, DType::kF32);
  source.quantization = Quantization::kNone;
  return source;
}

TensorSource TensorOf(std::span<const float> values, int64_t columns, DType dtype) {
  auto stored = std::make_shared<std::vector<std::byte>>(values.size() * SizeOf(dtype));
  Narrow(values.data(), std::ssize(values), dtype, stored->data());
  const int64_t row_bytes = columns * SizeOf(dtype);
  return {dtype, std::ssize(values) / columns, columns,
          [stored, row_bytes](int64_t first, int64_t count, void* out) {
            std::memcpy(out, stored->data() + first * row_bytes, count * row_bytes);
            return absl::OkStatus();
          }};
}

MatrixSource RandomMatrix(int outputs, int inputs, DType dtype, bool biased, bool gated,
                          uint64_t seed) {
  const int64_t rows = gated ? 2 * outputs : outputs;
  const float scale = std::sqrt(3 / static_cast<float>(inputs));
  const int64_t period = std::clamp<int64_t>((1 << 21) / inputs, 1, rows);
  const TensorSource distinct = TensorOf(RandomFloats(period * inputs, seed, scale), inputs, dtype);
  const auto read = [distinct](int64_t first, int64_t count, void* out) {
    absl::Status status;
    for (int64_t i = 0; i < count; ++i) {
      void* row = static_cast<std::byte*>(out) + i * distinct.columns * SizeOf(distinct.dtype);
      status.Update(distinct.read((first + i) % distinct.rows, 1, row));
    }
    return status;
  };
  return {.weights = {dtype, rows, inputs, read},
          .bias = RandomFloats(biased ? rows : 0, ~seed),
          .gated = gated,
          .activation = gated ? Activation::kSilu : Activation::kNone};
}

TensorSource RandomCodes(const Coding& coding, int64_t rows, int inputs, uint64_t seed,
                         bool shuffled) {
  CodedSource source = {coding, [=](int64_t first, std::span<const CodedRow> out) {
                          for (const CodedRow& row : out) {
                            FillRandomly(coding, inputs, seed << 20 ^ first++, row);
                          }
                          return absl::OkStatus();
                        }};
  for (int i = 0; shuffled && i < inputs; ++i) {
    source.order.push_back(i);
    std::swap(source.order[i], source.order[Philox(seed, {static_cast<uint32_t>(i)})[0] % (i + 1)]);
  }
  return {.rows = rows, .columns = inputs, .coded = std::move(source)};
}

AdapterSource::Site RandomTerms(const MatrixSource& matrix, std::span<const TermShape> shapes,
                                uint64_t seed) {
  AdapterSource::Site site = {static_cast<int>(matrix.weights.columns),
                              static_cast<int>(matrix.weights.rows), matrix.gated};
  seed <<= 8;
  const auto random = [&](int64_t rows, int columns) {
    const float scale = std::sqrt(2 / static_cast<float>(columns));
    return Rounded(Rounded(RandomFloats(rows * columns, ++seed, scale), DType::kF16), DType::kBf16);
  };
  for (const auto& [rows, rank] : shapes) {
    site.terms.push_back(
        {rows.begin, rows.size(), rank, random(rank, site.inputs), random(rows.size(), rank)});
  }
  return site;
}

ExpertsSource RandomExperts(int count, int width, int intermediate, DType dtype, uint64_t seed) {
  ExpertsSource source;
  for (int i = 0; i < count; ++i) {
    const uint64_t own = (seed << 16) + 2 * i;
    source.gate_up.push_back(RandomMatrix(intermediate, width, dtype, false, true, own));
    source.down.push_back(RandomMatrix(width, intermediate, dtype, false, false, own + 1));
  }
  return source;
}

}  // namespace sardine::kernels
