// Values as text, in Python's spelling. What came from the request stays marked as typed.
#pragma once

#include <optional>

#include "engine/text/chat/jinja/heap.h"

namespace sardine::jinja {

// A value that Python prints with its address, such as an iterator, is an error.
Text Str(Heap& heap, const Value& value);
Text Repr(Heap& heap, const Value& value);

// For HTML. Markup is left as it is, and the result is markup.
Value Escape(Heap& heap, const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<Text> indent;
  Text item_separator = {};
  Text key_separator = {};
  bool sort_keys = false;
};
Text ToJson(Heap& heap, const Value& value, const JsonStyle& style);

// `format % arguments`.
Text PercentFormat(Heap& heap, Text format, const Value& arguments);
// `format.format(...)`.
Text BraceFormat(Heap& heap, Text format, std::span<const Value> positional, const Dict& named);

}  // namespace sardine::jinja
