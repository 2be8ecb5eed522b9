#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace sardine::api {

// As FieldReader, for the parameters in a request's target. The first error sticks.
class QueryReader {
 public:
  explicit QueryReader(std::string_view target);

  // These three are for a parameter that may be given once.
  std::optional<std::string> Text(std::string_view name);
  std::optional<bool> Bool(std::string_view name);
  std::optional<std::string> OneOf(std::string_view name,
                                   std::initializer_list<std::string_view> words);
  // Each value of one that may be repeated, which must be among `words`.
  std::vector<std::string> SomeOf(std::string_view name,
                                  std::initializer_list<std::string_view> words);

  void Check(const absl::Status& status) { status_.Update(status); }
  // Refuses the parameters that nobody asked for, and gives the first error.
  absl::Status Finish();

 private:
  std::vector<std::string> Take(std::string_view name);
  void CheckWord(std::string_view name, const std::string& value,
                 std::initializer_list<std::string_view> words);

  std::map<std::string, std::vector<std::string>, std::less<>> left_;  // Decoded.
  absl::Status status_;
};

}  // namespace sardine::api
