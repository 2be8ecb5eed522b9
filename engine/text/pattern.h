// What splitting and replacing look for: a string, a class of characters or a regular expression.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

// Immutable, thread-safe and cheap to copy.
class Pattern {
 public:
  // `text` is not empty.
  static Pattern Literal(std::string text);
  // Each character that passes is a match of its own.
  static Pattern Chars(bool (*test)(char32_t));
  // In Oniguruma's syntax.
  static absl::StatusOr<Pattern> Regex(std::string_view source);
  // {"String": ...} or {"Regex": ...}.
  static absl::StatusOr<Pattern> FromJson(const Json& json);

  // Visits in order the matches in valid UTF-8 and the gaps between them, until `visit` fails. A
  // match may be empty, a gap never is, and empty text has neither.
  absl::Status Partition(
      std::string_view text,
      absl::FunctionRef<absl::Status(std::string_view part, bool is_match)> visit) const;

 private:
  using OnMatch = absl::FunctionRef<absl::Status(size_t begin, size_t end)>;
  using Finder = std::function<absl::Status(std::string_view text, OnMatch on_match)>;

  explicit Pattern(Finder find) : find_(std::move(find)) {}

  Finder find_;
};

}  // namespace sardine::text
