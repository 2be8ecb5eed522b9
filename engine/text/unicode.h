// Unicode's character classes and normal forms. All text here is valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace sardine::text {

bool IsSpace(char32_t c);        // The White_Space property.
bool IsNumber(char32_t c);       // Category N.
bool IsMark(char32_t c);         // Category M.
bool IsAccent(char32_t c);       // Category Mn.
bool IsControl(char32_t c);      // Categories Cc, Cf and Co.
bool IsPunctuation(char32_t c);  // Category P, and the symbols of ASCII.
bool IsWordChar(char32_t c);     // Alphabetic, a mark, a decimal digit, a connector or a joiner.

std::string_view StripLeadingSpace(std::string_view text);
std::string_view StripTrailingSpace(std::string_view text);

// The bytes in the first extended grapheme cluster of `text`, which is not empty.
size_t GraphemeSize(std::string_view text);

// Character by character, so a final sigma gets no form of its own.
std::string ToLowercase(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

std::string ToNormalForm(std::string_view text, NormalForm form);

}  // namespace sardine::text
