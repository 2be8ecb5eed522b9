#include "server/api/page/page_routes.h"

#include <string>

#include "base/status.h"
#include "server/api/page/files.h"
#include "server/api/page/steps.h"

namespace sardine::api::page {
namespace {

// The browser may load and call nothing but this server, may run no inline script, and may parse no
// string as markup. It asks again on each visit, so an upgrade never mixes old files with new.
constexpr std::string_view kPageFields =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Cache-Control: no-cache\r\n";

std::string_view ContentTypeOf(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  SARDINE_CHECK(name.ends_with(".svg"));
  return "image/svg+xml";
}

}  // namespace

std::vector<Route> WithPage(std::vector<Route> routes) {
  for (const File& file : Files()) {
    routes.push_back({.path = file.name == "index.html" ? "/" : Cat("/page/", file.name),
                      .handler = PublicFile{ContentTypeOf(file.name), kPageFields, file.bytes},
                      .counted = false});
  }
  routes.push_back({.path = "/steps", .handler = Steps, .counted = false});
  return routes;
}

}  // namespace sardine::api::page
