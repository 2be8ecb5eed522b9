// Integer codes in a tensor. Packed ones start at a word's low bits, and may go on in the next
// word.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/model/formats/tensor_table.h"

namespace sardine::model {

// How a matrix of codes, [rows, columns], lies in a tensor.
enum class CodeLayout : uint8_t {
  kSignedBytes,     // [rows, columns]
  kAlongColumns,    // [rows, words]
  kAlongRows,       // [words, columns]
  kGptqWeights,     // [words, rows], packed along the columns.
  kGptqZeroPoints,  // [columns, words], packed along the rows.
  kAwq,             // The same, in AWQ's order.
};

struct PackedCodes {
  TensorReader reader;
  CodeLayout layout = CodeLayout::kSignedBytes;
  int bits = 8;
  int64_t rows = 0;
  int64_t columns = 0;

  // Whether a row's codes are a run of the tensor's bytes.
  bool in_rows() const { return layout <= CodeLayout::kAlongColumns; }

  std::array<int64_t, 2> Shape() const;
  // Holds the tensor to that shape, and to its type.
  absl::Status Check() const;

  // The rows from `first` on, a byte for each code. They are unsigned, so that half of their range
  // stands for 0. `whole` is all of the tensor, or may be empty if it is in rows.
  absl::StatusOr<std::vector<uint8_t>> Unpack(std::span<const std::byte> whole, int64_t first,
                                              int64_t count) const;
};

// `count` codes of `bits` each, from a run of bytes that holds no more than that.
void SpreadCodes(std::span<const std::byte> run, int bits, int64_t count, uint8_t* out);

}  // namespace sardine::model
