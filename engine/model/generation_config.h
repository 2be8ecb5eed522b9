#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/json.h"
#include "kernels/sampling.h"

namespace sardine::model {

// What a checkpoint says about generating with it: the values of fields that a request leaves out.
struct GenerationConfig {
  kernels::SamplingParams sampling;
  std::vector<int32_t> eos_ids;
  std::optional<int32_t> max_tokens;
  std::optional<int64_t> max_length;  // With the prompt. At most one of the two is set.

  // For a request that sets no limit. A prompt that fills `max_length` by itself gets none from it.
  std::optional<int64_t> MaxTokensAfter(int64_t prompt_length) const;
};

// `generation` is generation_config.json, or null if there is none, and `model` is config.json.
// Ways of decoding that we lack, such as beam search, are refused by name.
absl::StatusOr<GenerationConfig> ReadGenerationConfig(const Json& generation, const Json& model);

// From a GGUF file's general.sampling keys, likewise. It has no EOS ids.
absl::StatusOr<GenerationConfig> ReadGgufGeneration(const Json& metadata);

}  // namespace sardine::model
