// Python's algorithms on strings. Indices count characters, and offsets count bytes. Each byte of a
// result is typed if its source was.
#pragma once

#include <optional>

#include "engine/text/chat/jinja/heap.h"

namespace sardine::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

// As str.isspace.
bool IsBlank(char32_t c);
bool IsLetter(char32_t c);
bool IsDigit(char32_t c);
bool IsPrintable(char32_t c);

std::string_view SkipBlanks(std::string_view text);
std::string_view DropLastBlanks(std::string_view text);

// Removes the first character of `text`, which is not empty, and gives it.
Text TakeChar(Text& text);
int64_t CountChars(Heap& heap, std::string_view text);
// Where a character starts, counting from the end if `index` is negative. The end itself is a
// place too. Nothing if the text is too short.
std::optional<size_t> CharOffset(Heap& heap, std::string_view text, int64_t index);

// An offset, or kNotFound.
size_t Find(Heap& heap, std::string_view text, std::string_view part);
size_t FindLast(Heap& heap, std::string_view text, std::string_view part);

// `chars` is a string, or none for white space.
Text StripLeft(Heap& heap, Text text, const Value& chars);
Text StripRight(Heap& heap, Text text, const Value& chars);
Text Strip(Heap& heap, Text text, const Value& chars);

// `separator` is a string, or none for runs of white space. A negative `limit` is no limit.
List Split(Heap& heap, Text text, const Value& separator, int64_t limit);
List SplitFromRight(Heap& heap, Text text, const Value& separator, int64_t limit);
List SplitLines(Heap& heap, Text text, bool keep_ends);
Text Replace(Heap& heap, Text text, Text from, Text to, int64_t limit);
// The items must be strings.
Text Join(Heap& heap, Text separator, List items);

enum class Align { kLeft, kRight, kCenter };
Text Pad(Heap& heap, Text text, int64_t width, Align align, Text fill);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,  // As str.title: a word is a run of letters.
  kWords,  // As the filter `title`: a word follows white space, a hyphen or an opening bracket.
};
Text ChangeCase(Heap& heap, Text text, Case to);
// As str.isupper and str.islower.
bool HasOnlyCase(Heap& heap, std::string_view text, bool upper);

}  // namespace sardine::jinja
