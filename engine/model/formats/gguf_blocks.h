// GGUF's quantized types. A row is a run of blocks, each with its own scales.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/model/formats/coded_matrix.h"
#include "engine/model/formats/tensor_table.h"

namespace sardine::model {

struct GgufBlocks {
  std::string_view name;
  int bytes;               // Of one block, which has coding.block weights.
  kernels::Coding coding;  // It holds the same codes and scales.
  // `out` starts at the block.
  void (*unpack)(const uint8_t* block, kernels::CodedRow out);
};

std::span<const GgufBlocks> SupportedGgufBlocks();

// Of a tensor in such a type, whose shape has been checked.
CodedMatrix ReadGgufBlocks(const TensorReader& reader, int64_t rows, int64_t columns);

}  // namespace sardine::model
