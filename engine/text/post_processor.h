// The "post_processor" of tokenizer.json: the special tokens that go around a text or a pair.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

struct PostProcessor {
  // Tokens, and the places of the texts among them.
  struct Template {
    static constexpr int32_t kFirst = -1;
    static constexpr int32_t kSecond = -2;

    std::vector<int32_t> items;
    size_t type_zero_items = SIZE_MAX;  // Those after them have token type 1.
  };

  // Every id must be below `vocabulary_size`.
  static absl::StatusOr<PostProcessor> FromJson(const Json& json, int32_t vocabulary_size);

  // `cls A sep`, and `cls A sep B sep` with B and its sep of type 1.
  static PostProcessor Bert(int32_t cls, int32_t sep);
  // `cls A sep`, and `cls A sep sep B sep`, all of type 0.
  static PostProcessor Roberta(int32_t cls, int32_t sep);

  Template single = {{Template::kFirst}};
  Template pair = {{Template::kFirst, Template::kSecond}, 1};
};

}  // namespace sardine::text
