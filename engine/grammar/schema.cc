#include "engine/grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"

namespace sardine::grammar {
namespace {

// They say nothing of what is valid. Definitions are read when they are referred to.
constexpr std::string_view kAnnotations[] = {"$anchor",
                                             "$comment",
                                             "$defs",
                                             "$id",
                                             "$schema",
                                             "contentEncoding",
                                             "contentMediaType",
                                             "contentSchema",
                                             "default",
                                             "definitions",
                                             "deprecated",
                                             "description",
                                             "discriminator",
                                             "enumNames",
                                             "errorMessage",
                                             "example",
                                             "examples",
                                             "externalDocs",
                                             "id",
                                             "markdownDescription",
                                             "readOnly",
                                             "title",
                                             "writeOnly",
                                             "xml"};

bool IsAnnotation(std::string_view keyword) {
  return keyword.starts_with("x-") || std::ranges::count(kAnnotations, keyword) > 0;
}

absl::Status NotEnforced(const Json& value, std::string_view why = "") {
  return UnsupportedField(FieldOf(value), " is not supported", why);
}

absl::Status CheckIsArray(const Json& value) {
  if (value.IsArray()) return absl::OkStatus();
  return InvalidField(FieldOf(value), " must be an array, not ", value.Brief());
}

absl::StatusOr<Exact> ReadExact(const Json& value) {
  ASSIGN_OR_RETURN(const double rounded, value.Number());
  if (!value.IsInteger()) return rounded;
  return rounded < 0 ? static_cast<Exact>(*value.Int(INT64_MIN, 0))
                     : static_cast<Exact>(*value.Uint64());
}

absl::Status ReadCount(const Json& value, bool is_min, Bounds& bounds) {
  ASSIGN_OR_RETURN(const double count, value.Number());
  if (count < 0 || count != std::floor(count)) {
    return InvalidField(FieldOf(value), " must be a whole number, not ", value.Brief());
  }
  (is_min ? bounds.min : bounds.max) = static_cast<int32_t>(std::min<double>(count, kUnbounded));
  return absl::OkStatus();
}

absl::StatusOr<TypeSet> ReadTypeName(const Json& value) {
  ASSIGN_OR_RETURN(const std::string name, value.String());
  if (name == "null") return kNullType;
  if (name == "boolean") return kTrueType | kFalseType;
  if (name == "integer") return kIntegerType;
  if (name == "number") return kNumberTypes;
  if (name == "string") return kStringType;
  if (name == "array") return kArrayType;
  if (name == "object") return kObjectType;
  return InvalidField(FieldOf(value), " is not a type: ", value.Brief());
}

absl::StatusOr<TypeSet> ReadTypes(const Json& value) {
  if (!value.IsArray()) return ReadTypeName(value);
  TypeSet types = 0;
  RETURN_IF_ERROR(value.ForEach([&](const Json& name) {
    ASSIGN_OR_RETURN(const TypeSet type, ReadTypeName(name));
    types |= type;
    return absl::OkStatus();
  }));
  return types;
}

// In draft 4, exclusiveMinimum is a flag on minimum.
absl::Status ReadLimit(const std::string& keyword, const Json& value, Subschema& schema) {
  const bool is_min = keyword.ends_with("inimum");
  const bool is_exclusive = keyword.starts_with("exclusive");
  if (is_exclusive && value.IsBool()) return absl::OkStatus();
  const Json flag = schema.source[is_min ? "exclusiveMinimum" : "exclusiveMaximum"];
  const bool exclusive = is_exclusive || (flag.IsBool() && *flag.Bool());
  ASSIGN_OR_RETURN(const Exact limit, ReadExact(value));
  is_min ? schema.range.RaiseMin(limit, exclusive) : schema.range.LowerMax(limit, exclusive);
  return absl::OkStatus();
}

absl::Status ReadMultiple(const Json& value, Subschema& schema) {
  ASSIGN_OR_RETURN(const double multiple, value.Number());
  if (multiple <= 0) return InvalidField(FieldOf(value), " must be above 0, not ", value.Brief());
  if (multiple > kMaxMultiple || multiple != std::floor(multiple)) {
    return NotEnforced(value, Cat(" unless it is a whole number up to ", kMaxMultiple));
  }
  schema.range.multiple = static_cast<int64_t>(multiple);
  return absl::OkStatus();
}

absl::Status ReadFormat(const Json& value, Subschema& schema) {
  ASSIGN_OR_RETURN(const std::string name, value.String());
  if (name == "int32" || name == "int64") {
    const Exact end = name == "int32" ? 0x1p31 : 0x1p63;
    schema.range.RaiseMin(-end, /*exclusive=*/false);
    schema.range.LowerMax(end, /*exclusive=*/true);
    return absl::OkStatus();
  }
  std::optional<StringFormat> format = StringFormat::Find(name, schema.source.Has("pattern"));
  if (!format) return UnsupportedField(FieldOf(value), " ", value.Brief(), " is not supported");
  schema.format = *std::move(format);
  return absl::OkStatus();
}

// Undoes the escapes of a URI's fragment, or with `tildes` those of a step in a JSON pointer.
std::string UnescapePointer(std::string_view text, bool tildes) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i, 3);
    uint8_t byte = 0;
    if (tildes && (rest.starts_with("~0") || rest.starts_with("~1"))) {
      plain += text[++i] == '0' ? '~' : '/';
    } else if (!tildes && rest.size() == 3 && rest[0] == '%' &&
               std::from_chars(&rest[1], rest.data() + 3, byte, 16).ptr == rest.data() + 3) {
      plain += static_cast<char>(byte);
      i += 2;
    } else {
      plain += text[i];
    }
  }
  return plain;
}

class SchemaReader {
 public:
  SchemaReader(const Json& root, Budget& budget) : root_(root), budget_(budget) {}

  absl::StatusOr<Subschemas> Read() && {
    schemas_.push_back({.asserts = true, .types = kNullType});
    schemas_.push_back({.asserts = true, .types = 0});
    Refer(root_);
    while (!unread_.empty()) {
      if (!budget_.Spend(1)) return budget_.status();
      Subschema& schema = schemas_[unread_.front()];
      unread_.pop_front();
      RETURN_IF_ERROR(ReadSubschema(schema));
    }
    return std::move(schemas_);
  }

 private:
  SchemaId Add(Subschema schema) {
    budget_.Spend(40);
    schemas_.push_back(std::move(schema));
    return schemas_.size() - 1;
  }

  // The id of a schema, which will be read in its turn.
  SchemaId Refer(const Json& source) {
    const auto [id, added] = ids_.try_emplace(source.place(), schemas_.size());
    if (added) unread_.push_back(Add({.source = source}));
    return id->second;
  }

  absl::StatusOr<std::vector<SchemaId>> ReferEach(const Json& list) {
    RETURN_IF_ERROR(CheckIsArray(list));
    std::vector<SchemaId> ids;
    RETURN_IF_ERROR(list.ForEach([&](const Json& source) {
      ids.push_back(Refer(source));
      return absl::OkStatus();
    }));
    return ids;
  }

  absl::Status ReadSubschema(Subschema& schema) {
    const Json& source = schema.source;
    if (source.IsBool()) {
      if (!*source.Bool()) schema.choices.push_back({kNothing});
      return absl::OkStatus();
    }
    if (!source.IsObject()) {
      return InvalidField(FieldOf(source), " must be a schema, not ", source.Brief());
    }
    RETURN_IF_ERROR(CheckBase(source));
    return source.ForEachMember([&](const std::string& keyword, const Json& value) {
      return IsAnnotation(keyword) ? absl::OkStatus() : ReadCombinator(keyword, value, schema);
    });
  }

  // An inner $id starts a document of its own, in which "#" is no longer the root.
  absl::Status CheckBase(const Json& source) {
    if (!source.Has("$id") || source.place() == root_.place()) return absl::OkStatus();
    const std::string text = source.Compact();
    budget_.Spend(text.size() / 4);
    if (source["$id"].Brief().starts_with("\"#") || !absl::StrContains(text, R"("$ref":)")) {
      return absl::OkStatus();
    }
    return NotEnforced(source["$id"], " around a $ref, except at the root");
  }

  // This and the next two each pass on the keywords that are not theirs.
  absl::Status ReadCombinator(const std::string& keyword, const Json& value, Subschema& schema) {
    if (keyword == "$ref") {
      ASSIGN_OR_RETURN(const Json target, Resolve(value));
      schema.choices.push_back({Refer(target)});
    } else if (keyword == "allOf") {
      ASSIGN_OR_RETURN(const std::vector<SchemaId> ids, ReferEach(value));
      for (const SchemaId id : ids) schema.choices.push_back({id});
    } else if (keyword == "anyOf") {
      ASSIGN_OR_RETURN(schema.choices.emplace_back(), ReferEach(value));
    } else if (keyword == "oneOf") {
      ASSIGN_OR_RETURN(schema.one_of, ReferEach(value));
      schema.choices.push_back(schema.one_of);
      // Pydantic needs the tag even where a branch has a default for it.
      if (const Json tag = schema.source["discriminator"]["propertyName"]; tag.IsString()) {
        schema.required.push_back(*tag.String());
        schema.asserts = true;
      }
    } else if (keyword == "not") {  // zod writes {"not": {}} for what is undefined.
      if (value.IsObject() ? value.size() > 0 : !value.IsBool()) return NotEnforced(value);
      if (value.IsObject() || *value.Bool()) schema.choices.push_back({kNothing});
    } else if (keyword == "const") {
      schema.values.push_back(AddValues({value}));
    } else if (keyword == "enum") {
      RETURN_IF_ERROR(CheckIsArray(value));
      schema.values.push_back(AddValues(Elements(value)));
    } else if (keyword == "nullable") {
      ASSIGN_OR_RETURN(schema.nullable, value.Bool());
    } else {
      schema.asserts = true;
      return ReadStructure(keyword, value, schema);
    }
    return absl::OkStatus();
  }

  absl::Status ReadStructure(const std::string& keyword, const Json& value, Subschema& schema) {
    if (keyword == "properties") {
      return value.ForEachMember([&](const std::string& name, const Json& property) {
        schema.order.push_back(name);
        schema.properties[name] = Refer(property);
        return absl::OkStatus();
      });
    }
    if (keyword == "required") {
      return value.ForEach([&](const Json& name) {
        ASSIGN_OR_RETURN(schema.required.emplace_back(), name.String());
        return absl::OkStatus();
      });
    }
    if (keyword == "additionalProperties") {
      schema.additional = Refer(value);
    } else if (keyword == "propertyNames") {
      schema.names = Refer(value);
    } else if (keyword == "prefixItems" || (keyword == "items" && value.IsArray())) {
      if (!schema.prefix.empty()) return InvalidField(FieldOf(value), " gives a second tuple");
      ASSIGN_OR_RETURN(schema.prefix, ReferEach(value));
    } else if (keyword == "items") {
      schema.items = Refer(value);
    } else if (keyword == "additionalItems") {
      if (schema.source["items"].IsArray()) schema.items = Refer(value);
    } else {
      return ReadScalar(keyword, value, schema);
    }
    return absl::OkStatus();
  }

  static absl::Status ReadScalar(const std::string& keyword, const Json& value, Subschema& schema) {
    const bool is_min = keyword.starts_with("min");
    if (keyword == "minItems" || keyword == "maxItems") {
      return ReadCount(value, is_min, schema.count);
    }
    if (keyword == "minLength" || keyword == "maxLength") {
      return ReadCount(value, is_min, schema.length);
    }
    if (keyword == "minimum" || keyword == "exclusiveMinimum" || keyword == "maximum" ||
        keyword == "exclusiveMaximum") {
      return ReadLimit(keyword, value, schema);
    }
    if (keyword == "multipleOf") return ReadMultiple(value, schema);
    if (keyword == "format") return ReadFormat(value, schema);
    if (keyword == "type") {
      ASSIGN_OR_RETURN(schema.types, ReadTypes(value));
      return absl::OkStatus();
    }
    if (keyword == "pattern") {
      schema.pattern = value;
      return value.String().status();
    }
    const bool idle = (keyword == "uniqueItems" && value.Brief() == "false") ||
                      (keyword == "minProperties" && value.Brief() == "0");
    return idle ? absl::OkStatus() : NotEnforced(value);
  }

  static std::vector<Json> Elements(const Json& array) {
    std::vector<Json> elements;
    array
        .ForEach([&](const Json& element) {
          elements.push_back(element);
          return absl::OkStatus();
        })
        .IgnoreError();
    return elements;
  }

  absl::StatusOr<Json> Resolve(const Json& reference) {
    ASSIGN_OR_RETURN(const std::string uri, reference.String());
    const std::string pointer = UnescapePointer(uri, /*tildes=*/false);
    if (pointer != "#" && !pointer.starts_with("#/")) {
      return NotEnforced(reference, " unless it is # or starts with #/");
    }
    Json target = root_;
    for (size_t slash = 1, end = 0; slash < pointer.size(); slash = end) {
      end = std::min(pointer.find('/', slash + 1), pointer.size());
      const std::string step =
          UnescapePointer(pointer.substr(slash + 1, end - slash - 1), /*tildes=*/true);
      size_t index = SIZE_MAX;
      const char* last = step.data() + step.size();
      if (target.Has(step)) {
        target = target[step];
      } else if (target.IsArray() && std::from_chars(step.data(), last, index).ptr == last &&
                 index < target.size()) {
        if (!budget_.Spend(target.size())) return budget_.status();
        target = Elements(target)[index];
      } else {
        return InvalidField(FieldOf(reference), " points to nothing: ", reference.Brief());
      }
    }
    return target;
  }

  // Schemas that between them fit just these values: one for each container and one for the rest.
  std::vector<SchemaId> AddValues(const std::vector<Json>& values) {
    std::vector<SchemaId> ids;
    std::vector<ListedNumber> numbers;
    std::vector<std::string> words;
    TypeSet types = 0;
    for (const Json& value : values) {
      if (!budget_.Spend(10)) break;
      if (value.IsArray() || value.IsObject()) ids.push_back(AddContainer(value));
      if (value.IsNull()) types |= kNullType;
      if (value.IsBool()) types |= *value.Bool() ? kTrueType : kFalseType;
      if (value.IsNumber()) numbers.push_back({*ReadExact(value), value.Brief()});
      if (value.IsString()) words.push_back(*value.String());
    }
    if (!numbers.empty()) types |= kNumberTypes;
    if (!words.empty()) types |= kStringType;
    if (types == 0) return ids;
    std::ranges::sort(numbers, {}, &ListedNumber::value);
    std::ranges::sort(words);
    ids.push_back(Add({.asserts = true,
                       .types = types,
                       .numbers = std::move(numbers),
                       .words = std::move(words)}));
    return ids;
  }

  SchemaId AddContainer(const Json& value) {
    Subschema schema = {.asserts = true, .types = value.IsArray() ? kArrayType : kObjectType};
    const auto only = [&](const Json& part) {
      const std::vector<SchemaId> ids = AddValues({part});
      return ids.empty() ? kNothing : ids[0];
    };
    if (value.IsArray()) {
      for (const Json& element : Elements(value)) schema.prefix.push_back(only(element));
      schema.count.min = schema.count.max = value.size();
      return Add(std::move(schema));
    }
    value
        .ForEachMember([&](const std::string& name, const Json& member) {
          schema.order.push_back(name);
          schema.properties[name] = only(member);
          return absl::OkStatus();
        })
        .IgnoreError();
    schema.required = schema.order;
    schema.additional = kNothing;
    return Add(std::move(schema));
  }

  const Json& root_;
  Budget& budget_;
  Subschemas schemas_;
  absl::flat_hash_map<uint32_t, SchemaId> ids_;  // By Json::place.
  std::deque<SchemaId> unread_;
};

}  // namespace

absl::StatusOr<Subschemas> ReadSchema(const Json& root, Budget& budget) {
  return SchemaReader(root, budget).Read();
}

}  // namespace sardine::grammar
