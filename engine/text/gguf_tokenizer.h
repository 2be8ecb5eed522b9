// The tokenizer, the stop tokens and the chat templates that a GGUF file's metadata holds.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/json.h"
#include "engine/text/template_files.h"
#include "engine/text/tokenizer.h"

namespace sardine::text {

struct GgufTokenizer {
  // If `strip_right`, special tokens take in the white space after them, as Phi-3's do.
  static absl::StatusOr<GgufTokenizer> Read(const Json& metadata, bool strip_right);

  std::unique_ptr<Tokenizer> tokenizer;
  std::vector<int32_t> stop_ids;  // The tokens that end a text, a turn or a message.
};

absl::StatusOr<TemplateSources> ReadGgufTemplates(const Json& metadata);

}  // namespace sardine::text
