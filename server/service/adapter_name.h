#pragma once

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "base/utf8.h"

namespace sardine::service {

inline constexpr std::string_view kAdapterNameRule =
    "one line of 1 to 256 bytes, with no space at either end";

inline bool IsFitForAdapterName(std::string_view name) {
  return !name.empty() && name.size() <= 256 && name.front() != ' ' && name.back() != ' ' &&
         std::ranges::none_of(name, absl::ascii_iscntrl) && IsValidUtf8(name);
}

}  // namespace sardine::service
