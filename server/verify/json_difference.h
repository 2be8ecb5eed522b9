// Where two JSON values first differ.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/json.h"

namespace sardine::verify {

struct Difference {
  std::string path;             // As in `choices[2].text`.
  std::optional<Json> claimed;  // Either may be missing.
  std::optional<Json> actual;

  // For two strings, the bytes that they start with in common, in whole characters.
  size_t CommonBytes() const;
  // One line, which calls `actual` the model's.
  std::string Describe() const;
};

// Whether a member may be as it is, equal or not. Its `pattern` is its path with no indices, as in
// `choices.text`. A member that is missing is null here.
using Excuse =
    absl::FunctionRef<bool(std::string_view pattern, const Json& claimed, const Json& actual)>;

// In the order of `actual`. The order of members makes no difference, nor does a number's spelling.
std::optional<Difference> FirstDifference(const Json& claimed, const Json& actual, Excuse excuse);

}  // namespace sardine::verify
