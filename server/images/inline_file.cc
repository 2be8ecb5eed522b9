#include "server/images/inline_file.h"

#include <memory>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "base/status.h"

namespace sardine::images {

absl::StatusOr<chat::Image> FromBase64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string file;
  if (!absl::Base64Unescape({text.data(), text.size()}, &file)) {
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
  const std::string_view head = url.substr(0, url.find(','));
  if (head.size() == url.size() ||
      !absl::EndsWithIgnoreCase({head.data(), head.size()}, ";base64")) {
    return Invalid(R"(must start like "data:image/png;base64,", not )", Quote(url));
  }
  return FromBase64(url.substr(head.size() + 1));
}

}  // namespace sardine::images
