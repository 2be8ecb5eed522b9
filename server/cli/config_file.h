#pragma once

#include <string>

#include "engine/files/json.h"

namespace sardine {

// A JSON object, which may have //, # and /* */ comments.
absl::StatusOr<Json> ReadConfigFile(const std::string& path);

}  // namespace sardine
