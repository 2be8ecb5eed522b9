// URLs, through libcurl.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sardine::net {

struct Url {
  // Takes only scheme://host[:port][/path][?query], in ASCII: no user and no fragment.
  static std::optional<Url> Parse(std::string_view text);

  std::string scheme;  // In lower case, as is the next.
  std::string host;    // An IPv6 address keeps its brackets.
  std::string port;    // Empty if it is the scheme's own.
  std::string target;  // The path and the query, as they were written. At least "/".

  std::string Authority() const;
  // As a browser writes it.
  std::string Origin() const;
};

std::string PercentDecoded(std::string_view text);

}  // namespace sardine::net
