#include "base/file_name.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace sardine {

bool StaysInFolder(std::string_view name) {
  if (std::ranges::any_of(name, [](char c) { return c == '\\' || absl::ascii_iscntrl(c); })) {
    return false;
  }
  for (const absl::string_view part : absl::StrSplit(std::string(name), '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return true;
}

}  // namespace sardine
