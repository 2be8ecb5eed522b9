#include "engine/grammar/string_formats.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::grammar {
namespace {

constexpr std::string_view kHexDigit = "[0-9a-fA-F]";

std::string DatePattern() {
  constexpr std::string_view kFourth = "(?:0[48]|[2468][048]|[13579][26])";
  return Cat("(?:(?:[0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)-",
             "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|",
             "(?:0[13578]|1[02])-31)|(?:[0-9]{2}", kFourth, "|", kFourth, "00)-02-29)");
}

std::string TimePattern(bool lenient) {
  constexpr std::string_view kClock = "(?:[01][0-9]|2[0-3]):[0-5][0-9]";
  if (lenient) return Cat(kClock, R"((?::[0-6][0-9](?:\.[0-9]+)?)?(?:[Zz]|[+-])", kClock, ")?");
  return Cat(kClock, R"(:[0-5][0-9](?:\.[0-9]{1,18})?(?:[Zz]|[+-])", kClock, ")");
}

// One or more of three units, in order.
std::string DurationUnits(std::string_view a, std::string_view b, std::string_view c) {
  constexpr std::string_view kCount = "[0-9]{1,6}";
  const std::string maybe_c = Cat("(?:", kCount, c, ")?");
  return Cat(kCount, "(?:", a, "(?:", kCount, b, ")?", maybe_c, "|", b, maybe_c, "|", c, ")");
}

std::string DurationPattern() {
  // Pydantic takes no more than 2^32 seconds here.
  const std::string time = Cat("T", DurationUnits("H", "M", "[0-9]{0,2}S"));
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
  std::string pattern = Cat("(?:", groups(8, 8), "|", groups(6, 6), ":", Ipv4Pattern());
  for (int before = 0; before < 8; ++before) {
    pattern += Cat("|", groups(before, before), "::", groups(0, 7 - before));
    if (before > 5) continue;
    pattern +=
        Cat("|", groups(before, before), "::(?:", group, ":){0,", 5 - before, "}", Ipv4Pattern());
  }
  return pattern + ")";
}

// The letters beyond ASCII that RFC 3987 lets an IRI hold.
std::string InternationalChars() {
  std::string chars = R"(\u00A0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{E1000}-\u{EFFFD})";
  for (int plane = 1; plane <= 13; ++plane) {
    chars += Cat("\\u{", absl::Hex(plane), "0000}-\\u{", absl::Hex(plane), "FFFD}");
  }
  return chars;
}

// RFC 3986, where `letters` may stand wherever a letter of a name may.
std::string UriPattern(bool may_be_relative, std::string_view letters) {
  const auto one = [&](std::string_view more) {
    return Cat("(?:[A-Za-z0-9._~!$&'()*+,;=", letters, more, "-]|%", kHexDigit, "{2})");
  };
  const std::string path = Cat("(?:/", one(":@/"), "*)?");
  const std::string from_root =
      Cat("//(?:", one(":"), R"(*@)?(?:\[)", Ipv6Pattern(), R"(\]|)", one(""), "*)(?::[0-9]*)?",
          path, "|/(?:", one(":@"), one(":@/"), "*)?|");
  constexpr std::string_view kScheme = "[A-Za-z][A-Za-z0-9+.-]*:";
  const std::string rootless = Cat(kScheme, one(":@"), one(":@/"), "*");
  return Cat("(?:(?:", kScheme, may_be_relative ? ")?(?:" : ")(?:", from_root, ")|", rootless,
             may_be_relative ? Cat("|", one("@"), "+", path) : "", R"()(?:\?)", one(":@/?"),
             "*)?(?:#", one(":@/?"), "*)?");
}

std::string UriTemplatePattern() {
  const std::string escape = Cat("%", kHexDigit, "{2}");
  const std::string letter = Cat("(?:[A-Za-z0-9_]|", escape, ")");
  const std::string variable = Cat(letter, R"((?:\.?)", letter, R"()*(?::[1-9][0-9]{0,2}|\*)?)");
  return Cat(R"((?:[!#$&(-;=?-\[\]_a-z~)", InternationalChars(), "]|", escape, R"(|\{[+#./;?&]?)",
             variable, "(?:,", variable, R"()*\})*)");
}

std::string HostnamePattern() {
  constexpr std::string_view kLabel = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
  return Cat("(?:", kLabel, R"(\.)*)", kLabel);
}

// RFC 5321.
std::string EmailPattern() {
  constexpr std::string_view kAtom = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
  return Cat("(?=[^@]{1,64}@)(?:", kAtom, R"((?:\.)", kAtom, R"re()*|"[ !#-\[\]-~]+")@(?:)re",
             HostnamePattern(), R"(|\[)", Ipv4Pattern(), R"(\]))");
}

}  // namespace

std::optional<StringFormat> StringFormat::Find(std::string_view name) {
  if (name == "date") return StringFormat{DatePattern()};
  if (name == "time" || name == "date-time") {
    const std::string date = name == "time" ? "" : DatePattern() + "[Tt]";
    return StringFormat{.pattern = date + TimePattern(false), .lenient = date + TimePattern(true)};
  }
  if (name == "duration") return StringFormat{DurationPattern()};
  if (name == "uuid") return StringFormat{UuidPattern("")};
  if (name.size() == 5 && name >= "uuid1" && name <= "uuid8") {
    return StringFormat{UuidPattern(name.substr(4))};
  }
  if (name == "ipv4") return StringFormat{Ipv4Pattern()};
  if (name == "ipv6") return StringFormat{Ipv6Pattern()};
  if (name == "uri" || name == "uri-reference" || name == "iri" || name == "iri-reference") {
    return StringFormat{UriPattern(name.size() > 3, name[0] == 'i' ? InternationalChars() : "")};
  }
  if (name == "uri-template") return StringFormat{UriTemplatePattern()};
  constexpr std::string_view kPointer = "(?:/(?:[^~/]|~[01])*)*";
  if (name == "json-pointer") return StringFormat{std::string(kPointer)};
  if (name == "relative-json-pointer") {
    return StringFormat{Cat("(?:0|[1-9][0-9]*)(?:#|", kPointer, ")")};
  }
  if (name == "email") return StringFormat{EmailPattern(), 254, R"([^@]*@[\s\S]*)"};
  if (name == "hostname") return StringFormat{HostnamePattern(), 253};
  if (name == "regex" || name == "idn-email" || name == "idn-hostname") return std::nullopt;
  return StringFormat{};
}

}  // namespace sardine::grammar
