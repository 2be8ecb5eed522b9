#include "server/api/cross_origin.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::api {

std::optional<http::HttpError> CheckHost(const net::SitePolicy& sites,
                                         const http::HttpRequest& header) {
  if (sites.AllowsHost(header.host)) return std::nullopt;
  return http::HttpError{403, "host_not_allowed",
                         Cat("this server is on loopback with no key, and ", Quote(header.host),
                             " is not its name; see --allowed-hosts")};
}

std::optional<http::HttpError> CheckOrigin(const net::SitePolicy& sites,
                                           const http::HttpRequest& header) {
  if (sites.AllowsOrigin(header.origin, header.host)) return std::nullopt;
  return http::HttpError{
      403, "origin_not_allowed",
      Cat("pages from ", Quote(header.origin), " may not call this server; see --allowed-origins")};
}

bool IsPreflight(const http::HttpRequest& header) {
  return header.method == "OPTIONS" && !header.origin.empty();
}

std::string CorsFields(const net::SitePolicy& sites, const http::HttpRequest& header) {
  if (!sites.SharesWith(header.origin)) return "";
  std::string fields = Cat("Access-Control-Allow-Origin: ", header.origin, "\r\nVary: Origin\r\n");
  if (!IsPreflight(header)) {
    return fields +
           "Access-Control-Expose-Headers: x-request-id, Retry-After, x-system-fingerprint\r\n";
  }
  // SDKs add fields of their own, and a * here would not cover Authorization.
  const std::string& wanted = header.wanted_fields;
  if (!wanted.empty() && std::ranges::all_of(wanted, absl::ascii_isprint)) {
    fields += Cat("Access-Control-Allow-Headers: ", wanted, "\r\n");
  }
  return fields +
         "Access-Control-Allow-Methods: GET, HEAD, POST, DELETE\r\n"
         "Access-Control-Allow-Private-Network: true\r\n"
         "Access-Control-Max-Age: 600\r\n";
}

}  // namespace sardine::api
