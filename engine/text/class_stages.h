// The stages that each class of transformers builds, from tokenizer_config.json's settings.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/post_processor.h"
#include "engine/text/tokenizer_config.h"

namespace sardine::text {

// In the format of tokenizer.json.
struct ClassStages {
  static absl::StatusOr<ClassStages> Of(const TokenizerConfig& config);

  Json model;  // Its settings. The vocabulary and the merges are always the file's.
  Json normalizer;
  Json pre_tokenizer;
  Json decoder;
};

// `id_of` gives the id of the token with a name such as "cls_token". `size` counts all tokens.
absl::StatusOr<PostProcessor> PostProcessorOfClass(
    const TokenizerConfig& config, int32_t size,
    absl::FunctionRef<std::optional<int32_t>(std::string_view name)> id_of);

}  // namespace sardine::text
