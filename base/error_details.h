// Errors as data. Beside its code and message, a status can carry its kind and the fields that it
// speaks of. Each protocol has its own names for those fields, and words the message with them, so
// nothing ever has to read a message.
//
//   return InvalidField(Field("stop")[2], " has ", bytes, " bytes");
//   DetailsOf(status).Message({{"stop", "stop_sequences"}})  // "stop_sequences[2] has 9 bytes"
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/status.h"

namespace sardine {

// What a client may have to tell apart among errors with one code.
enum class ErrorKind : char {
  kOther,
  kContextLength,  // An input has too many tokens for the model.
  kBusy,           // There is no room now, so the same request is worth sending again.
  kReplyTooLarge,  // As against a request that is.
};

// From our name for a field to a protocol's, where they differ. A member's name starts with a dot.
using FieldNames = std::map<std::string_view, std::string_view>;

// The path to a value in a request.
class Field {
 public:
  // By our name for it, which a protocol may replace with its own.
  explicit Field(std::string_view name) : steps_{{std::string(name), true}} {}
  // By a path in the client's own words, which is never changed.
  static Field AsSent(std::string path);

  Field operator[](int64_t index) const;
  Field Member(std::string_view name) const;

  // Whether it is the field that we call `name`, or lies within it.
  bool IsIn(std::string_view name) const { return steps_[0].ours && steps_[0].text == name; }
  std::string Path(const FieldNames& names = {}) const;

 private:
  friend class DetailsCodec;

  struct Step {
    std::string text;
    bool ours = false;
  };

  Field() = default;

  std::vector<Step> steps_;
};

// By how much a prompt is too long.
struct Overflow {
  int64_t tokens = 0;  // The prompt's, or as many as were counted.
  int64_t limit = 0;   // The most that would have left room for the output.
};

struct ErrorDetails {
  using Part = std::variant<std::string, Field>;

  // Of a message that joins fields, strings and numbers. Its first field is the one at fault.
  template <typename... Pieces>
  static ErrorDetails Of(const Pieces&... pieces) {
    ErrorDetails details;
    (details.Add(pieces), ...);
    return details;
  }

  std::string Message(const FieldNames& names = {}) const;
  // Its message has our names for the fields.
  absl::Status ToStatus(absl::StatusCode code) const;

  ErrorKind kind = ErrorKind::kOther;
  std::chrono::seconds retry_after{1};  // How long to wait before it is sent again. At most 127 s.
  std::optional<Field> at_fault;
  std::optional<Overflow> overflow;  // With the kContextLength of a generation.
  std::vector<Part> parts;           // Of the message.

 private:
  template <typename Piece>
  void Add(const Piece& piece) {
    if constexpr (std::is_same_v<Piece, Field>) {
      if (!at_fault) at_fault = piece;
      parts.emplace_back(piece);
    } else {
      parts.emplace_back(Cat(piece));
    }
  }
};

// Any status has them. One that was made without them is a plain text about no field.
ErrorDetails DetailsOf(const absl::Status& status);

// As Invalid and Unsupported, with a Field wherever the message names one.
template <typename... Pieces>
absl::Status InvalidField(const Pieces&... pieces) {
  return ErrorDetails::Of(pieces...).ToStatus(absl::StatusCode::kInvalidArgument);
}
template <typename... Pieces>
absl::Status UnsupportedField(const Pieces&... pieces) {
  return ErrorDetails::Of(pieces...).ToStatus(absl::StatusCode::kUnimplemented);
}

// The next three change one detail of an error, and keep all else. OK stays OK.
absl::Status WithKind(ErrorKind kind, const absl::Status& status);
// For a field at fault that the message does not name, or not first.
absl::Status Blame(Field field, const absl::Status& status);
// Puts `before` at the start of the message. A field in it becomes the one at fault.
absl::Status Prepend(const ErrorDetails& before, const absl::Status& status);

// As Annotate, for an error that arose within a field.
inline absl::Status InField(const Field& field, const absl::Status& status) {
  return status.ok() ? status : Prepend(ErrorDetails::Of(field, ": "), status);
}

}  // namespace sardine
