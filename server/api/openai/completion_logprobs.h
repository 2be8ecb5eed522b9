#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/json_writer.h"
#include "engine/text/detokenizer.h"
#include "server/service/types.h"

namespace sardine::api::openai {

// The four arrays of /v1/completions, for one choice. The tokenizer must outlive it.
class CompletionLogprobs {
 public:
  CompletionLogprobs(const text::Tokenizer& tokenizer, bool names_as_ids, bool skip_special_tokens);

  // Writes the choice's next tokens. `echo` goes before the first of them, and is else null.
  void Write(const service::Echo* echo, std::span<const kernels::SampledToken> tokens,
             JsonWriter& json);

 private:
  std::string NameOf(int32_t token) const;
  void WriteTop(const kernels::SampledToken& sampled, JsonWriter& json) const;
  void WriteOffsets(const service::Echo& echo, JsonWriter& json);

  const text::Tokenizer& tokenizer_;
  const bool names_as_ids_;
  text::Detokenizer output_;  // Decodes the output again, to learn where each token's text starts.
  int64_t offset_ = 0;        // In characters.
};

}  // namespace sardine::api::openai
