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
#include "engine/grammar/string_sets.h"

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

// Wherever an id may stand, so may its negation: the values that do not fit the schema.
inline constexpr SchemaId kNegated = 1 << 30;
inline SchemaId Not(SchemaId id) { return id ^ kNegated; }
inline bool IsNegated(SchemaId id) { return (id & kNegated) != 0; }

// How much of a schema is enforced.
enum class Rigor {
  kStrict,   // All, or it is refused.
  kLoose,    // All that can be.
  kOutline,  // Only its types, members, elements and listed values.
  kType,     // Only that its root is an object, if it says so.
};

struct ListedNumber {
  Exact value;
  std::string spelling;
  bool point_is_integer = true;  // As 1.0 is, except in draft 4.
};

// One schema within a schema. `enum` and `const` are read as schemas that only those values fit, so
// they combine with other keywords as any schema does.
struct Subschema {
  struct Patterned {
    std::string pattern;
    SchemaId value;
  };

  bool LimitsArrays() const {
    return !prefix.empty() || items != kAbsent || count != Bounds() || contains != kAbsent ||
           unique;
  }
  // In any way besides `properties`, `required` and `needed`.
  bool LimitsAllMembers() const {
    return !patterned.empty() || additional != kAbsent || names != kAbsent || size != Bounds();
  }
  bool LimitsObjects() const {
    return LimitsAllMembers() || !order.empty() || !required.empty() || !needed.empty();
  }

  Json source;
  bool asserts = false;  // Whether any of the members down to `size` is set.
  bool vague = false;    // Some of it was passed over, so nothing is known to fail it.

  TypeSet types = kAllTypes;
  std::optional<std::vector<ListedNumber>> numbers;  // In order.
  NumberRange range;
  double factor = 0;                              // Of multipleOf, or 0.
  std::optional<std::vector<std::string>> words;  // In order.
  Bounds length;
  std::optional<Json> pattern;
  StringFormat format;

  std::vector<SchemaId> prefix;
  SchemaId items = kAbsent;
  Bounds count;
  SchemaId contains = kAbsent;
  Bounds contained = {.min = 1};
  bool unique = false;

  std::vector<std::string> order;  // Of `properties`.
  absl::flat_hash_map<std::string, SchemaId> properties;
  std::vector<Patterned> patterned;
  std::vector<std::string> required;
  std::vector<std::string> needed;     // As `required`, but they are written in any order.
  std::vector<std::string> mentioned;  // By conditions, and so as good as declared.
  SchemaId additional = kAbsent;
  SchemaId names = kAbsent;
  Bounds size;

  // A value must fit one of each list: from `enum` and `const`,
  std::vector<std::vector<SchemaId>> values;
  // and from $ref, allOf, anyOf, oneOf, not and conditions.
  std::vector<std::vector<SchemaId>> choices;
  int32_t one_of = -1;  // The choice of which it must fit no more than one.
  bool nullable = false;
};

// By SchemaId.
using Subschemas = std::deque<Subschema>;

// A value of a schema, as an error names it. Json's own errors do the same.
inline Field FieldOf(const Json& value) { return Field::AsSent(value.Where()); }

inline absl::Status NotEnforced(const Json& value, std::string_view why = "") {
  return UnsupportedField(FieldOf(value), " is not supported", why);
}

std::vector<Json> ElementsOf(const Json& array);

// Reads all that `root` refers to. A message starts with the FieldOf the value at fault.
absl::StatusOr<Subschemas> ReadSchema(const Json& root, Rigor rigor, Patterns& patterns,
                                      Budget& budget);

}  // namespace sardine::grammar
