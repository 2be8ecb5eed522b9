// One call of Tokenizer::Encode: what the caller asks for, and the ids so far.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"

namespace sardine::text {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

struct EncodeOptions {
  // Whether to add what the post-processor puts around a text, such as BOS. Special tokens that are
  // written in the text are recognised either way.
  bool add_special_tokens = true;
  // The most tokens allowed, those added included.
  int64_t max_tokens = INT64_MAX;
  // May be set from another thread. Not owned.
  const std::atomic<bool>* cancelled = nullptr;
  // Sorted, disjoint ranges of the text that cannot become control tokens: a special token that
  // overlaps one is spelled out like any other text.
  std::span<const ByteRange> plain{};
  // Whether to cut a text that has more than `max_tokens`, on the tokenizer's truncation side,
  // rather than refuse it. The tokens added around it stay.
  bool truncate = false;
};

struct Encoding {
  // Whether to go on, given that at least `more` ids are still to come: Cancelled, OutOfRange or
  // OK. With `options.truncate` the ids up to the limit are wanted, so `more` does not count.
  absl::Status Check(size_t more = 0) const;

  absl::Status Add(int32_t id) {
    ids.push_back(id);
    return Check();
  }

  // Whether the model may give this token for text that spells it.
  bool Allows(int32_t id) const { return barred == nullptr || !(*barred)[id]; }

  EncodeOptions options;
  std::vector<int32_t> ids;
  const std::vector<bool>* barred = nullptr;  // By id.
};

}  // namespace sardine::text
