// What the stages of tokenizer.json have in common: each is null, a step with a "type", or a
// Sequence of stages.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

// Visits a stage's steps in order, with Sequences flattened. A Sequence holds its members under
// `list_key`.
absl::Status ForEachStep(
    const Json& stage, std::string_view list_key,
    absl::FunctionRef<absl::Status(const std::string& type, const Json& step)> visit);

// The error for a setting whose value we do not implement.
absl::Status UnsupportedValue(const Json& value);

// A string of exactly one character.
absl::StatusOr<std::string> ReadChar(const Json& value);

// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  static absl::StatusOr<Metaspace> FromJson(const Json& step);

  std::string replacement;  // The character that stands for a space.
  Prepend prepend = Prepend::kAlways;
  bool split = true;
};

// `text`, which is valid UTF-8, as a JSON string.
std::string JsonText(std::string_view text);

// `text` with `to` in place of each `from`, which is not empty.
std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

}  // namespace sardine::text
