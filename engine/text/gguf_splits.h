// A GGUF file only names the patterns that cut a text into words for byte-level BPE.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

// What a value of tokenizer.ggml.pre stands for.
struct NamedSplit {
  std::string pre_tokenizer;  // As in tokenizer.json.
  bool whole_words = false;   // Whether a word that is a token is taken without merging.
  bool adds_bos = false;      // Unless the file says.
};

// A name that we do not know is an error, since a guess would give other tokens in silence.
absl::StatusOr<NamedSplit> FindNamedSplit(const Json& name);

}  // namespace sardine::text
