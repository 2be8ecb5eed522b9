#include "server/images/inline_file.h"

#include <memory>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "base/status.h"

namespace sardine::images {

absl::StatusOr<chat::Image> FromBase64(std::string_view text) {
  std::string file;
  if (!absl::Base64Unescape({text.data(), text.find_last_not_of("= \t\r\n") + 1}, &file)) {
    return Invalid("is not valid base64");
  }
  return chat::Image{std::make_shared<const std::string>(std::move(file))};
}

absl::StatusOr<chat::Image> FromUrl(std::string_view url) {
  constexpr size_t kMaxUrlBytes = 8192;
  if (!absl::StartsWithIgnoreCase({url.data(), url.size()}, "data:")) {
    if (url.size() <= kMaxUrlBytes) return chat::Image{.url = std::string(url)};
    return Invalid(R"(must start with "data:", or be a URL of at most )", kMaxUrlBytes, " bytes");
  }
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos ||
      !absl::EndsWithIgnoreCase({url.data(), comma}, ";base64")) {
    return Invalid(R"(must start like "data:image/png;base64,", not )", Quote(url));
  }
  return FromBase64(url.substr(comma + 1));
}

}  // namespace sardine::images
