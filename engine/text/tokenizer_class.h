// transformers builds the tokenizers of BERT, RoBERTa and XLM-RoBERTa anew, from tokenizer.json's
// vocabulary and tokenizer_config.json's settings. Embeddings are compared with what it gives.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/files/json.h"
#include "engine/text/post_processor.h"
#include "engine/text/tokenizer_config.h"

namespace sardine {

// Stages of tokenizer.json, as the class has them. Those of any other class stay as in `file`.
absl::StatusOr<Json> NormalizerOfClass(const TokenizerConfig& config, const Json& file);
absl::StatusOr<Json> PreTokenizerOfClass(const TokenizerConfig& config, const Json& file);

// `id_of` gives the id of the token with a name such as "cls_token".
PostProcessor PostProcessorOfClass(
    const TokenizerConfig& config, PostProcessor from_file,
    absl::FunctionRef<std::optional<int32_t>(std::string_view name)> id_of);

}  // namespace sardine
