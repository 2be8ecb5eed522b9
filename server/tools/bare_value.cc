#include "server/tools/bare_value.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/json_writer.h"
#include "base/status.h"
#include "engine/grammar/references.h"
#include "server/tools/atoms.h"
#include "server/tools/literal_reader.h"

namespace sardine::tools {
namespace {

using grammar::Notation;

constexpr unsigned kFraction = 1U << 6;  // Beside the bit of kNumber.
constexpr unsigned kAnyType = 127;
// That are looked at for one value, so that a schema with cycles or many branches costs little.
constexpr size_t kMaxSchemas = 256;

Notation::Type TypeOf(const Json& value) {
  if (value.IsString()) return Notation::kString;
  if (value.IsNumber()) return Notation::kNumber;
  if (value.IsBool()) return Notation::kBoolean;
  if (value.IsNull()) return Notation::kNull;
  return value.IsArray() ? Notation::kArray : Notation::kObject;
}

unsigned BitsOf(const Json& value) {
  const double number = value.Number().value_or(0);
  return 1U << TypeOf(value) | (number == std::floor(number) ? 0 : kFraction);
}

unsigned NamedType(const Json& name) {
  constexpr std::string_view kNames[] = {"string", "number", "boolean", "null", "array", "object"};
  const std::string word = name.StringOr("").value_or("");
  const auto* found = std::ranges::find(kNames, word == "integer" ? "number" : word);
  return found == std::end(kNames) ? kAnyType
                                   : 1U << (found - kNames) | (word == "number" ? kFraction : 0);
}

// Any type, if there is no such list.
unsigned UnionOf(const Json& list, absl::FunctionRef<unsigned(const Json&)> types_of) {
  if (!list.IsArray()) return kAnyType;
  unsigned types = 0;
  list.ForEach([&](const Json& entry) {
        types |= types_of(entry);
        return absl::OkStatus();
      })
      .IgnoreError();
  return types;
}

// As JSON, if all of `text` is one value.
std::optional<std::pair<std::string, Json>> Literal(std::string_view text) {
  const TokenCodes none;
  Unread unread = {Trimmed(text), /*ended=*/true};
  std::string json;
  if (LiteralReader(none, "").Read(unread, json) != Progress::kEnded || !unread.text.empty()) {
    return std::nullopt;
  }
  const absl::StatusOr<Json> value = Json::Parse(json, "");
  if (!value.ok()) return std::nullopt;
  return std::pair(std::move(json), *value);
}

struct Element {
  std::string_view name;
  std::string_view content;
};

// Empty unless `text` is nothing but elements.
std::vector<Element> Elements(std::string_view text) {
  std::vector<Element> elements;
  for (text = Trimmed(text); !text.empty(); text.remove_prefix(SkipSpace(text))) {
    const size_t start = text.find('>') + 1;
    if (text[0] != '<' || start == 0) return {};
    const std::string_view open = text.substr(0, start);
    const std::string close = Cat("</", open.substr(1));
    size_t end = start;
    for (int depth = 1; depth > 0; ++end) {
      end = text.find('<', end);
      if (end == std::string_view::npos) return {};
      depth += text.substr(end).starts_with(open)    ? 1
               : text.substr(end).starts_with(close) ? -1
                                                     : 0;
    }
    elements.push_back({open.substr(1, start - 2), text.substr(start, end - 1 - start)});
    text.remove_prefix(end - 1 + close.size());
  }
  return elements;
}

std::string Tagged(std::string_view text, const ValueSchema& schema, int depth) {
  const bool nests = schema.Allows(Notation::kArray) || schema.Allows(Notation::kObject);
  if (IsBlank(text) && nests && !schema.Allows(Notation::kString)) {
    return schema.Allows(Notation::kArray) ? "[]" : "{}";
  }
  const std::vector<Element> elements =
      nests && depth < Json::kMaxDepth ? Elements(text) : std::vector<Element>();
  if (elements.empty()) return BareValue(text, schema);
  const bool array = schema.Allows(Notation::kArray) &&
                     (!schema.Allows(Notation::kObject) || elements[0].name == "item");
  JsonWriter json;
  array ? json.BeginArray() : json.BeginObject();
  for (const auto& [name, content] : elements) {
    if (!array) json.Key(name);
    json.Raw(Tagged(content, array ? schema.Item() : schema.Member(name), depth + 1));
  }
  return (array ? json.EndArray() : json.EndObject()).Take();
}

}  // namespace

struct ValueSchema::Root {
  explicit Root(const Json& schema) : references(schema, "$id", budget) {}

  grammar::Budget budget{nullptr, grammar::Budget::kSteps};
  grammar::References references;
};

ValueSchema::ValueSchema(const Json& root) : ValueSchema(std::make_shared<Root>(root), {root}) {}

// Of several declarations, one that gives no type only adds a rule to the others.
ValueSchema::ValueSchema(std::shared_ptr<Root> root, const std::vector<Json>& schemas)
    : root_(std::move(root)) {
  for (const Json& schema : schemas) {
    if (const unsigned types = Add(schema); types != kAnyType) types_ |= types;
  }
  if (types_ == 0) types_ = kAnyType;
}

bool ValueSchema::AllowsLike(const Json& value) const { return (BitsOf(value) & ~types_) == 0; }

unsigned ValueSchema::Add(const Json& schema) {
  if (!schema.IsObject() || schemas_.size() >= kMaxSchemas) return kAnyType;
  schemas_.push_back(schema);
  const auto add = [&](const Json& other) { return Add(other); };
  const Json type = schema["type"];
  unsigned types = type.IsString() ? NamedType(type) : UnionOf(type, NamedType);
  types &= UnionOf(schema["enum"], BitsOf);
  if (schema.Has("const")) types &= BitsOf(schema["const"]);
  types &= UnionOf(schema["anyOf"], add);
  types &= UnionOf(schema["oneOf"], add);
  UnionOf(schema["allOf"], [&](const Json& other) { return types &= Add(other); });
  if (schema["$ref"].IsString()) {
    types &= Add(root_->references.Resolve(schema["$ref"]).value_or(Json()));
  }
  return schema["nullable"].BoolOr(false).value_or(false) ? types | 1U << Notation::kNull : types;
}

ValueSchema ValueSchema::Member(std::string_view name) const {
  std::vector<Json> declared;
  std::vector<Json> others;
  for (const Json& schema : schemas_) {
    if (schema["properties"].Has(name)) declared.push_back(schema["properties"][name]);
    if (schema["additionalProperties"].IsObject()) others.push_back(schema["additionalProperties"]);
    // Any of them may be the one that the name matches.
    schema["patternProperties"]
        .ForEachMember([&](const std::string& /*pattern*/, const Json& value) {
          if (others.size() < kMaxSchemas) others.push_back(value);
          return absl::OkStatus();
        })
        .IgnoreError();
  }
  return {root_, declared.empty() ? others : declared};
}

ValueSchema ValueSchema::Item() const {
  std::vector<Json> items;
  for (const Json& schema : schemas_) {
    if (schema["items"].IsObject()) items.push_back(schema["items"]);
  }
  return {root_, items};
}

std::string BareValue(std::string_view text, const ValueSchema& schema) {
  const bool may_be_text = schema.Allows(Notation::kString);
  const auto literal = Literal(text);
  // Quotes within a bare string are part of it.
  if (literal &&
      (!may_be_text || (!literal->second.IsString() && schema.AllowsLike(literal->second)))) {
    return literal->first;
  }
  return JsonWriter().String(text).Take();
}

std::string TaggedValue(std::string_view text, const ValueSchema& schema) {
  return Tagged(text, schema, 0);
}

}  // namespace sardine::tools
