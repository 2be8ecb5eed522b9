#include "engine/grammar/shape.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include "base/utf8.h"

namespace sardine::grammar {
namespace {

// How far into a value to look for what tells the branches of a oneOf apart.
constexpr int kProofDepth = 3;

void Conjoin(Conjunction& conjunction, SchemaId id) {
  if (id != kAbsent) conjunction.push_back(id);
}

}  // namespace

absl::StatusOr<std::vector<Branch>> Shapes::Expand(const Conjunction& conjunction) {
  std::vector<Branch> branches(1);
  for (const SchemaId id : conjunction) {
    RETURN_IF_ERROR(ExpandOne(id, 0));
    branches = Product(branches, expansions_[id].branches);
  }
  RETURN_IF_ERROR(budget_.status());
  return branches;
}

absl::Status Shapes::ExpandOne(SchemaId id, int depth) {
  const Subschema& schema = schemas_[id];
  Expansion& expansion = expansions_[id];
  if (depth + expansion.depth > kMaxNesting) {
    return InvalidField(FieldOf(schemas_[kRootSchema].source),
                        " chains $ref, allOf, anyOf and oneOf more than ", kMaxNesting, " deep");
  }
  if (expansion.depth > 0) return absl::OkStatus();
  if (std::exchange(expansion.started, true)) {
    return InvalidField(FieldOf(schema.source),
                        " refers to itself with no array or object between");
  }
  std::vector<Branch> branches(1);
  int below = 0;
  const auto choose = [&](const std::vector<SchemaId>& options) {
    std::vector<Branch> any;
    for (const SchemaId option : options) {
      RETURN_IF_ERROR(ExpandOne(option, depth + 1));
      below = std::max(below, expansions_[option].depth);
      for (Branch& branch : Product({{}}, expansions_[option].branches)) {
        any.push_back(std::move(branch));
      }
    }
    branches = Product(branches, any);
    return budget_.status();
  };
  // The order of a branch is that of an object's members, and a listed object keeps its own.
  for (const std::vector<SchemaId>& options : schema.values) RETURN_IF_ERROR(choose(options));
  if (schema.asserts) branches = Product(branches, {{id}});
  for (const std::vector<SchemaId>& options : schema.choices) RETURN_IF_ERROR(choose(options));
  if (schema.nullable) branches.push_back({kOnlyNull});
  expansion.branches = std::move(branches);
  expansion.depth = below + 1;
  return absl::OkStatus();
}

std::vector<Branch> Shapes::Product(const std::vector<Branch>& left,
                                    const std::vector<Branch>& right) {
  std::vector<Branch> product;
  for (const Branch& a : left) {
    for (const Branch& b : right) {
      if (!budget_.Spend(6 + a.size() + b.size() + a.size() * b.size() / 16)) return {};
      Branch both = a;
      for (const SchemaId id : b) {
        if (std::ranges::find(a, id) == a.end()) both.push_back(id);
      }
      TypeSet types = kAllTypes;
      for (const SchemaId id : both) types &= schemas_[id].types;
      if (types != 0) product.push_back(std::move(both));
    }
  }
  if (product.size() > 1) {
    budget_.Spend(4 * product.size());
    std::ranges::sort(product);
    product.erase(std::ranges::unique(product).begin(), product.end());
  }
  return product;
}

Shape Shapes::Merge(const Branch& branch) const {
  Shape shape;
  if (!budget_.Spend(10 + 2 * branch.size())) return {.types = 0};
  for (const SchemaId id : branch) {
    const Subschema& schema = schemas_[id];
    shape.types &= schema.types;
    shape.range.Narrow(schema.range);
    shape.length.Narrow(schema.length);
    shape.count.Narrow(schema.count);
    if (schema.pattern || !schema.format.pattern.empty()) shape.patterned.push_back(&schema);
    MergeListed(schema, shape);
  }
  if (shape.range.multiple != 0) shape.types &= ~kFractionType;
  if (shape.numbers) {
    std::erase_if(*shape.numbers, [&](const ListedNumber* number) {
      const bool whole = number->value == std::floor(number->value);
      return !shape.range.Contains(number->value) || (!whole && !(shape.types & kFractionType));
    });
  }
  if (shape.words) {
    std::erase_if(*shape.words,
                  [&](std::string_view word) { return !shape.length.Contains(CountChars(word)); });
  }
  if (shape.range.empty() || (shape.numbers && shape.numbers->empty()))
    shape.types &= ~kNumberTypes;
  if (shape.length.empty() || (shape.words && shape.words->empty())) shape.types &= ~kStringType;
  if (shape.count.empty()) shape.types &= ~kArrayType;
  if (shape.types & kArrayType) MergeArrays(branch, shape);
  if (shape.types & kObjectType) MergeObjects(branch, shape);
  return shape;
}

void Shapes::MergeListed(const Subschema& schema, Shape& shape) const {
  if (!schema.numbers || !schema.words) return;
  if (!shape.numbers || !shape.words) {
    shape.numbers.emplace();
    for (const ListedNumber& number : *schema.numbers) shape.numbers->push_back(&number);
    shape.words.emplace(schema.words->begin(), schema.words->end());
  } else {
    std::erase_if(*shape.numbers, [&](const ListedNumber* number) {
      return !std::ranges::binary_search(*schema.numbers, number->value, {}, &ListedNumber::value);
    });
    std::erase_if(*shape.words, [&](std::string_view word) {
      return !std::binary_search(schema.words->begin(), schema.words->end(), word);
    });
  }
  budget_.Spend(4 * shape.numbers->size());
  for (const std::string_view word : *shape.words) budget_.Spend(4 + word.size() / 16);
}

void Shapes::MergeArrays(const Branch& branch, Shape& shape) const {
  size_t size = 0;
  for (const SchemaId id : branch) size = std::max(size, schemas_[id].prefix.size());
  if (!budget_.Spend(size * (4 + branch.size()))) return;
  shape.prefix.resize(size);
  for (const SchemaId id : branch) {
    const Subschema& schema = schemas_[id];
    for (size_t i = 0; i < size; ++i) {
      Conjoin(shape.prefix[i], i < schema.prefix.size() ? schema.prefix[i] : schema.items);
    }
    Conjoin(shape.items, schema.items);
  }
}

void Shapes::MergeObjects(const Branch& branch, Shape& shape) const {
  absl::flat_hash_map<std::string_view, size_t> places;
  const auto member = [&](std::string_view name) -> Shape::Member& {
    budget_.Spend((2 + branch.size()) * (2 + name.size() / 32));
    const auto [place, added] = places.try_emplace(name, shape.members.size());
    if (added) shape.members.push_back({.name = name});
    return shape.members[place->second];
  };
  for (const SchemaId id : branch) {
    for (const std::string& name : schemas_[id].order) member(name);
    Conjoin(shape.others, schemas_[id].additional);
    Conjoin(shape.names, schemas_[id].names);
  }
  shape.writes_others = shape.members.empty() || !shape.others.empty();
  for (const SchemaId id : branch) {
    for (const std::string& name : schemas_[id].required) member(name).required = true;
  }
  if (!budget_.Spend(1)) return;
  for (Shape::Member& each : shape.members) {
    const absl::string_view name(each.name.data(), each.name.size());
    for (const SchemaId id : branch) {
      const Subschema& schema = schemas_[id];
      const auto found = schema.properties.find(name);
      Conjoin(each.value, found == schema.properties.end() ? schema.additional : found->second);
    }
  }
}

absl::Status Shapes::CheckOneOfs() {
  for (SchemaId id = 0; id < schemas_.size(); ++id) {
    const std::vector<SchemaId>& options = schemas_[id].one_of;
    for (size_t j = 1; j < options.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        ASSIGN_OR_RETURN(const std::vector<Branch> both, Expand({options[i], options[j]}));
        ASSIGN_OR_RETURN(const bool apart, ProvablyEmpty(Product({{id}}, both), kProofDepth));
        if (apart) continue;
        return UnsupportedField(FieldOf(schemas_[id].source["oneOf"]),
                                " is not supported, since a value may fit both branch ", i,
                                " and branch ", j, "; use anyOf");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Shapes::ProvablyEmpty(const std::vector<Branch>& branches, int depth) {
  for (const Branch& branch : branches) {
    const Shape shape = Merge(branch);
    if ((shape.types & ~(kArrayType | kObjectType)) != 0) return false;
    if (shape.types & kArrayType) {
      std::vector<Conjunction> needed = shape.prefix;
      needed.push_back(shape.items);
      needed.resize(std::min<size_t>(needed.size(), shape.count.min));
      ASSIGN_OR_RETURN(const bool empty, AnyProvablyEmpty(needed, depth));
      if (!empty) return false;
    }
    if (shape.types & kObjectType) {
      std::vector<Conjunction> needed;
      for (const Shape::Member& member : shape.members) {
        if (member.required) needed.push_back(member.value);
      }
      ASSIGN_OR_RETURN(const bool empty, AnyProvablyEmpty(needed, depth));
      if (!empty) return false;
    }
  }
  return true;
}

absl::StatusOr<bool> Shapes::AnyProvablyEmpty(const std::vector<Conjunction>& parts, int depth) {
  // A tag is usually at the top, so look at each level before the next.
  for (int below = 0; below < depth; ++below) {
    for (const Conjunction& part : parts) {
      ASSIGN_OR_RETURN(const std::vector<Branch> branches, Expand(part));
      ASSIGN_OR_RETURN(const bool empty, ProvablyEmpty(branches, below));
      if (empty) return true;
    }
  }
  return false;
}

}  // namespace sardine::grammar
