// Schemas with $ref, allOf, anyOf, oneOf, not and conditions multiplied out.
#pragma once

#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/grammar/schema.h"
#include "engine/grammar/string_sets.h"

namespace sardine::grammar {

// Schemas that a value must all fit. With none, any value does.
using Conjunction = std::vector<SchemaId>;

// Schemas whose own assertions a value must all meet, or fail if the id is negated. What they
// combine is left out.
using Branch = std::vector<SchemaId>;

// `id` may be kAbsent.
inline Conjunction And(Conjunction conjunction, SchemaId id) {
  if (id != kAbsent) conjunction.push_back(id);
  return conjunction;
}

struct ArrayShape {
  // So many `times`, an element from index `from` on fits `value`.
  struct Contained {
    SchemaId value;
    int32_t from = 0;
    Bounds times;
  };

  const Conjunction& Element(size_t index) const {
    return index < prefix.size() ? prefix[index] : items;
  }

  std::vector<Conjunction> prefix;
  Conjunction items;
  Bounds count;
  std::vector<Contained> contained;
  const Subschema* unique = nullptr;  // One that has uniqueItems.
};

struct ObjectShape {
  struct Member {
    std::string_view name;
    Conjunction value;
    bool needed = false;
    bool ordered = false;  // It is needed, and keeps its place among the others that are ordered.
    uint64_t clauses = 0;
  };
  // Any number of members. Their names are never those of `members`.
  struct Others {
    StringSet names;
    Conjunction value;
    uint64_t clauses = 0;
    bool overlaps = false;  // Its names are among those of an earlier one.
  };

  std::vector<Member> members;
  std::vector<Others> others;
  Bounds size;
  uint64_t clauses = 0;   // For each of these bits, some member must have it.
  bool distinct = false;  // Whether a repeated name could undo what met a clause.
};

// The values that meet a branch. It points into the subschemas.
struct Shape {
  TypeSet constants = 0;  // Of null, true and false.
  std::vector<const ListedNumber*> numbers;
  std::vector<NumberSet> number_sets;
  bool points = false;  // Whether a whole number may be written with a point.
  std::vector<std::string_view> words;
  std::vector<StringSet> string_sets;
  std::vector<ArrayShape> arrays;
  std::vector<ObjectShape> objects;
};

// Messages start with Json::Where.
class Shapes {
 public:
  // How a branch is merged.
  struct Pass {
    enum Aim {
      kWrite,  // All of the shape is valid. It lacks only what docs/schemas.md says is not written.
      kPrune,  // The same, but it need only tell if there is nothing to write.
      kProve,  // All that is valid is in the shape, which only tells if there is nothing valid.
    };

    Pass Below() const { return {aim == kWrite ? kPrune : aim, depth - 1}; }

    Aim aim = kWrite;
    int depth = 3;  // How many more levels of the value may be looked at.
  };

  // The subschemas of a branch, by whether they must be met or failed.
  struct Sides {
    std::vector<const Subschema*> met;
    std::vector<const Subschema*> failed;
    std::vector<const Subschema*> lenders;
  };

  // All must outlive it. Unless `strict`, what cannot be enforced is passed over.
  Shapes(const Subschemas& schemas, bool strict, Patterns& patterns, Budget& budget)
      : schemas_(schemas), strict_(strict), patterns_(patterns), budget_(budget) {}

  // A value fits the conjunction if it meets any of these. With `rough`, a value that meets one
  // may not fit, which spares the proofs that oneOf takes.
  absl::StatusOr<std::vector<Branch>> Expand(const Conjunction& conjunction, bool rough = false);

  // The schemas of the other branches whose members an object of `branch` may have as well.
  Branch Lenders(const Branch& branch, const std::vector<Branch>& branches);
  // Whether just one string is listed.
  bool IsTag(const Conjunction& conjunction);

  // Only values of these `types`.
  absl::StatusOr<Shape> Merge(const Branch& branch, TypeSet types, Pass pass,
                              const Branch& lenders = {});

  // The strings that fit.
  absl::StatusOr<std::vector<StringSet>> Strings(const Conjunction& conjunction);

  // True only if no value fits.
  bool IsEmpty(const Conjunction& conjunction) { return IsEmpty(conjunction, {Pass::kProve}); }
  // True only if there is nothing of these types, in the sense of the pass.
  bool IsEmpty(const Conjunction& conjunction, Pass pass, TypeSet types = kAllTypes);

  Patterns& patterns() const { return patterns_; }
  Budget& budget() const { return budget_; }

 private:
  using Branches = std::vector<Branch>;

  struct Expansion {
    bool started = false;
    int depth = 0;  // Above 0 once it is done.
    Branches branches;
  };
  class Expander;

  const Subschema& At(SchemaId id) const { return schemas_[id & ~kNegated]; }
  TypeSet TypesOf(const Branch& branch) const;
  // Without the branches that are plainly empty.
  Branches Product(const Branches& left, const Branches& right, bool rough);
  absl::StatusOr<const Expansion*> ExpandOne(SchemaId id, bool rough, int depth);

  absl::Status MergeNumbers(const Sides& sides, TypeSet types, Pass pass, Shape& shape);
  absl::Status MergeStrings(const Sides& sides, Pass pass, Shape& shape);
  // Those that meet the pattern, format and lengths of the schema.
  absl::StatusOr<StringSet> OwnStrings(const Subschema& schema, Reading reading);
  absl::Status MergeArrays(const Sides& sides, Pass pass, Shape& shape);
  // Adds what is in `array` and fails the schema.
  absl::Status SubtractArrays(const ArrayShape& array, const Subschema& schema, Pass pass,
                              std::vector<ArrayShape>& rest);

  bool IsBranchEmpty(const Branch& branch, Pass pass, TypeSet types);
  bool AnyIsEmpty(const std::vector<Conjunction>& parts, Pass pass);

  const Subschemas& schemas_;
  const bool strict_;
  Patterns& patterns_;
  Budget& budget_;
  absl::node_hash_map<std::pair<SchemaId, bool>, Expansion> expansions_;
  absl::flat_hash_map<std::tuple<Conjunction, int, int, TypeSet>, bool> emptiness_;
};

}  // namespace sardine::grammar
