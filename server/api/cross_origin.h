// The site policy in HTTP's terms: refusals, and the fields of CORS.
#pragma once

#include <optional>
#include <string>

#include "server/http/exchange.h"
#include "server/net/site_policy.h"

namespace sardine::api {

std::optional<http::HttpError> CheckHost(const net::SitePolicy& sites,
                                         const http::HttpRequest& header);
std::optional<http::HttpError> CheckOrigin(const net::SitePolicy& sites,
                                           const http::HttpRequest& header);

// Whether a browser is asking for leave to send a request. It sends no key with that.
bool IsPreflight(const http::HttpRequest& header);

// For any reply to that request. Each line ends with CRLF.
std::string CorsFields(const net::SitePolicy& sites, const http::HttpRequest& header);

}  // namespace sardine::api
