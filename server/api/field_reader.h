#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "server/service/types.h"

namespace sardine::api {

// A field that we lack, and the value with which it asks for nothing, as compact JSON.
struct UnsupportedOption {
  std::string_view name;
  std::string_view harmless;
};

// Reads a request's JSON object, and keeps track of the fields that were asked for, so that none is
// ever ignored by accident. Null counts as absent. Only types and the lengths of lists are checked
// here: ranges are the service's. The first error sticks, and later reads give empty values. Errors
// name a value by its path in the body.
class FieldReader {
 public:
  static constexpr std::string_view kDocument = "body";  // What to name the parsed document.

  explicit FieldReader(Json object);

  // `name` must outlive this, as must the names given below. The value keeps the whole body in
  // memory, so what goes into a request must be Detached.
  Json Take(std::string_view name);

  std::optional<bool> Bool(const Json& value);
  std::optional<int64_t> Int(const Json& value);
  std::optional<float> Float(const Json& value);
  std::optional<std::string> String(const Json& value);
  std::string RequiredString(const Json& value) { return String(Required(value)).value_or(""); }
  // A string that must be one of `words`.
  std::optional<std::string> OneOf(const Json& value,
                                   std::initializer_list<std::string_view> words);
  std::vector<std::string> Strings(const Json& array, size_t limit);
  std::vector<int64_t> Ids(const Json& value, size_t limit = SIZE_MAX);
  // A text, a list of ids, or a list of either.
  std::vector<service::Input> Inputs(const Json& value);

  // Visits the elements of what must be an array, until there is an error.
  void ForEach(const Json& array, absl::FunctionRef<void(const Json&)> visit);

  // Gives `value` back, after an error if it is null.
  Json Required(Json value);
  void Check(const absl::Status& status);
  // Fails unless `list` has at most `limit` entries. It comes before the list is read.
  void Limit(const Json& list, size_t limit, std::string_view unit = "entries");
  // Fails with "PATH must be KIND, not VALUE".
  void Expect(const Json& value, std::string_view kind);
  void Refuse(const Json& value, std::string_view why = "");
  // Refuses an object for its `type`, such as a sound among a message's parts.
  void RefuseType(const Json& object, std::string_view supported);
  // Fails with "PATH ERROR".
  void Fail(const Json& value, absl::StatusCode code, std::string_view error);

  // These fields change no answer.
  void Ignore(std::initializer_list<std::string_view> names);
  void RefuseUnless(std::initializer_list<UnsupportedOption> options);
  // Refuses the members of a nested object other than `known`.
  void RefuseOthers(const Json& object, const std::vector<std::string_view>& known);

  bool ok() const { return status_.ok(); }
  // Refuses the fields that nobody asked for, and gives the first error.
  absl::Status Finish();

 private:
  const Json object_;
  std::vector<std::string_view> known_;  // Those that were taken, ignored or checked.
  absl::Status status_;
};

}  // namespace sardine::api
