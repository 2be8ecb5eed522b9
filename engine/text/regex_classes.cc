#include "engine/text/regex_classes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::text {
namespace {

// The ranges are old characters that gained the property after Unicode 14.
constexpr std::string_view kAlphaMembers =
    R"(\x{363}-\x{36F}\x{C04}\x{F82}\x{F83}\x{1DD3}-\x{1DE6}\x{11080}\x{11081}\p{Alphabetic})";
constexpr std::string_view kLowerMembers = R"(\x{10FC}\x{A7F2}-\x{A7F4}\x{AB69}\p{Lowercase})";

using Alias = std::pair<std::string_view, std::string_view>;

constexpr Alias kPosixAliases[] = {{"alphabetic", "alpha"}, {"lowercase", "lower"},
                                   {"uppercase", "upper"},  {"whitespace", "space"},
                                   {"wspace", "space"},     {"posixpunct", "punct"}};

constexpr Alias kCategoryNames[] = {
    {"letter", "L"},
    {"casedletter", "L&"},
    {"uppercaseletter", "Lu"},
    {"lowercaseletter", "Ll"},
    {"titlecaseletter", "Lt"},
    {"modifierletter", "Lm"},
    {"otherletter", "Lo"},
    {"mark", "M"},
    {"combiningmark", "M"},
    {"nonspacingmark", "Mn"},
    {"spacingmark", "Mc"},
    {"enclosingmark", "Me"},
    {"number", "N"},
    {"decimalnumber", "Nd"},
    {"letternumber", "Nl"},
    {"othernumber", "No"},
    {"punct", "P"},
    {"punctuation", "P"},
    {"connectorpunctuation", "Pc"},
    {"dashpunctuation", "Pd"},
    {"openpunctuation", "Ps"},
    {"closepunctuation", "Pe"},
    {"initialpunctuation", "Pi"},
    {"finalpunctuation", "Pf"},
    {"otherpunctuation", "Po"},
    {"symbol", "S"},
    {"mathsymbol", "Sm"},
    {"currencysymbol", "Sc"},
    {"modifiersymbol", "Sk"},
    {"othersymbol", "So"},
    {"separator", "Z"},
    {"spaceseparator", "Zs"},
    {"lineseparator", "Zl"},
    {"paragraphseparator", "Zp"},
    {"other", "C"},
    {"control", "Cc"},
    {"format", "Cf"},
    {"privateuse", "Co"},
    {"surrogate", "Cs"},
    {"unassigned", "Cn"},
};

constexpr std::string_view kBinaryProperties[] = {"any",
                                                  "asciihexdigit",
                                                  "emoji",
                                                  "emojicomponent",
                                                  "emojimodifier",
                                                  "emojimodifierbase",
                                                  "emojipresentation",
                                                  "extendedpictographic",
                                                  "hexdigit",
                                                  "ideographic",
                                                  "unifiedideograph"};

// In the name of a property, Oniguruma passes over case, spaces, hyphens and underscores.
std::string LooseName(std::string_view name) {
  std::string loose = absl::AsciiStrToLower(std::string(name));
  std::erase_if(loose, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return loose;
}

}  // namespace

std::string WordMembers(bool in_brackets) {
  return Cat(in_brackets ? "" : R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})",
             R"(\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})",
             R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc})");
}

std::optional<NamedClass> FindPosixClass(std::string_view name) {
  if (name == "alnum") return NamedClass{Cat(kAlphaMembers, R"(\p{Nd})")};
  if (name == "alpha") return NamedClass{Cat(kAlphaMembers)};
  if (name == "ascii") return NamedClass{R"(\x{0}-\x{7F})"};
  if (name == "blank") return NamedClass{R"(\t\p{Zs})"};
  if (name == "cntrl") return NamedClass{R"(\p{Cc})"};
  if (name == "digit") return NamedClass{R"(\p{Nd})"};
  if (name == "graph") return NamedClass{R"(\p{Z}\p{Cc}\p{Cn})", true};
  if (name == "lower") return NamedClass{Cat(kLowerMembers)};
  if (name == "print") return NamedClass{R"(\p{Zl}\p{Zp}\p{Cc}\p{Cn})", true};
  if (name == "punct") return NamedClass{R"(\p{P}\p{S})"};
  if (name == "space") return NamedClass{Cat(kSpaceMembers)};
  if (name == "upper") return NamedClass{R"(\p{Uppercase})"};
  if (name == "word") return NamedClass{WordMembers(/*in_brackets=*/true)};
  if (name == "xdigit") return NamedClass{Cat(kHexDigitMembers)};
  return std::nullopt;
}

std::optional<NamedClass> FindPropertyClass(std::string_view name, bool in_brackets) {
  const std::string loose = LooseName(name);
  if (loose == "punct") return std::nullopt;  // As a property it has no symbols.
  if (loose == "word") return NamedClass{WordMembers(in_brackets)};
  if (loose == "assigned") return NamedClass{R"(\p{Cn})", true};
  if (loose == "newline") return NamedClass{R"(\n)"};
  const auto* alias = std::ranges::find(kPosixAliases, loose, &Alias::first);
  return FindPosixClass(alias == std::end(kPosixAliases) ? loose : alias->second);
}

std::string PcreProperty(std::string_view name) {
  const std::string loose = LooseName(name);
  const auto* category = std::ranges::find(kCategoryNames, loose, &Alias::first);
  if (category != std::end(kCategoryNames)) return std::string(category->second);
  // A bare script name would also take what the script only shares, such as CJK punctuation.
  const bool script =
      loose.size() > 2 ? std::ranges::count(kBinaryProperties, loose) == 0 : loose == "yi";
  return Cat(script ? "sc:" : "", name);
}

}  // namespace sardine::text
