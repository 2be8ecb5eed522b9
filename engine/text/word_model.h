// The "model" of tokenizer.json: it turns one word into tokens.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "engine/text/encoding.h"
#include "engine/text/vocabulary.h"

namespace sardine::text {

// Immutable and thread-safe.
class WordModel {
 public:
  virtual ~WordModel() = default;

  virtual const Vocabulary& vocabulary() const = 0;

  // Appends the ids of `word`, which is valid UTF-8 and not empty. A word may be the whole input,
  // so a model calls `encoding.Check` as it goes.
  virtual absl::Status Encode(std::string_view word, Encoding& encoding) const = 0;
};

}  // namespace sardine::text
