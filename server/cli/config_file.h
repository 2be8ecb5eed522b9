#pragma once

#include <string>

#include "base/json.h"

namespace sardine::cli {

// A JSON object, which may have //, # and /* */ comments.
absl::StatusOr<Json> ReadConfigFile(const std::string& path);

}  // namespace sardine::cli
