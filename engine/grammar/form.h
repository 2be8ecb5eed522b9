// What an output must look like. See docs/schemas.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/files/json.h"

namespace sardine {

// A value that is cheap to build. Nothing is checked until it is compiled.
struct Form {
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
  static Form Text(std::string text);
  // Such as <tool_call>: by the token with exactly that text, be it special, or by ordinary tokens.
  static Form Marker(std::string text);
  // The pattern must match the whole. `field` starts each error message.
  static Form Regex(std::string pattern, std::string field);
  // One JSON value, with no whitespace before or after. `schema` may lie within a larger document,
  // and "#" in a $ref is `schema` itself. Errors give `field` and the path within the schema.
  static Form Schema(Json schema, std::string field);
  static Form AnyObject();
  // Up to 16 characters of whitespace, maybe none.
  static Form Space();
  // Any valid UTF-8, maybe empty, that does not contain the marker.
  static Form TextWithout(std::string marker);

  static Form Sequence(std::vector<Form> parts);
  static Form Choice(std::vector<Form> parts);
  static Form Optional(Form part);
  // Zero or more times.
  static Form Repeat(Form part);

  // About its size.
  int64_t Bytes() const;

  Kind kind = Kind::kText;
  std::string text;
  std::string field;
  Json schema;
  std::vector<Form> parts;
};

}  // namespace sardine
