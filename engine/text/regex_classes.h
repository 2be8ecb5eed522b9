// Oniguruma's named classes of characters, in the terms of PCRE2.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sardine::text {

// Members are what stands between the brackets of a class. These are spelled out because PCRE2's \s
// takes U+180E too.
inline constexpr std::string_view kSpaceMembers =
    R"(\t-\r\x{20}\x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
inline constexpr std::string_view kHexDigitMembers = "0-9A-Fa-f";

// Of \w. Outside brackets only, it also takes the superscripts and fractions of Latin-1.
std::string WordMembers(bool in_brackets);

struct NamedClass {
  std::string members;
  bool negated = false;  // Whether it is every character but those.
};

// For a name as in [[:alpha:]].
std::optional<NamedClass> FindPosixClass(std::string_view name);
// For a name as in \p{Alpha}. None if it is not one that PCRE2 lacks or reads otherwise.
std::optional<NamedClass> FindPropertyClass(std::string_view name, bool in_brackets);
// What PCRE2 calls any other property: a category, a binary property, or else a script.
std::string PcreProperty(std::string_view name);

}  // namespace sardine::text
