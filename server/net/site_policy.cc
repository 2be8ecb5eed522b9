#include "server/net/site_policy.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/url.h"

namespace sardine::net {
namespace {

// Null unless it is a host, with or without a port.
std::optional<std::string> NameInAuthority(std::string_view authority) {
  std::optional<Url> url = Url::Parse(Cat("http://", authority));
  if (!url || url->target != "/") return std::nullopt;
  if (url->host.ends_with('.')) url->host.pop_back();
  return url->host;
}

std::optional<std::string> OriginAlone(std::string_view text) {
  const std::optional<Url> url = Url::Parse(text);
  return url && url->target == "/" ? std::optional(url->Origin()) : std::nullopt;
}

absl::Status ReadSiteList(std::string_view list,
                          std::optional<std::string> (*normalize)(std::string_view),
                          const char* expected, std::set<std::string>& out) {
  out.clear();
  for (const auto part : absl::StrSplit(std::string(list), ',', absl::SkipWhitespace())) {
    const std::string entry(absl::StripAsciiWhitespace(part));
    const std::optional<std::string> normal =
        absl::StrContains(entry, '*') ? std::nullopt : normalize(entry);
    if (!normal && entry != "*") return Invalid("must be * or ", expected, ", not ", Quote(entry));
    out.insert(normal.value_or(entry));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SitePolicy::SetOrigins(std::string_view list) {
  return ReadSiteList(list, OriginAlone, "origins such as https://app.example.com", origins_);
}

absl::Status SitePolicy::SetHosts(std::string_view list) {
  return ReadSiteList(list, NameInAuthority, "names such as llm.example.com", hosts_);
}

void SitePolicy::DescribeServer(std::string_view host, bool loopback, bool guarded) {
  bound_name_ = NameInAuthority(host).value_or("localhost");
  loopback_ = loopback;
  guarded_ = guarded;
}

bool SitePolicy::IsOwnName(std::string_view host) const {
  if (hosts_.contains("*")) return true;
  const std::string name = NameInAuthority(host).value_or("");
  if (name.empty()) return false;
  in_addr address = {};
  const bool numeric = name.starts_with('[') || inet_pton(AF_INET, name.c_str(), &address) == 1;
  return numeric || name == "localhost" || name.ends_with(".localhost") || name == bound_name_ ||
         hosts_.contains(name);
}

bool SitePolicy::AllowsHost(std::string_view host) const {
  return host.empty() || guarded_ || !loopback_ || IsOwnName(host);
}

bool SitePolicy::AllowsOrigin(std::string_view origin, std::string_view host) const {
  if (origin.empty() || SharesWith(origin)) return true;
  // A proxy may have ended TLS, so the scheme is not known.
  const bool same = absl::EqualsIgnoreCase(Cat(origin), Cat("http://", host)) ||
                    absl::EqualsIgnoreCase(Cat(origin), Cat("https://", host));
  // A page that has rebound its name is of the same origin too. That also reaches a container,
  // which listens on every address though its port is published on loopback.
  return same && (guarded_ || IsOwnName(host));
}

bool SitePolicy::SharesWith(std::string_view origin) const {
  if (origin.empty() || !std::ranges::all_of(origin, absl::ascii_isgraph)) return false;
  return origins_.contains("*") || origins_.contains(OriginAlone(origin).value_or(""));
}

}  // namespace sardine::net
