// Schemas with $ref, allOf, anyOf and oneOf multiplied out.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/grammar/schema.h"

namespace sardine::grammar {

// Schemas that a value must all fit. With none, any value does.
using Conjunction = std::vector<SchemaId>;

// Schemas whose own assertions a value must all meet. What they combine is left out.
using Branch = std::vector<SchemaId>;

// The assertions of a branch, merged. It points into the subschemas.
struct Shape {
  struct Member {
    std::string_view name;
    Conjunction value;
    bool required = false;
  };

  TypeSet types = kAllTypes;

  std::optional<std::vector<const ListedNumber*>> numbers;  // Only those that fit all else.
  NumberRange range;

  std::optional<std::vector<std::string_view>> words;  // Only those that fit `length`.
  Bounds length;
  std::vector<const Subschema*> patterned;  // Those with a pattern or a format.

  std::vector<Conjunction> prefix;
  Conjunction items;
  Bounds count;

  std::vector<Member> members;
  bool writes_others = true;  // Whether to write members besides those.
  Conjunction others;
  Conjunction names;
};

// Messages start with Json::Where.
class Shapes {
 public:
  // Both must outlive it.
  Shapes(const Subschemas& schemas, Budget& budget)
      : schemas_(schemas), budget_(budget), expansions_(schemas.size()) {}

  // A value fits the conjunction if it meets any of these.
  absl::StatusOr<std::vector<Branch>> Expand(const Conjunction& conjunction);

  Shape Merge(const Branch& branch) const;

  // Expand takes oneOf for anyOf. This is an error unless that is certain to be right everywhere.
  absl::Status CheckOneOfs();

 private:
  struct Expansion {
    bool started = false;
    int depth = 0;  // Above 0 once it is done.
    std::vector<Branch> branches;
  };

  absl::Status ExpandOne(SchemaId id, int depth);
  std::vector<Branch> Product(const std::vector<Branch>& left, const std::vector<Branch>& right);

  void MergeListed(const Subschema& schema, Shape& shape) const;
  void MergeArrays(const Branch& branch, Shape& shape) const;
  void MergeObjects(const Branch& branch, Shape& shape) const;

  // True only if no value meets any of the branches, as seen from `depth` levels of the value.
  absl::StatusOr<bool> ProvablyEmpty(const std::vector<Branch>& branches, int depth);
  absl::StatusOr<bool> AnyProvablyEmpty(const std::vector<Conjunction>& parts, int depth);

  const Subschemas& schemas_;
  Budget& budget_;
  std::vector<Expansion> expansions_;
};

}  // namespace sardine::grammar
