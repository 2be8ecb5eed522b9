// One call of Tokenizer::Encode: what the caller asks for, and the ids so far.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"

namespace sardine {

struct EncodeOptions {
  // Whether to add what the post-processor puts around a text, such as BOS. Special tokens that are
  // written in the text are recognised either way.
  bool add_special_tokens = true;
  // The most tokens allowed, those added included.
  int64_t max_tokens = INT64_MAX;
  // May be set from another thread. Not owned.
  const std::atomic<bool>* cancelled = nullptr;
};

struct Encoding {
  // Whether to go on, given that at least `more` ids are still to come: Cancelled, OutOfRange or
  // OK.
  absl::Status Check(size_t more = 0) const;

  EncodeOptions options;
  std::vector<int32_t> ids;
};

}  // namespace sardine
