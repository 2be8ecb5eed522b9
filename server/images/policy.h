#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace sardine::images {

// What a request may have of pictures, and where they may come from besides the request itself.
struct Policy {
  int64_t max_images = 32;                   // In a request.
  int64_t max_bytes = 20 << 20;              // Of one file.
  int64_t max_pixels = 50000000;             // Of one picture, as its header declares.
  std::vector<std::string> allowed_domains;  // Each is a host, or a host and its port.
  std::vector<std::filesystem::path> allowed_folders;
};

// Whether each domain is a host, and each folder a folder.
absl::Status CheckPolicy(const Policy& policy);

// The error for a file that is too large. It goes on from the name of a field.
absl::Status TooManyBytes(const Policy& policy);

}  // namespace sardine::images
