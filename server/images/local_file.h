// Files in the folders that the operator lists. Errors go on from the name of a field.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/images/policy.h"

namespace sardine::images {

// The path in a file: URL, if by its spelling it lies in a listed folder. That path is not touched.
absl::StatusOr<std::filesystem::path> AllowedPath(const Policy& policy, std::string_view url);

// Reads a regular file that lies in a listed folder once all links are followed. An error does not
// tell what is outside them.
absl::StatusOr<std::string> ReadLocalFile(const Policy& policy, std::string_view url);

}  // namespace sardine::images
