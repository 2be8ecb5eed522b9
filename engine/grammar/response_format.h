// What a structured output must look like: a schema, a regex, or a tool call built from them.
// See docs/schemas.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"

namespace sardine::grammar {

// A value that is cheap to build. Nothing is checked until it is compiled.
struct ResponseFormat {
  enum class Kind : char {
    kText,
    kMarker,
    kRegex,
    kSchema,
    kTextWithout,
    kSequence,
    kChoice,
    kRepeat
  };

  // Exactly these bytes, by ordinary tokens.
  static ResponseFormat Text(std::string text);
  // Such as <tool_call>: by the token with exactly that text, be it special, or by ordinary tokens.
  static ResponseFormat Marker(std::string text);
  // The pattern must match the whole. `field` starts each error message.
  static ResponseFormat Regex(std::string pattern, std::string field);
  // One JSON value, with no whitespace before or after. `schema` may lie within a larger document,
  // and "#" in a $ref is `schema` itself. Errors give `field` and the path within the schema.
  static ResponseFormat Schema(Json schema, std::string field);
  static ResponseFormat AnyObject();
  // Up to 16 characters of whitespace, maybe none.
  static ResponseFormat Space();
  // Any valid UTF-8, maybe empty, that does not contain the marker.
  static ResponseFormat TextWithout(std::string marker);

  static ResponseFormat Sequence(std::vector<ResponseFormat> parts);
  static ResponseFormat Choice(std::vector<ResponseFormat> parts);
  static ResponseFormat Optional(ResponseFormat part);
  // Zero or more times.
  static ResponseFormat Repeat(ResponseFormat part);

  // About the memory that it keeps alive.
  int64_t Bytes() const;

  Kind kind = Kind::kText;
  std::string text;
  std::string field;
  Json schema;
  std::vector<ResponseFormat> parts;
};

}  // namespace sardine::grammar
