// The part of Shapes that multiplies out combinations into branches.
#include <algorithm>
#include <utility>

#include "engine/grammar/shape.h"

namespace sardine::grammar {
namespace {

// A product of more branches is searched for those that contradict themselves.
constexpr size_t kFewBranches = 8;
// Each would have the members of all.
constexpr size_t kMaxLendingBranches = 32;

bool Has(const Branch& branch, SchemaId id) {
  return std::ranges::find(branch, id) != branch.end();
}

// The types of which every value meets the schema's own assertions.
TypeSet WholeTypes(const Subschema& schema) {
  TypeSet types = schema.types;
  if (schema.numbers || schema.factor != 0 || schema.range != NumberRange() ||
      !(types & kFractionType)) {
    types &= ~kNumberTypes;
  }
  if (schema.words || schema.length != Bounds() || schema.pattern ||
      !schema.format.pattern.empty()) {
    types &= ~kStringType;
  }
  if (schema.LimitsArrays()) types &= ~kArrayType;
  if (schema.LimitsObjects()) types &= ~kObjectType;
  return types;
}

}  // namespace

// Expands one schema, or its negation.
class Shapes::Expander {
 public:
  Expander(Shapes& shapes, SchemaId id, bool rough, int depth)
      : shapes_(shapes),
        id_(id & ~kNegated),
        schema_(shapes.At(id)),
        rough_(rough),
        depth_(depth) {}

  absl::StatusOr<Branches> Fitting() {
    Branches branches(1);
    const auto narrow = [&](const absl::StatusOr<Branches>& any) {
      if (any.ok()) branches = shapes_.Product(branches, *any, rough_);
      return any.status();
    };
    // The order of a branch is that of an object's members, and a listed object keeps its own.
    for (const std::vector<SchemaId>& options : schema_.values)
      RETURN_IF_ERROR(narrow(Any(options)));
    if (schema_.asserts) RETURN_IF_ERROR(narrow(Branches{{id_}}));
    for (int32_t i = 0; i < std::ssize(schema_.choices); ++i) {
      const std::vector<SchemaId>& options = schema_.choices[i];
      RETURN_IF_ERROR(narrow(i == schema_.one_of && !rough_ ? JustOne(options) : Any(options)));
    }
    if (schema_.nullable) branches.push_back({kOnlyNull});
    return branches;
  }

  absl::StatusOr<Branches> Failing() {
    if (schema_.vague || (rough_ && schema_.one_of >= 0)) return Branches(1);
    Branches branches;
    if (schema_.asserts) branches.push_back({Not(id_)});
    for (const auto* lists : {&schema_.values, &schema_.choices}) {
      for (Conjunction none : *lists) {
        for (SchemaId& option : none) option = Not(option);
        RETURN_IF_ERROR(AddAll(none, branches));
      }
    }
    if (schema_.one_of >= 0) {
      const std::vector<SchemaId>& options = schema_.choices[schema_.one_of];
      for (size_t j = 1; j < options.size(); ++j) {
        for (size_t i = 0; i < j; ++i) {
          if (!Apart(options[i], options[j]))
            RETURN_IF_ERROR(AddAll({options[i], options[j]}, branches));
          RETURN_IF_ERROR(shapes_.budget_.status());
        }
      }
    }
    return shapes_.Product({schema_.nullable ? Branch{Not(kOnlyNull)} : Branch{}}, branches,
                           rough_);
  }

  // The depth of the deepest that it took in.
  int below() const { return below_; }

 private:
  // Adds the branches of the values that fit all of `conjunction`.
  absl::Status AddAll(const Conjunction& conjunction, Branches& any) {
    Branches branches(1);
    for (const SchemaId id : conjunction) {
      ASSIGN_OR_RETURN(const Expansion* part, shapes_.ExpandOne(id, rough_, depth_ + 1));
      below_ = std::max(below_, part->depth);
      branches = shapes_.Product(branches, part->branches, rough_);
    }
    any.insert(any.end(), branches.begin(), branches.end());
    return shapes_.budget_.status();
  }

  absl::StatusOr<Branches> Any(const std::vector<SchemaId>& options) {
    Branches any;
    for (const SchemaId option : options) RETURN_IF_ERROR(AddAll({option}, any));
    return any;
  }

  // Most pairs of options cannot both be met, and then neither need be set against the other.
  absl::StatusOr<Branches> JustOne(const std::vector<SchemaId>& options) {
    std::vector<Conjunction> alone(options.size());
    for (size_t j = 0; j < options.size(); ++j) {
      alone[j].push_back(options[j]);
      for (size_t i = 0; i < j; ++i) {
        RETURN_IF_ERROR(shapes_.budget_.status());
        if (Apart(options[i], options[j])) continue;
        alone[i].push_back(Not(options[j]));
        alone[j].push_back(Not(options[i]));
      }
    }
    Branches any;
    for (const Conjunction& conjunction : alone) RETURN_IF_ERROR(AddAll(conjunction, any));
    return any;
  }

  // True only if no value that meets the schema's own assertions fits both.
  bool Apart(SchemaId a, SchemaId b) {
    const absl::StatusOr<Branches> both = shapes_.Expand({a, b}, /*rough=*/true);
    return both.ok() && std::ranges::all_of(*both, [&](const Branch& branch) {
             return shapes_.IsBranchEmpty(And(branch, id_), {Pass::kProve}, kAllTypes);
           });
  }

  Shapes& shapes_;
  const SchemaId id_;
  const Subschema& schema_;
  const bool rough_;
  const int depth_;
  int below_ = 0;
};

absl::StatusOr<std::vector<Branch>> Shapes::Expand(const Conjunction& conjunction, bool rough) {
  Branches branches(1);
  for (const SchemaId id : conjunction) {
    ASSIGN_OR_RETURN(const Expansion* expansion, ExpandOne(id, rough, 0));
    branches = Product(branches, expansion->branches, rough);
  }
  RETURN_IF_ERROR(budget_.status());
  return branches;
}

absl::StatusOr<const Shapes::Expansion*> Shapes::ExpandOne(SchemaId id, bool rough, int depth) {
  Expansion& expansion = expansions_[{id, rough}];
  if (depth + expansion.depth > kMaxNesting) {
    return InvalidField(FieldOf(schemas_[kRootSchema].source),
                        " chains $ref, allOf, anyOf and oneOf more than ", kMaxNesting, " deep");
  }
  if (expansion.depth > 0) return &expansion;
  if (std::exchange(expansion.started, true)) {
    return InvalidField(FieldOf(At(id).source),
                        " refers to itself with no array or object between");
  }
  budget_.Spend(4);
  Expander expander(*this, id, rough, depth);
  absl::StatusOr<Branches> branches = IsNegated(id) ? expander.Failing() : expander.Fitting();
  expansion.started = false;
  ASSIGN_OR_RETURN(expansion.branches, std::move(branches));
  expansion.depth = expander.below() + 1;
  return &expansion;
}

Branch Shapes::Lenders(const Branch& branch, const Branches& branches) {
  if (branches.size() > kMaxLendingBranches || !(TypesOf(branch) & kObjectType)) return {};
  Branch lenders;
  for (const Branch& other : branches) {
    if (!budget_.Spend(other.size() * (1 + (branch.size() + lenders.size()) / 16))) break;
    for (const SchemaId id : other) {
      const bool names = !IsNegated(id) && !(At(id).order.empty() && At(id).required.empty());
      if (names && !Has(branch, id) && !Has(lenders, id)) lenders.push_back(id);
    }
  }
  return lenders;
}

bool Shapes::IsTag(const Conjunction& conjunction) {
  const Branches branches = Expand(conjunction, /*rough=*/true).value_or(Branches());
  return branches.size() == 1 && std::ranges::any_of(branches[0], [&](SchemaId id) {
           return !IsNegated(id) && At(id).words && At(id).words->size() == 1;
         });
}

TypeSet Shapes::TypesOf(const Branch& branch) const {
  TypeSet types = kAllTypes;
  for (const SchemaId id : branch) types &= IsNegated(id) ? ~WholeTypes(At(id)) : At(id).types;
  return types;
}

Shapes::Branches Shapes::Product(const Branches& left, const Branches& right, bool rough) {
  Branches product;
  for (const Branch& a : left) {
    const size_t first = product.size();
    for (const Branch& b : right) {
      if (!budget_.Spend(6 + a.size() + b.size() + a.size() * b.size() / 16)) return {};
      if (std::ranges::any_of(b, [&](SchemaId id) { return Has(a, Not(id)); })) continue;
      Branch both = a;
      for (const SchemaId id : b) {
        if (!Has(a, id)) both.push_back(id);
      }
      // Where `a` meets one of the right already, the others only add to what it must do. But what
      // they declare would be lost.
      if (both.size() == a.size() && (rough || !b.empty())) {
        product.resize(first);
        product.push_back(a);
        break;
      }
      if (TypesOf(both) != 0) product.push_back(std::move(both));
    }
  }
  if (product.size() > 1) {
    budget_.Spend(4 * product.size());
    std::ranges::sort(product);
    product.erase(std::ranges::unique(product).begin(), product.end());
  }
  if (!rough && left.size() > 1 && right.size() > 1 && product.size() > kFewBranches) {
    std::erase_if(product, [&](const Branch& branch) {
      return IsBranchEmpty(branch, {Pass::kProve, 1}, kAllTypes);
    });
  }
  return product;
}

}  // namespace sardine::grammar
