#include "engine/grammar/form.h"

#include <utility>

namespace sardine {

Form Form::Text(std::string text) { return {.kind = Kind::kText, .text = std::move(text)}; }

Form Form::Marker(std::string text) { return {.kind = Kind::kMarker, .text = std::move(text)}; }

Form Form::Regex(std::string pattern, std::string field) {
  return {.kind = Kind::kRegex, .text = std::move(pattern), .field = std::move(field)};
}

Form Form::Schema(Json schema, std::string field) {
  return {.kind = Kind::kSchema, .field = std::move(field), .schema = std::move(schema)};
}

Form Form::AnyObject() {
  return Schema(Json::Parse(R"({"type": "object"})", "").value(), "a JSON object");
}

Form Form::Space() { return Regex(R"([ \t\r\n]{0,16})", "whitespace"); }

Form Form::TextWithout(std::string marker) {
  return {.kind = Kind::kTextWithout, .text = std::move(marker)};
}

Form Form::Sequence(std::vector<Form> parts) {
  return {.kind = Kind::kSequence, .parts = std::move(parts)};
}

Form Form::Choice(std::vector<Form> parts) {
  return {.kind = Kind::kChoice, .parts = std::move(parts)};
}

Form Form::Optional(Form part) {
  Form form = Choice({Text("")});
  form.parts.push_back(std::move(part));
  return form;
}

Form Form::Repeat(Form part) {
  Form form = {.kind = Kind::kRepeat};
  form.parts.push_back(std::move(part));
  return form;
}

int64_t Form::Bytes() const {
  int64_t bytes = sizeof(Form) + text.size() + field.size();
  if (kind == Kind::kSchema) bytes += std::ssize(schema.Compact());
  for (const Form& part : parts) bytes += part.Bytes();
  return bytes;
}

}  // namespace sardine
