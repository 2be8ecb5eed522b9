// The quantized formats of safetensors checkpoints. See docs/quantization.md.
#pragma once

#include <string>

#include "engine/model/formats/scale_grid.h"

namespace sardine::model {

// Whether the weights of that name are there as codes under another name.
bool HasPackedWeights(const TensorTable& table, const std::string& name);

// Whether they are AWQ's or GPTQ's, whose layout is the same for a transposed module.
bool HasQweight(const TensorTable& table, const std::string& name);

// Tells the format by the tensors that the module has, and takes them all.
absl::StatusOr<CodedMatrix> ReadQuantizedModule(const StoredModule& module);

// Its two halves.
absl::StatusOr<CodedMatrix> ReadFloatCodes(const StoredModule& module, const TensorReader& weights);
absl::StatusOr<CodedMatrix> ReadIntegerCodes(const StoredModule& module,
                                             const TensorReader& weights);

}  // namespace sardine::model
