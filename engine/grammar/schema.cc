#include "engine/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "engine/grammar/references.h"

namespace sardine::grammar {
namespace {

// Drafts are numbered by their names: 4, 6, 7, 2019 and 2020.
constexpr int kNoDraft = 9999;

int DraftOf(const Json& root) {
  const std::string uri = root["$schema"].StringOr("").value_or("");
  for (const int draft : {4, 6, 7}) {
    if (absl::StrContains(uri, Cat("json-schema.org/draft-0", draft, "/"))) return draft;
  }
  for (const int draft : {2019, 2020}) {
    if (absl::StrContains(uri, Cat("json-schema.org/draft/", draft))) return draft;
  }
  return kNoDraft;
}

// Outside its drafts a keyword is unknown, and means nothing. With no draft all are known.
bool IsInDraft(std::string_view keyword, int draft) {
  constexpr std::pair<std::string_view, int> kSince[] = {{"const", 6},
                                                         {"contains", 6},
                                                         {"propertyNames", 6},
                                                         {"if", 7},
                                                         {"dependentRequired", 2019},
                                                         {"dependentSchemas", 2019},
                                                         {"minContains", 2019},
                                                         {"maxContains", 2019},
                                                         {"unevaluatedItems", 2019},
                                                         {"unevaluatedProperties", 2019},
                                                         {"prefixItems", 2020},
                                                         {"nullable", kNoDraft}};
  return std::ranges::none_of(
      kSince, [&](const auto& since) { return since.first == keyword && draft < since.second; });
}

constexpr std::string_view kOutlineKeywords[] = {
    "$ref",        "additionalItems", "additionalProperties",
    "anyOf",       "const",           "enum",
    "items",       "nullable",        "oneOf",
    "prefixItems", "properties",      "required",
    "type"};
// They bring in schemas whose members or elements count as evaluated.
constexpr std::string_view kInPlaceKeywords[] = {
    "$ref", "allOf", "anyOf", "contains", "dependencies", "dependentSchemas", "if", "oneOf"};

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

// An integer beyond 64 bits was rounded when it was read, so we cannot write it back.
absl::Status CheckExact(const Json& listed) {
  if (listed.IsArray()) return listed.ForEach(CheckExact);
  if (listed.IsObject()) {
    return listed.ForEachMember(
        [](const std::string& /*key*/, const Json& value) { return CheckExact(value); });
  }
  const bool exact = listed.IsInteger() || std::abs(listed.Number().value_or(0)) < 0x1p63;
  return exact ? absl::OkStatus() : NotEnforced(listed, ", since it is beyond 64 bits");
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

absl::Status CheckIsSchema(const Json& value) {
  if (value.IsBool() || value.IsObject()) return absl::OkStatus();
  return InvalidField(FieldOf(value), " must be a schema, not ", value.Brief());
}

absl::StatusOr<std::vector<std::string>> ReadNames(const Json& list) {
  std::vector<std::string> names;
  RETURN_IF_ERROR(list.ForEach([&](const Json& name) {
    ASSIGN_OR_RETURN(names.emplace_back(), name.String());
    return absl::OkStatus();
  }));
  return names;
}

// OpenAPI's and Rust's names for integers: int32, uint8, uint and so on.
bool ReadIntegerFormat(std::string_view name, NumberRange& range) {
  const bool is_signed = !name.starts_with('u');
  name.remove_prefix(is_signed ? 0 : 1);
  for (const int bits : {8, 16, 32, 64, 128}) {
    if (name != Cat("int", bits) && (name != "int" || bits != 64)) continue;
    const Exact end = std::ldexp(Exact{1}, is_signed ? bits - 1 : bits);
    range.RaiseMin(is_signed ? -end : 0, /*exclusive=*/false);
    range.LowerMax(end, /*exclusive=*/true);
    return true;
  }
  return false;
}

absl::Status ReadFormat(const Json& value, Subschema& schema) {
  ASSIGN_OR_RETURN(const std::string name, value.String());
  if (ReadIntegerFormat(name, schema.range)) return absl::OkStatus();
  std::optional<StringFormat> format = StringFormat::Find(name);
  if (!format) return UnsupportedField(FieldOf(value), " ", value.Brief(), " is not supported");
  schema.format = *std::move(format);
  return absl::OkStatus();
}

class SchemaReader {
 public:
  SchemaReader(const Json& root, Rigor rigor, Patterns& patterns, Budget& budget)
      : root_(root),
        draft_(DraftOf(root)),
        rigor_(rigor),
        patterns_(patterns),
        budget_(budget),
        references_(root, draft_ == 4 ? "id" : "$id", budget) {}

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

  bool Heeds(const std::string& keyword, const Json& source) const {
    if (rigor_ == Rigor::kType) return keyword == "type" && source["type"].Brief() == "\"object\"";
    if (rigor_ == Rigor::kOutline &&
        (std::ranges::count(kOutlineKeywords, keyword) == 0 ||
         (keyword == "additionalProperties" && source.Has("patternProperties")))) {
      return false;
    }
    // Up to draft 7, a $ref stands for the whole of its schema.
    return IsInDraft(keyword, draft_) && (draft_ > 7 || keyword == "$ref" || !source.Has("$ref"));
  }

  absl::Status ReadSubschema(Subschema& schema) {
    const Json& source = schema.source;
    if (source.IsBool() && !*source.Bool() && rigor_ != Rigor::kType)
      schema.choices.push_back({kNothing});
    if (!source.IsObject()) return Excused(CheckIsSchema(source), schema);
    RETURN_IF_ERROR(source.ForEachMember([&](const std::string& keyword, const Json& value) {
      return Heeds(keyword, source) ? Excused(ReadCombinator(keyword, value, schema), schema)
                                    : absl::OkStatus();
    }));
    // Without some pattern, we cannot tell which members are additional.
    if (schema.patterned.size() < source["patternProperties"].size() && schema.vague) {
      schema.additional = Not(kNothing);
    }
    return absl::OkStatus();
  }

  absl::Status Excused(const absl::Status& status, Subschema& schema) const {
    schema.vague |= !status.ok();
    return rigor_ == Rigor::kStrict ? status : absl::OkStatus();
  }

  // A strict schema is refused for a pattern only once that is needed.
  absl::Status TryPattern(const std::string& pattern) {
    if (rigor_ == Rigor::kStrict) return absl::OkStatus();
    return patterns_.Find(pattern, Match::kAnywhere, Reading::kNarrow).status();
  }

  // This and the next four each pass on the keywords that are not theirs.
  absl::Status ReadCombinator(const std::string& keyword, const Json& value, Subschema& schema) {
    if (keyword == "$ref") {
      ASSIGN_OR_RETURN(const Json target, references_.Resolve(value));
      schema.choices.push_back({Refer(target)});
    } else if (keyword == "allOf") {
      ASSIGN_OR_RETURN(const std::vector<SchemaId> ids, ReferEach(value));
      for (const SchemaId id : ids) schema.choices.push_back({id});
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      ASSIGN_OR_RETURN(std::vector<SchemaId> ids, ReferEach(value));
      if (keyword == "oneOf" && rigor_ != Rigor::kOutline) schema.one_of = schema.choices.size();
      schema.choices.push_back(std::move(ids));
      // Pydantic needs the tag even where a branch has a default for it.
      const Json tag = schema.source["discriminator"]["propertyName"];
      if (keyword == "oneOf" && tag.IsString()) {
        schema.required.push_back(*tag.String());
        schema.asserts = true;
      }
    } else if (keyword == "not") {
      schema.choices.push_back({Not(Refer(value))});
    } else if (keyword == "const") {
      RETURN_IF_ERROR(CheckExact(value));
      schema.values.push_back(AddValues({value}));
    } else if (keyword == "enum") {
      RETURN_IF_ERROR(CheckIsArray(value));
      RETURN_IF_ERROR(CheckExact(value));
      schema.values.push_back(AddValues(ElementsOf(value)));
    } else if (keyword == "nullable") {
      schema.nullable = value.Brief() == "true";
    } else {
      return ReadCondition(keyword, value, schema);
    }
    return absl::OkStatus();
  }

  // `then` and `otherwise` may be kAbsent.
  void AddCondition(SchemaId condition, SchemaId then, SchemaId otherwise, Subschema& schema) {
    const auto both = [&](SchemaId first, SchemaId second) {
      return second == kAbsent ? first
                               : Add({.source = schema.source, .choices = {{first}, {second}}});
    };
    if (then == kAbsent && otherwise == kAbsent) return;
    schema.choices.push_back({both(condition, then), both(Not(condition), otherwise)});
  }

  absl::Status ReadCondition(const std::string& keyword, const Json& value, Subschema& schema) {
    const auto mention = [&](const std::string& name, const Json& /*unused*/) {
      schema.mentioned.push_back(name);
      schema.asserts = true;
      return absl::OkStatus();
    };
    if (keyword == "if") {
      const auto branch = [&](const char* name) {
        return schema.source.Has(name) ? Refer(schema.source[name]) : kAbsent;
      };
      const SchemaId then = branch("then");
      const SchemaId otherwise = branch("else");
      AddCondition(Refer(value), then, otherwise, schema);
      return value["properties"].ForEachMember(mention);
    }
    if (keyword != "dependencies" && keyword != "dependentRequired" &&
        keyword != "dependentSchemas") {
      return ReadObjectKeyword(keyword, value, schema);
    }
    return value.ForEachMember([&](const std::string& name, const Json& dependency) {
      Subschema with = {.source = schema.source, .asserts = true, .types = kObjectType};
      SchemaId then = dependency.IsArray() ? kAbsent : Refer(dependency);
      if (dependency.IsArray()) {
        ASSIGN_OR_RETURN(with.needed, ReadNames(dependency));
        for (const std::string& other : with.needed) RETURN_IF_ERROR(mention(other, dependency));
        then = Add(with);
      }
      with.needed = {name};
      AddCondition(Add(std::move(with)), then, kAbsent, schema);
      return mention(name, dependency);
    });
  }

  // We know what is evaluated only if the schema brings in no others.
  absl::Status ReadUnevaluated(const Json& value, bool overruled, const Json& source,
                               SchemaId& rest) {
    if (overruled || value.Brief() == "true") return absl::OkStatus();
    for (const std::string_view keyword : kInPlaceKeywords) {
      if (source.Has(keyword)) return NotEnforced(value, Cat(" beside ", keyword));
    }
    rest = Refer(value);
    return absl::OkStatus();
  }

  absl::Status ReadObjectKeyword(const std::string& keyword, const Json& value, Subschema& schema) {
    const bool asserted = std::exchange(schema.asserts, true);
    if (keyword == "properties") {
      return value.ForEachMember([&](const std::string& name, const Json& property) {
        schema.order.push_back(name);
        schema.properties[name] = Refer(property);
        return absl::OkStatus();
      });
    }
    if (keyword == "patternProperties") {
      return value.ForEachMember([&](const std::string& pattern, const Json& property) {
        RETURN_IF_ERROR(TryPattern(pattern));
        schema.patterned.push_back({pattern, Refer(property)});
        return absl::OkStatus();
      });
    }
    if (keyword == "required") {
      ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadNames(value));
      schema.required.insert(schema.required.end(), names.begin(), names.end());
    } else if (keyword == "additionalProperties") {
      schema.additional = Refer(value);
    } else if (keyword == "unevaluatedProperties") {
      return ReadUnevaluated(value, schema.source.Has("additionalProperties"), schema.source,
                             schema.additional);
    } else if (keyword == "propertyNames") {
      schema.names = Refer(value);
    } else if (keyword == "minProperties" || keyword == "maxProperties") {
      return ReadCount(value, keyword == "minProperties", schema.size);
    } else {
      return ReadArrayKeyword(keyword, value, asserted, schema);
    }
    return absl::OkStatus();
  }

  // `asserted` is what `schema.asserts` goes back to if the keyword is unknown.
  absl::Status ReadArrayKeyword(const std::string& keyword, const Json& value, bool asserted,
                                Subschema& schema) {
    const Json& source = schema.source;
    if (keyword == "prefixItems" || (keyword == "items" && value.IsArray())) {
      if (!schema.prefix.empty()) return InvalidField(FieldOf(value), " gives a second tuple");
      ASSIGN_OR_RETURN(schema.prefix, ReferEach(value));
    } else if (keyword == "items") {
      schema.items = Refer(value);
    } else if (keyword == "additionalItems") {
      if (source["items"].IsArray()) schema.items = Refer(value);
    } else if (keyword == "unevaluatedItems") {
      const bool overruled = source.Has(source["items"].IsArray() ? "additionalItems" : "items");
      return ReadUnevaluated(value, overruled, source, schema.items);
    } else if (keyword == "minItems" || keyword == "maxItems") {
      return ReadCount(value, keyword == "minItems", schema.count);
    } else if (keyword == "contains") {
      schema.contains = Refer(value);
    } else if (keyword == "minContains" || keyword == "maxContains") {
      return ReadCount(value, keyword == "minContains", schema.contained);
    } else if (keyword == "uniqueItems") {
      ASSIGN_OR_RETURN(schema.unique, value.Bool());
    } else {
      return ReadScalarKeyword(keyword, value, asserted, schema);
    }
    return absl::OkStatus();
  }

  absl::Status ReadScalarKeyword(const std::string& keyword, const Json& value, bool asserted,
                                 Subschema& schema) {
    if (keyword == "minLength" || keyword == "maxLength") {
      return ReadCount(value, keyword == "minLength", schema.length);
    }
    if (keyword == "minimum" || keyword == "exclusiveMinimum" || keyword == "maximum" ||
        keyword == "exclusiveMaximum") {
      return ReadLimit(keyword, value, schema);
    }
    if (keyword == "format") return ReadFormat(value, schema);
    if (keyword == "$dynamicRef" || keyword == "$recursiveRef") return NotEnforced(value);
    if (keyword == "multipleOf") {
      ASSIGN_OR_RETURN(const double factor, value.Number());
      if (factor <= 0) return InvalidField(FieldOf(value), " must be above 0, not ", value.Brief());
      if (rigor_ != Rigor::kStrict && !IsEnforcedFactor(factor)) return NotEnforced(value);
      schema.factor = factor;
    } else if (keyword == "type") {
      ASSIGN_OR_RETURN(schema.types, ReadTypes(value));
    } else if (keyword == "pattern") {
      ASSIGN_OR_RETURN(const std::string pattern, value.String());
      RETURN_IF_ERROR(TryPattern(pattern));
      schema.pattern = value;
    } else {
      schema.asserts = asserted;
    }
    return absl::OkStatus();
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
      if (value.IsNumber()) numbers.push_back({*ReadExact(value), value.Brief(), draft_ > 4});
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
      for (const Json& element : ElementsOf(value)) schema.prefix.push_back(only(element));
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
    schema.needed = schema.order;
    schema.additional = kNothing;
    return Add(std::move(schema));
  }

  const Json& root_;
  const int draft_;
  const Rigor rigor_;
  Patterns& patterns_;
  Budget& budget_;
  References references_;
  Subschemas schemas_;
  absl::flat_hash_map<uint32_t, SchemaId> ids_;  // By Json::place.
  std::deque<SchemaId> unread_;
};

}  // namespace

std::vector<Json> ElementsOf(const Json& array) {
  std::vector<Json> elements;
  const auto add = [&](const Json& element) {
    elements.push_back(element);
    return absl::OkStatus();
  };
  array.ForEach(add).IgnoreError();
  return elements;
}

absl::StatusOr<Subschemas> ReadSchema(const Json& root, Rigor rigor, Patterns& patterns,
                                      Budget& budget) {
  return SchemaReader(root, rigor, patterns, budget).Read();
}

}  // namespace sardine::grammar
