#include "base/url.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace sardine {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

std::optional<std::string> PartOfUrl(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return std::nullopt;
  return CurlText(text, curl_free).get();
}

}  // namespace

std::optional<Url> Url::Parse(std::string_view text) {
  const auto is_plain = [](char c) { return absl::ascii_isgraph(c) && c != '#'; };
  if (!std::ranges::all_of(text, is_plain)) return std::nullopt;
  std::optional<Url> url = ParseLeniently(text);
  if (!url || url->has_user) return std::nullopt;
  // libcurl lets one slash or three pass for two, where a proxy would see another path than we do.
  const std::string_view rest = text.substr(url->scheme.size());
  if (!rest.starts_with("://") || rest.starts_with(":///")) return std::nullopt;
  return url;
}

std::optional<Url> Url::ParseLeniently(std::string_view text) {
  const std::string whole(text);
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  SARDINE_CHECK(parsed != nullptr);
  CURLU* parts = parsed.get();
  constexpr unsigned kFlags = CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS;
  if (curl_url_set(parts, CURLUPART_URL, whole.c_str(), kFlags) != CURLUE_OK) return std::nullopt;
  Url url = {.scheme = PartOfUrl(parts, CURLUPART_SCHEME).value_or(""),
             .host = absl::AsciiStrToLower(PartOfUrl(parts, CURLUPART_HOST).value_or("")),
             .port = PartOfUrl(parts, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT).value_or(""),
             .target = PartOfUrl(parts, CURLUPART_PATH).value_or("/"),
             .has_user = PartOfUrl(parts, CURLUPART_USER) || PartOfUrl(parts, CURLUPART_PASSWORD)};
  if (const auto query = PartOfUrl(parts, CURLUPART_QUERY)) url.target += "?" + *query;
  if (url.host.empty()) return std::nullopt;
  if (const auto zone = PartOfUrl(parts, CURLUPART_ZONEID)) {
    url.host.insert(url.host.size() - 1, "%25" + *zone);
  }
  return url;
}

std::string Url::Authority() const { return port.empty() ? host : Cat(host, ":", port); }

std::string Url::Origin() const { return Cat(scheme, "://", Authority()); }

absl::StatusOr<std::string> PercentEncoded(std::string_view text) {
  if (text.empty()) return "";  // libcurl would take that length for an unknown one.
  const CurlText encoded(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())),
                         curl_free);
  if (encoded == nullptr) return Exhausted(Quote(text), " is too long for a URL");
  return encoded.get();
}

std::string PercentDecoded(std::string_view text) {
  if (text.empty()) return "";  // Likewise.
  int size = 0;
  const CurlText decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  SARDINE_CHECK(decoded != nullptr);
  return {decoded.get(), static_cast<size_t>(size)};
}

// libcurl gives a query only as a whole.
std::string QueryValue(std::string_view target, std::string_view name) {
  const std::string query(target.substr(std::min(target.find('?'), target.size())));
  const std::string prefix = Cat(name, "=");
  for (absl::string_view part : absl::StrSplit(query, absl::ByAnyChar("?&"))) {
    if (absl::ConsumePrefix(&part, prefix)) {
      return PercentDecoded(absl::StrReplaceAll(part, {{"+", " "}}));
    }
  }
  return "";
}

}  // namespace sardine
