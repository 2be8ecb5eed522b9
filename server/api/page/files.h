#pragma once

#include <span>
#include <string_view>

namespace sardine::api::page {

struct File {
  std::string_view name;
  std::string_view bytes;
};

// Those in server/api/page/files, as they were at the build. cmake/Embed.cmake defines it.
std::span<const File> Files();

}  // namespace sardine::api::page
