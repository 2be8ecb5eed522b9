// What config.json says of a quantized checkpoint. Each module's format is told by the tensors that
// it has, since one file may mix formats, so this holds only what they cannot say.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"

namespace sardine::model {

// One way in which modules may be quantized.
struct WeightScheme {
  bool floats = false;
  int bits = 0;
  bool symmetric = true;
  // What shares a scale. 0 stands for all of the matrix's outputs, or inputs.
  int64_t outputs = 0;
  int64_t inputs = 0;
  bool divides =
      false;  // Whether `inputs` must divide a row, as a group must and a block need not.
  bool fp8_inputs = false;  // Whether the checkpoint rounds the modules' inputs to E4M3.
};

struct QuantizationConfig {
  // Reads config.json's `quantization_config`, and the folder's hf_quant_config.json. A method or a
  // setting that we do not implement is refused by name.
  static absl::StatusOr<QuantizationConfig> Read(const Json& config,
                                                 const std::filesystem::path& folder);

  std::string method;  // Its quant_method, or empty.
  std::vector<WeightScheme> schemes;
  bool zeros_too_low = false;  // Whether GPTQ's zero points are stored less 1.
};

}  // namespace sardine::model
