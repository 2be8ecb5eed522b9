// The "post_processor" of tokenizer.json, as it applies to a single text.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/files/json.h"

namespace sardine {

// The special tokens that go around a text.
struct PostProcessor {
  // Every id must be below `vocabulary_size`.
  static absl::StatusOr<PostProcessor> FromJson(const Json& json, int32_t vocabulary_size);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

}  // namespace sardine
