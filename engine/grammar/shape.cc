#include "engine/grammar/shape.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "engine/grammar/object_shapes.h"

namespace sardine::grammar {
namespace {

bool Lists(const Subschema& schema, Exact value) {
  return !schema.numbers ||
         std::ranges::binary_search(*schema.numbers, value, {}, &ListedNumber::value);
}

bool Lists(const Subschema& schema, std::string_view word) {
  return !schema.words || std::binary_search(schema.words->begin(), schema.words->end(), word);
}

// Of the schemas that must be met. Null if none lists its values.
template <typename List>
const List* FirstList(const Shapes::Sides& sides, std::optional<List> Subschema::* member) {
  for (const Subschema* schema : sides.met) {
    if (const std::optional<List>& list = schema->*member; list) return &*list;
  }
  return nullptr;
}

// Those that meet the schema's own assertions, if it allows numbers and lists none.
NumberSet OwnNumbers(const Subschema& schema) {
  NumberSet set = {schema.range};
  if (schema.factor != 0) set.factors.push_back(schema.factor);
  if (!(schema.types & kFractionType)) set.factors.push_back(1);
  return set;
}

// Adds what is in `set` and fails the schema.
void SubtractNumbers(NumberSet set, const Subschema& schema, std::vector<NumberSet>& rest) {
  const auto add_below = [&](Exact end, bool exclusive) {
    rest.emplace_back(set).range.LowerMax(end, exclusive);
  };
  if (schema.numbers) {
    for (const ListedNumber& number : *schema.numbers) {
      add_below(number.value, /*exclusive=*/true);
      set.range.RaiseMin(number.value, /*exclusive=*/true);
    }
    return rest.push_back(set);
  }
  const NumberRange& range = schema.range;
  if (std::isfinite(range.min)) add_below(range.min, !range.min_exclusive);
  if (std::isfinite(range.max))
    rest.emplace_back(set).range.RaiseMin(range.max, !range.max_exclusive);
  for (const double factor : OwnNumbers(schema).factors)
    rest.emplace_back(set).non_factors.push_back(factor);
}

absl::Status CheckFactors(const Shapes::Sides& sides) {
  for (const auto* side : {&sides.met, &sides.failed}) {
    for (const Subschema* schema : *side) {
      if (schema->factor == 0 || IsEnforcedFactor(schema->factor)) continue;
      return NotEnforced(schema->source["multipleOf"],
                         Cat(" unless it is a whole number up to ", kMaxMultiple,
                             ", or a small one in halves, quarters or eighths"));
    }
  }
  return absl::OkStatus();
}

// Adds what is in `set` and not in `other`.
void SubtractStrings(const StringSet& set, const StringSet& other, Budget& budget,
                     std::vector<StringSet>& rest) {
  if (other.length.min > 0) rest.emplace_back(set).length.Narrow({.max = other.length.min - 1});
  if (other.length.max != kUnbounded)
    rest.emplace_back(set).length.Narrow({.min = other.length.max + 1});
  if (other.dfa != nullptr) rest.push_back(set.Without(*other.dfa, budget));
}

SchemaId ElementOf(const Subschema& schema, size_t index) {
  return index < schema.prefix.size() ? schema.prefix[index] : schema.items;
}

// The schemas of the elements that the array must have.
std::vector<Conjunction> NeededElements(const ArrayShape& array) {
  std::vector<Conjunction> needed = array.prefix;
  needed.push_back(array.items);
  needed.resize(std::min<size_t>(needed.size(), array.count.min));
  for (const ArrayShape::Contained& part : array.contained) {
    if (part.times.min > 0 && part.from >= std::ssize(array.prefix))
      needed.push_back(And(array.items, part.value));
  }
  return needed;
}

}  // namespace

absl::StatusOr<Shape> Shapes::Merge(const Branch& branch, TypeSet types, Pass pass,
                                    const Branch& lenders) {
  if (!budget_.Spend(10 + 2 * branch.size())) return budget_.status();
  types &= TypesOf(branch);
  // Only the schemas that allow a type have to be failed by it.
  const auto sides = [&](TypeSet type) {
    Sides found;
    for (const SchemaId id : branch) {
      if (At(id).types & type) (IsNegated(id) ? found.failed : found.met).push_back(&At(id));
    }
    return found;
  };
  Shape shape = {.constants = types & (kNullType | kTrueType | kFalseType)};
  if (types & kNumberTypes) RETURN_IF_ERROR(MergeNumbers(sides(kNumberTypes), types, pass, shape));
  if (types & kStringType) RETURN_IF_ERROR(MergeStrings(sides(kStringType), pass, shape));
  if (types & kArrayType) RETURN_IF_ERROR(MergeArrays(sides(kArrayType), pass, shape));
  if (types & kObjectType) {
    Sides objects = sides(kObjectType);
    for (const SchemaId id : lenders) objects.lenders.push_back(&At(id));
    ASSIGN_OR_RETURN(shape.objects, MergeObjects(*this, objects, pass));
  }
  RETURN_IF_ERROR(budget_.status());
  return shape;
}

absl::Status Shapes::MergeNumbers(const Sides& sides, TypeSet types, Pass pass, Shape& shape) {
  shape.points = (types & kFractionType) != 0;
  if (const auto* listed = FirstList(sides, &Subschema::numbers)) {
    for (const ListedNumber& number : *listed) {
      if (!budget_.Spend(4 * (sides.met.size() + sides.failed.size()))) break;
      const auto fits = [&](const Subschema* schema) {
        return Lists(*schema, number.value) && OwnNumbers(*schema).Contains(number.value);
      };
      if (std::ranges::all_of(sides.met, fits) && std::ranges::none_of(sides.failed, fits)) {
        shape.numbers.push_back(&number);
      }
    }
    return absl::OkStatus();
  }
  NumberSet all;
  for (const Subschema* schema : sides.met) {
    all.range.Narrow(schema->range);
    for (const double factor : OwnNumbers(*schema).factors) all.factors.push_back(factor);
  }
  if (!all.empty()) shape.number_sets = {std::move(all)};
  for (const Subschema* schema : sides.failed) {
    std::vector<NumberSet> rest;
    for (const NumberSet& set : shape.number_sets) {
      if (!budget_.Spend(20 * (1 + (schema->numbers ? schema->numbers->size() : 0)))) break;
      SubtractNumbers(set, *schema, rest);
    }
    std::erase_if(rest, std::mem_fn(&NumberSet::empty));
    shape.number_sets = std::move(rest);
  }
  return pass.aim == Pass::kWrite && !shape.number_sets.empty() ? CheckFactors(sides)
                                                                : absl::OkStatus();
}

absl::StatusOr<StringSet> Shapes::OwnStrings(const Subschema& schema, Reading reading) {
  StringSet strings = {.length = schema.length};
  if (schema.pattern) {
    absl::StatusOr<SharedDfa> dfa =
        patterns_.Find(*schema.pattern->String(), Match::kAnywhere, reading);
    if (!dfa.ok()) return Prepend(ErrorDetails::Of(FieldOf(*schema.pattern), " "), dfa.status());
    strings.dfa = *std::move(dfa);
  }
  const StringFormat& format = schema.format;
  if (format.pattern.empty()) return strings;
  if (reading == Reading::kNarrow || format.lenient.empty()) {
    ASSIGN_OR_RETURN(const SharedDfa dfa,
                     patterns_.Find(format.pattern, Match::kWhole, Reading::kNarrow));
    StringSet formatted = strings.Within(dfa, budget_);
    formatted.length.Narrow({.max = format.max_length});
    if (!schema.pattern || format.lenient.empty() || formatted.dfa->size() > 0) return formatted;
  }
  ASSIGN_OR_RETURN(const SharedDfa dfa,
                   patterns_.Find(format.lenient, Match::kWhole, Reading::kNarrow));
  return strings.Within(dfa, budget_);
}

absl::Status Shapes::MergeStrings(const Sides& sides, Pass pass, Shape& shape) {
  const Reading of_met = pass.aim == Pass::kProve ? Reading::kWide : Reading::kNarrow;
  const Reading of_failed = pass.aim == Pass::kProve ? Reading::kNarrow : Reading::kWide;
  if (const auto* listed = FirstList(sides, &Subschema::words)) {
    shape.words.assign(listed->begin(), listed->end());
  } else {
    shape.string_sets.emplace_back();
  }
  for (const bool met : {true, false}) {
    for (const Subschema* schema : met ? sides.met : sides.failed) {
      ASSIGN_OR_RETURN(StringSet own, OwnStrings(*schema, met ? of_met : of_failed));
      std::erase_if(shape.words, [&](std::string_view word) {
        budget_.Spend(2 + word.size() / 8);
        return (Lists(*schema, word) && own.Contains(word)) != met;
      });
      if (schema->words && !shape.string_sets.empty()) {
        own.dfa = Share(CharDfa::OfWords({schema->words->begin(), schema->words->end()}, budget_));
      }
      std::vector<StringSet> rest;
      for (const StringSet& set : shape.string_sets) {
        if (!budget_.Spend(8 + (set.dfa ? set.dfa->size() : 0))) break;
        met ? rest.emplace_back(set.Within(own.dfa, budget_)).length.Narrow(own.length)
            : SubtractStrings(set, own, budget_, rest);
      }
      std::erase_if(rest, std::mem_fn(&StringSet::empty));
      shape.string_sets = std::move(rest);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<StringSet>> Shapes::Strings(const Conjunction& conjunction) {
  ASSIGN_OR_RETURN(const Branches branches, Expand(conjunction));
  std::vector<StringSet> sets;
  for (const Branch& branch : branches) {
    ASSIGN_OR_RETURN(const Shape shape, Merge(branch, kStringType, {}));
    sets.insert(sets.end(), shape.string_sets.begin(), shape.string_sets.end());
    if (!shape.words.empty()) sets.push_back({Share(CharDfa::OfWords(shape.words, budget_))});
  }
  return sets;
}

absl::Status Shapes::MergeArrays(const Sides& sides, Pass pass, Shape& shape) {
  ArrayShape array;
  size_t size = 0;
  for (const Subschema* schema : sides.met) size = std::max(size, schema->prefix.size());
  if (!budget_.Spend(size * (4 + sides.met.size()))) return budget_.status();
  array.prefix.resize(size);
  for (const Subschema* schema : sides.met) {
    for (size_t i = 0; i < size; ++i)
      array.prefix[i] = And(std::move(array.prefix[i]), ElementOf(*schema, i));
    array.items = And(std::move(array.items), schema->items);
    array.count.Narrow(schema->count);
    if (schema->contains != kAbsent)
      array.contained.push_back({schema->contains, 0, schema->contained});
    if (schema->unique) array.unique = schema;
  }
  if (!array.count.empty()) shape.arrays.push_back(std::move(array));
  if (pass.aim == Pass::kProve || pass.depth == 0) return absl::OkStatus();
  for (const Subschema* schema : sides.failed) {
    std::vector<ArrayShape> rest;
    for (const ArrayShape& each : shape.arrays)
      RETURN_IF_ERROR(SubtractArrays(each, *schema, pass, rest));
    std::erase_if(rest, [](const ArrayShape& each) { return each.count.empty(); });
    shape.arrays = std::move(rest);
  }
  return absl::OkStatus();
}

absl::Status Shapes::SubtractArrays(const ArrayShape& array, const Subschema& schema, Pass pass,
                                    std::vector<ArrayShape>& rest) {
  const auto fixed = static_cast<int32_t>(schema.prefix.size());
  const int64_t size = 8 + array.prefix.size() + array.contained.size() + fixed;
  if (!budget_.Spend(2 * size * (4 + fixed))) return budget_.status();
  const auto add = [&](Bounds count = {}) -> ArrayShape& {
    rest.emplace_back(array).count.Narrow(count);
    return rest.back();
  };
  bool apart = array.count.min > schema.count.max || array.count.max < schema.count.min ||
               (schema.unique && !strict_);
  for (int32_t i = 0; i < std::min(array.count.min, fixed + 1) && !apart; ++i) {
    apart = IsEmpty(And(array.Element(i), ElementOf(schema, i)));
  }
  if (apart) {
    add();
    return absl::OkStatus();
  }
  if (schema.unique && array.unique == nullptr && array.count.max > 1) {
    return NotEnforced(schema.source["uniqueItems"], " where a value must fail it");
  }
  if (schema.count.min > 0) add({.max = schema.count.min - 1});
  if (schema.count.max != kUnbounded) add({.min = schema.count.max + 1});
  for (int32_t i = 0; i < fixed; ++i) {
    const Conjunction unfit = And(array.Element(i), Not(schema.prefix[i]));
    if (IsEmpty(unfit, pass.Below())) continue;
    std::vector<Conjunction>& prefix = add({.min = i + 1}).prefix;
    prefix.resize(std::max<size_t>(prefix.size(), i + 1), array.items);
    prefix[i] = unfit;
  }
  const bool uniform = std::ssize(array.prefix) <= fixed;
  if (schema.items != kAbsent &&
      !(uniform && IsEmpty(And(array.items, Not(schema.items)), pass.Below()))) {
    ArrayShape& longer = add({.min = fixed + 1});
    if (!uniform || !IsEmpty(And(array.items, schema.items))) {
      longer.contained.push_back({Not(schema.items), fixed, {.min = 1}});
    }
  }
  if (schema.contains == kAbsent) return absl::OkStatus();
  const auto [least, most] = schema.contained;
  if (least > 0) add().contained.push_back({schema.contains, 0, {.max = least - 1}});
  if (most != kUnbounded) add().contained.push_back({schema.contains, 0, {.min = most + 1}});
  return absl::OkStatus();
}

bool Shapes::IsEmpty(const Conjunction& conjunction, Pass pass, TypeSet types) {
  if (!budget_.Spend(4 + conjunction.size())) return true;
  std::tuple<Conjunction, int, int, TypeSet> key(conjunction, pass.aim, pass.depth, types);
  if (const auto known = emptiness_.find(key); known != emptiness_.end()) return known->second;
  const absl::StatusOr<Branches> branches = Expand(conjunction, /*rough=*/pass.aim == Pass::kProve);
  const bool empty = branches.ok() && std::ranges::all_of(*branches, [&](const Branch& branch) {
                       return IsBranchEmpty(branch, pass, types);
                     });
  return emptiness_[std::move(key)] = empty;
}

bool Shapes::IsBranchEmpty(const Branch& branch, Pass pass, TypeSet types) {
  if (TypesOf(branch) & types & (kNullType | kTrueType | kFalseType)) return false;
  const absl::StatusOr<Shape> shape = Merge(branch, types, pass);
  if (!shape.ok() || !shape->numbers.empty() || !shape->number_sets.empty() ||
      !shape->words.empty() || !shape->string_sets.empty()) {
    return false;
  }
  const auto no_array = [&](const ArrayShape& array) {
    return AnyIsEmpty(NeededElements(array), pass);
  };
  const auto no_object = [&](const ObjectShape& object) {
    std::vector<Conjunction> needed;
    for (const ObjectShape::Member& member : object.members) {
      if (member.needed) needed.push_back(member.value);
    }
    return AnyIsEmpty(needed, pass);
  };
  return std::ranges::all_of(shape->arrays, no_array) &&
         std::ranges::all_of(shape->objects, no_object);
}

bool Shapes::AnyIsEmpty(const std::vector<Conjunction>& parts, Pass pass) {
  // A tag is usually at the top, so look at each level before the next.
  for (int below = 0; below < pass.depth; ++below) {
    for (const Conjunction& part : parts) {
      if (IsEmpty(part, {pass.Below().aim, below})) return true;
    }
  }
  return false;
}

}  // namespace sardine::grammar
