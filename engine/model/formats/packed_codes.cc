#include "engine/model/formats/packed_codes.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::model {
namespace {

// Where each of eight neighbouring outputs is in one of AWQ's words.
constexpr std::array kAwqPlaces = {0, 4, 1, 5, 2, 6, 3, 7};

// Columns `first` to `end` of a matrix of words, each as a run. It reads whole cache lines.
std::vector<uint32_t> ColumnsOfWords(std::span<const std::byte> matrix, int64_t width,
                                     int64_t first, int64_t end) {
  const int64_t height = std::ssize(matrix) / 4 / width;
  std::vector<uint32_t> runs((end - first) * height);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = first; column < end; ++column) {
      std::memcpy(&runs[(column - first) * height + row], &matrix[4 * (row * width + column)], 4);
    }
  }
  return runs;
}

// The field at `shift` of each of `words`, which goes on in the same word of `next` if need be.
void TakeFields(const uint32_t* words, const uint32_t* next, int shift, int bits, int64_t count,
                uint8_t* out) {
  const uint32_t mask = (1 << bits) - 1;
  for (int64_t i = 0; i < count; ++i) out[i] = words[i] >> shift & mask;
  for (int64_t i = 0; shift + bits > 32 && i < count; ++i) out[i] |= next[i] << (32 - shift) & mask;
}

}  // namespace

void SpreadCodes(std::span<const std::byte> run, int bits, int64_t count, uint8_t* out) {
  if (bits == 8) return static_cast<void>(std::memcpy(out, run.data(), count));
  int64_t i = 0;
  for (; bits == 4 && i + 8 <= count; i += 8) {
    uint32_t packed = 0;
    std::memcpy(&packed, &run[i / 2], sizeof(packed));
    uint64_t wide = (packed | uint64_t{packed} << 16) & 0x0000FFFF0000FFFF;
    wide = (wide | wide << 8) & 0x00FF00FF00FF00FF;
    wide = (wide | wide << 4) & 0x0F0F0F0F0F0F0F0F;
    std::memcpy(out + i, &wide, sizeof(wide));
  }
  for (; i < count; ++i) {
    const int64_t bit = i * bits;
    const auto low = static_cast<uint32_t>(run[bit / 8]);
    const auto high = static_cast<uint32_t>(run[(bit + bits - 1) / 8]);
    out[i] = (low | high << 8) >> bit % 8 & ((1 << bits) - 1);
  }
}

std::array<int64_t, 2> PackedCodes::Shape() const {
  const auto words = [this](int64_t codes) { return CeilDiv(codes * bits, 32); };
  if (layout == CodeLayout::kSignedBytes) return {rows, columns};
  if (layout == CodeLayout::kAlongColumns) return {rows, words(columns)};
  if (layout == CodeLayout::kAlongRows) return {words(rows), columns};
  if (layout == CodeLayout::kGptqWeights) return {words(columns), rows};
  return {columns, words(rows)};
}

absl::Status PackedCodes::Check() const {
  RETURN_IF_ERROR(reader.ExpectType(layout == CodeLayout::kSignedBytes ? "I8" : "I32"));
  return reader.ExpectShape({Shape()[0], Shape()[1]});
}

absl::StatusOr<std::vector<uint8_t>> PackedCodes::Unpack(std::span<const std::byte> whole,
                                                         int64_t first, int64_t count) const {
  std::vector<uint8_t> codes(count * columns);
  const int64_t width = Shape()[1];
  if (in_rows() || layout == CodeLayout::kGptqWeights) {
    const int64_t row_bytes = reader.bytes / rows;
    std::vector<uint32_t> runs = in_rows() ? std::vector<uint32_t>(CeilDiv(count * row_bytes, 4))
                                           : ColumnsOfWords(whole, width, first, first + count);
    if (in_rows()) RETURN_IF_ERROR(reader.Read(first * row_bytes, count * row_bytes, runs.data()));
    if (layout == CodeLayout::kSignedBytes) {
      for (uint32_t& word : runs) word ^= 0x80808080;
    }
    for (int64_t i = 0; i < count; ++i) {
      SpreadCodes(std::as_bytes(std::span(runs)).subspan(i * row_bytes, row_bytes), bits, columns,
                  &codes[i * columns]);
    }
    return codes;
  }
  // A row's codes are one field of a run of words.
  const int64_t begin = first * bits / 32;
  const int64_t end = CeilDiv((first + count) * bits, 32);
  std::vector<uint32_t> runs((end - begin) * columns);
  if (layout == CodeLayout::kAlongRows) {
    std::memcpy(runs.data(), &whole[4 * begin * columns], BytesIn(runs));
  } else {
    runs = ColumnsOfWords(whole, width, begin, end);
  }
  for (int64_t row = first; row < first + count; ++row) {
    const int64_t bit =
        (layout == CodeLayout::kAwq ? row / 8 * 8 + kAwqPlaces[row % 8] : row) * bits;
    const uint32_t* run = &runs[(bit / 32 - begin) * columns];
    TakeFields(run, run + columns, static_cast<int>(bit % 32), bits, columns,
               &codes[(row - first) * columns]);
  }
  return codes;
}

}  // namespace sardine::model
