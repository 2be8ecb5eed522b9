// A pattern is a piece of a reply as a template writes it, with slots for what varies. It matches
// whatever differs from it only in whitespace.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "engine/grammar/response_format.h"

namespace sardine::tools {

inline constexpr size_t kMaxToolNameBytes = 128;

inline constexpr char kKeySlot = grammar::Notation::kKey;  // An argument's name.
inline constexpr char kNameSlot = '\x02';                  // The name of a tool that is offered.
inline constexpr char kIdSlot = '\x03';                    // A call's id.
inline constexpr char kIndexSlot = '\x04';                 // A call's number.
inline constexpr char kAnySlot = '\x05';                   // A few words, or none.

inline bool IsSlot(char c) { return c >= kKeySlot && c <= kAnySlot; }
inline bool HasSlot(std::string_view pattern, char slot) {
  return pattern.find(slot) != std::string_view::npos;
}
std::string Filled(std::string_view pattern, char slot, std::string_view text);

// The schemas of the tools that may be called, by name.
using ToolSchemas = std::map<std::string, Json, std::less<>>;

struct MatchContext {
  const ToolSchemas* tools = nullptr;
  std::string_view key;  // What kKeySlot must be. If it is empty, any name will do.
  bool ended = false;    // Whether no more text will come.
};

struct Match {
  enum Kind { kNo, kMaybe, kYes };  // kMaybe if the text ends before that is certain.

  Kind kind = kNo;
  size_t size = 0;
  std::string_view name;  // These two point into the text.
  std::string_view key;
  size_t which = 0;  // Of several patterns.
};

// Whether `text` starts with the pattern, which has no whitespace at its ends. The work is bounded
// by the pattern's size. More text never changes kYes or kNo.
Match MatchPattern(std::string_view pattern, std::string_view text, const MatchContext& context);

// The first pattern that may match. At the end of the text, one that does goes before one that
// might have.
Match MatchFirst(std::span<const std::string> patterns, std::string_view text,
                 const MatchContext& context);

}  // namespace sardine::tools
