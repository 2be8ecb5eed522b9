#include "engine/grammar/response_format.h"

#include <utility>

namespace sardine::grammar {

ResponseFormat ResponseFormat::Text(std::string text) {
  return {.kind = Kind::kText, .text = std::move(text)};
}

ResponseFormat ResponseFormat::Marker(std::string text) {
  return {.kind = Kind::kMarker, .text = std::move(text)};
}

ResponseFormat ResponseFormat::Regex(std::string pattern, std::string field) {
  return {.kind = Kind::kRegex, .text = std::move(pattern), .field = std::move(field)};
}

ResponseFormat ResponseFormat::Schema(Json schema, std::string field) {
  return {.kind = Kind::kSchema, .field = std::move(field), .schema = std::move(schema)};
}

ResponseFormat ResponseFormat::AnyObject() {
  return Schema(Json::Parse(R"({"type": "object"})", "").value(), "a JSON object");
}

ResponseFormat ResponseFormat::Space() { return Regex(R"([ \t\r\n]{0,16})", "whitespace"); }

ResponseFormat ResponseFormat::TextWithout(std::string marker) {
  return {.kind = Kind::kTextWithout, .text = std::move(marker)};
}

ResponseFormat ResponseFormat::Sequence(std::vector<ResponseFormat> parts) {
  return {.kind = Kind::kSequence, .parts = std::move(parts)};
}

ResponseFormat ResponseFormat::Choice(std::vector<ResponseFormat> parts) {
  return {.kind = Kind::kChoice, .parts = std::move(parts)};
}

ResponseFormat ResponseFormat::Optional(ResponseFormat part) {
  ResponseFormat format = Choice({Text("")});
  format.parts.push_back(std::move(part));
  return format;
}

ResponseFormat ResponseFormat::Repeat(ResponseFormat part) {
  ResponseFormat format = {.kind = Kind::kRepeat};
  format.parts.push_back(std::move(part));
  return format;
}

int64_t ResponseFormat::Bytes() const {
  int64_t bytes = sizeof(ResponseFormat) + text.size() + field.size() + schema.DocumentBytes();
  for (const ResponseFormat& part : parts) bytes += part.Bytes();
  return bytes;
}

}  // namespace sardine::grammar
