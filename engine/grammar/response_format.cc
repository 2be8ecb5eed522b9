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

ResponseFormat ResponseFormat::Schema(Json schema, std::string field, bool loose) {
  return {.kind = Kind::kSchema,
          .field = std::move(field),
          .schema = std::move(schema),
          .loose = loose};
}

ResponseFormat ResponseFormat::Members(Json schema, std::string field, bool loose,
                                       Notation notation) {
  ResponseFormat format = Schema(std::move(schema), std::move(field), loose);
  format.kind = Kind::kMembers;
  format.notation = std::make_shared<const Notation>(std::move(notation));
  return format;
}

ResponseFormat ResponseFormat::AnyObject() {
  return Schema(Json::Parse(R"({"type": "object"})", "").value(), "a JSON object");
}

ResponseFormat ResponseFormat::Space() { return Regex(R"([ \t\r\n]{0,16})", "whitespace"); }

ResponseFormat ResponseFormat::TextWithout(std::vector<std::string> markers) {
  ResponseFormat format = {.kind = Kind::kTextWithout};
  for (std::string& marker : markers) format.parts.push_back(Text(std::move(marker)));
  return format;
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

ResponseFormat ResponseFormat::After(std::string written, ResponseFormat format) {
  ResponseFormat rest = {.kind = Kind::kAfter, .text = std::move(written)};
  rest.parts.push_back(std::move(format));
  return rest;
}

int64_t ResponseFormat::Bytes() const {
  int64_t bytes = sizeof(ResponseFormat) + text.size() + field.size() + schema.DocumentBytes();
  for (const ResponseFormat& part : parts) bytes += part.Bytes();
  return bytes;
}

}  // namespace sardine::grammar
