// URLs, through libcurl. It also makes our requests, so the host that we check is the host that it
// connects to.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sardine {

struct Url {
  // Takes only scheme://host[:port][/path][?query], in ASCII: no user and no fragment.
  static std::optional<Url> Parse(std::string_view text);
  // Takes every spelling that libcurl does, if it has a scheme and a host. A fragment is dropped.
  static std::optional<Url> ParseLeniently(std::string_view text);

  std::string scheme;     // In lower case, as is the next.
  std::string host;       // An IPv6 address keeps its brackets and its zone.
  std::string port;       // Empty if it is the scheme's own.
  std::string target;     // The path and the query, as they were written. At least "/".
  bool has_user = false;  // A name or a password came before the host.

  bool IsHttp() const { return scheme == "http" || scheme == "https"; }
  std::string Authority() const;
  // As a browser writes it.
  std::string Origin() const;
};

// Encodes every byte but letters, digits and "-._~". Fails only for megabytes of text.
absl::StatusOr<std::string> PercentEncoded(std::string_view text);
std::string PercentDecoded(std::string_view text);

// The first value of `name` in the query of a request's target, decoded. Empty if there is none.
std::string QueryValue(std::string_view target, std::string_view name);

}  // namespace sardine
