// Errors in OpenAI's shape.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace sardine::http {

struct ApiError {
  int status = 0;  // HTTP's.
  std::string code;
  std::string message;
  std::string param;  // The field at fault, if there is one.
  std::string allow;  // With status 405, the methods that the route takes.

  std::string ToJson() const;
};

ApiError ShuttingDown();
// For an error that is about no field.
ApiError ApiErrorOf(const absl::Status& status);

// How one route spells its fields.
struct Spelling {
  // Phrases of the service's messages, and ours for them.
  std::vector<std::pair<std::string, std::string>> renames;
  std::vector<std::string_view> fields;

  // For an error of the service's or of Fields'. The first field that it names is the `param`.
  ApiError Explain(const absl::Status& status) const;
};

}  // namespace sardine::http
