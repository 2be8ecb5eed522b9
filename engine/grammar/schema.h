// A JSON Schema, read and checked.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/error_details.h"
#include "base/json.h"
#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/numbers.h"
#include "engine/grammar/string_formats.h"

namespace sardine::grammar {

// Kinds of JSON value that do not overlap, as bits.
using TypeSet = uint32_t;
inline constexpr TypeSet kNullType = 1;
inline constexpr TypeSet kTrueType = 2;
inline constexpr TypeSet kFalseType = 4;
inline constexpr TypeSet kIntegerType = 8;
inline constexpr TypeSet kFractionType = 16;
inline constexpr TypeSet kStringType = 32;
inline constexpr TypeSet kArrayType = 64;
inline constexpr TypeSet kObjectType = 128;
inline constexpr TypeSet kNumberTypes = kIntegerType | kFractionType;
inline constexpr TypeSet kAllTypes = 255;

using SchemaId = int32_t;
inline constexpr SchemaId kAbsent = -1;
inline constexpr SchemaId kOnlyNull = 0;
inline constexpr SchemaId kNothing = 1;
inline constexpr SchemaId kRootSchema = 2;

struct ListedNumber {
  Exact value;
  std::string spelling;
};

// One schema within a schema. `enum` and `const` are read as schemas that only those values fit, so
// they combine with other keywords as any schema does.
struct Subschema {
  Json source;
  bool asserts = false;  // Whether any of the members down to `names` is set.

  TypeSet types = kAllTypes;
  std::optional<std::vector<ListedNumber>> numbers;  // In order.
  NumberRange range;
  std::optional<std::vector<std::string>> words;  // In order.
  Bounds length;
  std::optional<Json> pattern;
  StringFormat format;
  std::vector<SchemaId> prefix;
  SchemaId items = kAbsent;
  Bounds count;
  std::vector<std::string> order;  // Of `properties`.
  absl::flat_hash_map<std::string, SchemaId> properties;
  std::vector<std::string> required;
  SchemaId additional = kAbsent;
  SchemaId names = kAbsent;

  // A value must fit one of each list: from `enum` and `const`,
  std::vector<std::vector<SchemaId>> values;
  // and from $ref, allOf, anyOf and oneOf.
  std::vector<std::vector<SchemaId>> choices;
  std::vector<SchemaId> one_of;
  bool nullable = false;
};

// By SchemaId.
using Subschemas = std::deque<Subschema>;

// A value of a schema, as an error names it. Json's own errors do the same.
inline Field FieldOf(const Json& value) { return Field::AsSent(value.Where()); }

// Reads all that `root` refers to. A message starts with the FieldOf the value at fault.
absl::StatusOr<Subschemas> ReadSchema(const Json& root, Budget& budget);

}  // namespace sardine::grammar
