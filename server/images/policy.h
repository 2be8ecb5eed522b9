#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace sardine::images {

// What a request may have of pictures, and where they may come from besides the request itself.
struct Policy {
  int64_t max_images = 32;        // In a request.
  int64_t max_bytes = 20 << 20;   // Of one file.
  int64_t max_pixels = 50000000;  // Of one picture, as its header declares.
  std::vector<std::string> allowed_domains;
  std::vector<std::filesystem::path> allowed_folders;
};

}  // namespace sardine::images
