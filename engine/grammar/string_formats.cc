#include "engine/grammar/string_formats.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::grammar {
namespace {

// Pydantic's and OpenAPI's names for what any string or number is.
constexpr std::string_view kFreeFormats[] = {"binary", "double", "float", "password", "path"};

// zod's names for the pattern that it writes beside them.
constexpr std::string_view kPatternNames[] = {
    "base64",    "base64url",   "cidrv4", "cidrv6",    "cuid",      "cuid2", "e164",
    "ends_with", "guid",        "hex",    "includes",  "lowercase", "ksuid", "mac",
    "nanoid",    "starts_with", "ulid",   "uppercase", "xid"};
// And those of its hashes, which go on with "_" and an encoding.
constexpr std::string_view kHashNames[] = {"md5", "sha1", "sha256", "sha384", "sha512"};

constexpr std::string_view kHexDigit = "[0-9a-fA-F]";
// With no two hyphens together, which would make it a faulty international name.
constexpr std::string_view kLabelTail = "(?:-?[A-Za-z0-9])*";

std::string DatePattern() {
  constexpr std::string_view kFourth = "(?:0[48]|[2468][048]|[13579][26])";
  return Cat("(?:(?:[0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)-",
             "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|",
             "(?:0[13578]|1[02])-31)|(?:[0-9]{2}", kFourth, "|", kFourth, "00)-02-29)");
}

std::string TimePattern(bool offset_optional) {
  constexpr std::string_view kClock = "(?:[01][0-9]|2[0-3]):[0-5][0-9]";
  if (offset_optional) {
    return Cat(kClock, R"((?::[0-5][0-9](?:\.[0-9]{1,9})?)?(?:Z|[+-])", kClock, ")?");
  }
  return Cat(kClock, R"(:[0-5][0-9](?:\.[0-9]{1,9})?(?:Z|[+-])", kClock, ")");
}

// One or more of three units, in order.
std::string DurationUnits(std::string_view a, std::string_view b, std::string_view c) {
  constexpr std::string_view kCount = "[0-9]{1,6}";
  const std::string maybe_c = Cat("(?:", kCount, c, ")?");
  return Cat(kCount, "(?:", a, "(?:", kCount, b, ")?", maybe_c, "|", b, maybe_c, "|", c, ")");
}

std::string DurationPattern() {
  const std::string time = Cat("T", DurationUnits("H", "M", "S"));
  return Cat("P(?:[0-9]{1,6}W|", DurationUnits("Y", "M", "D"), "(?:", time, ")?|", time, ")");
}

std::string UuidPattern(std::string_view version) {
  return Cat(kHexDigit, "{8}-", kHexDigit, "{4}-", version.empty() ? kHexDigit : version, kHexDigit,
             "{3}-", version.empty() ? kHexDigit : "[89abAB]", kHexDigit, "{3}-", kHexDigit,
             "{12}");
}

std::string Ipv4Pattern() {
  constexpr std::string_view kOctet = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
  return Cat("(?:", kOctet, R"(\.){3})", kOctet);
}

std::string Ipv6Pattern() {
  const std::string group = Cat(kHexDigit, "{1,4}");
  const auto groups = [&](int least, int most) -> std::string {
    if (most == 0) return "";
    return Cat("(?:", group, "(?::", group, "){", std::max(least - 1, 0), ",", most - 1, "})",
               least == 0 ? "?" : "");
  };
  std::string pattern = Cat(groups(8, 8), "|::ffff:", Ipv4Pattern());
  for (int before = 0; before < 8; ++before) {
    pattern += Cat("|", groups(before, before), "::", groups(0, 7 - before));
  }
  return pattern;
}

// Pydantic writes the same format for HttpUrl as for AnyUrl, so the scheme must suit both.
std::string UriPattern(bool any_scheme) {
  const auto part = [](std::string_view more) {
    return Cat("(?:[A-Za-z0-9._~!$&'()*+,;=:@/", more, "-]|%", kHexDigit, "{2})*");
  };
  constexpr std::string_view kPort =
      "(?:[0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])";
  return Cat(any_scheme ? "[a-z][a-z0-9+.-]*" : "https?", "://(?:(?:[A-Za-z0-9]", kLabelTail,
             R"(\.)*[A-Za-z])", kLabelTail, "|", Ipv4Pattern(), ")(?::", kPort, ")?(?:/", part(""),
             R"()?(?:\?)", part("?"), ")?(?:#", part("?"), ")?");
}

// Not in the reserved domains, which Pydantic refuses.
std::string EmailPattern() {
  return Cat(R"([A-Za-z0-9_%+'-](?:\.?[A-Za-z0-9_%+'-])*@(?:[A-Za-z0-9])", kLabelTail,
             R"(\.)+(?!(?:arpa|invalid|local|localhost|onion|test)\z)[a-z]{2,})");
}

std::string HostnamePattern() {
  constexpr std::string_view kLabel = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
  return Cat("(?:", kLabel, R"(\.)*)", kLabel);
}

}  // namespace

std::optional<StringFormat> StringFormat::Find(std::string_view name, bool beside_pattern) {
  if (name == "date") return StringFormat{DatePattern()};
  if (name == "time") return StringFormat{TimePattern(beside_pattern)};
  if (name == "date-time")
    return StringFormat{Cat(DatePattern(), "T", TimePattern(beside_pattern))};
  if (name == "duration") return StringFormat{DurationPattern()};
  if (name == "uuid") return StringFormat{UuidPattern("")};
  if (name.size() == 5 && name >= "uuid1" && name <= "uuid8") {
    return StringFormat{UuidPattern(name.substr(4))};
  }
  if (name == "ipv4") return StringFormat{Ipv4Pattern()};
  if (name == "ipv6") return StringFormat{Ipv6Pattern()};
  if (name == "uri") return StringFormat{UriPattern(beside_pattern)};
  // At this length neither the local part nor a label can be too long.
  if (name == "email") return StringFormat{EmailPattern(), 68};
  if (name == "hostname") return StringFormat{HostnamePattern(), 253};
  if (std::ranges::count(kFreeFormats, name) > 0) return StringFormat{};
  const bool is_hash = std::ranges::count(kHashNames, name.substr(0, name.find('_'))) > 0;
  if (beside_pattern && (is_hash || std::ranges::count(kPatternNames, name) > 0))
    return StringFormat{};
  return std::nullopt;
}

}  // namespace sardine::grammar
