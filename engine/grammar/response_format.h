// What a structured output must look like: a schema, a regex, or a tool call built from them.
// See docs/schemas.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/grammar/notation.h"

namespace sardine::grammar {

// A value that is cheap to build. Nothing is checked until it is compiled.
struct ResponseFormat {
  enum class Kind : char {
    kText,
    kMarker,
    kRegex,
    kSchema,
    kMembers,
    kTextWithout,
    kSequence,
    kChoice,
    kRepeat,
    kAfter
  };

  // Exactly these bytes, by ordinary tokens.
  static ResponseFormat Text(std::string text);
  // Such as <tool_call>, or "<|start|>assistant to=". Each special or marker token whose text is
  // within it (leftmost, then longest) is written only as that token, and the rest by ordinary
  // tokens. Nothing meets a marker that holds an EOS.
  static ResponseFormat Marker(std::string text);
  // The pattern must match the whole. `field` starts each error message.
  static ResponseFormat Regex(std::string pattern, std::string field);
  // One JSON value, with no whitespace before or after. `schema` may lie within a larger document,
  // and "#" in a $ref is `schema` itself. Errors give `field` and the path within the schema.
  // With `loose`, what we cannot enforce is passed over instead of refused.
  static ResponseFormat Schema(Json schema, std::string field, bool loose = false);
  // The members of an object of the schema, with no braces. An undeclared key is a word of ASCII
  // letters, digits, _ and -, which starts with a letter or _.
  static ResponseFormat Members(Json schema, std::string field, bool loose, Notation notation);
  static ResponseFormat AnyObject();
  // Up to 16 characters of whitespace, maybe none.
  static ResponseFormat Space();
  // Any valid UTF-8 by ordinary tokens, maybe empty, that contains none of the markers.
  static ResponseFormat TextWithout(std::vector<std::string> markers);

  static ResponseFormat Sequence(std::vector<ResponseFormat> parts);
  static ResponseFormat Choice(std::vector<ResponseFormat> parts);
  static ResponseFormat Optional(ResponseFormat part);
  // Zero or more times.
  static ResponseFormat Repeat(ResponseFormat part);
  // What is left of `format` once these bytes are written, as by a prefill. It is never a part.
  static ResponseFormat After(std::string written, ResponseFormat format);

  // About the memory that it keeps alive.
  int64_t Bytes() const;

  Kind kind = Kind::kText;
  std::string text;
  std::string field;
  Json schema;
  bool loose = false;
  std::shared_ptr<const Notation> notation;
  std::vector<ResponseFormat> parts;
};

}  // namespace sardine::grammar
