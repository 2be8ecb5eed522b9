// The part of RuleWriter that writes arrays.
#include <algorithm>
#include <deque>

#include "engine/grammar/rule_writer.h"

namespace sardine::grammar {
namespace {

// Where an array with `contains` stands: how many elements it has, and how many of them fit each.
using Tally = std::vector<int32_t>;

// What the next element may be, and where that leads.
std::vector<std::pair<Conjunction, Tally>> NextElements(const ArrayShape& array, const Tally& tally,
                                                        Bounds index, Budget& budget) {
  std::vector<std::pair<Conjunction, Tally>> ways = {{array.Element(tally.back()), tally}};
  ways[0].second.back() = index.Next(tally.back());
  for (size_t i = 0; i < array.contained.size(); ++i) {
    const auto& [value, from, times] = array.contained[i];
    if (tally.back() < from) continue;
    const bool counts = tally[i] < times.max && times.Next(tally[i]) != tally[i];
    if (!budget.Spend(ways.size() * (8 + tally.size()))) return {};
    for (size_t way = ways.size(); way-- > 0;) {
      if (counts) {
        ways.emplace_back(And(ways[way].first, value), ways[way].second);
        ++ways.back().second[i];
      }
      // With no upper bound, an element that fits need not be counted.
      if (times.max != kUnbounded) ways[way].first.push_back(Not(value));
    }
  }
  return ways;
}

// With no zero that could be left out, except in "1.0", and with no exponent.
std::string BriefDecimals() {
  return Cat(R"((?=.{1,)", kMaxShortChars, R"(}$)(?!-0\.0$)-?[0-9]+\.(?:0|[0-9]*[1-9]))");
}

}  // namespace

absl::StatusOr<NodeId> RuleWriter::Array(const ArrayShape& array) {
  const NodeId close = Syntax(gap_ + "\\]", kRuleEnd);
  absl::StatusOr<NodeId> first = kDeadEnd;
  const bool unique = array.unique != nullptr && array.count.max > 1;
  if (unique) first = UniqueElements(array, close);
  if (!unique || (!first.ok() && !strict_)) {
    first = array.contained.empty() ? Elements(array, close) : CountedElements(array, close);
  }
  RETURN_IF_ERROR(first.status());
  const bool may_be_empty =
      array.count.min == 0 &&
      std::ranges::all_of(array.contained, [](const auto& part) { return part.times.min == 0; });
  return Syntax("\\[", builder_.Fork({Syntax(gap_, *first), may_be_empty ? close : kDeadEnd}));
}

absl::StatusOr<NodeId> RuleWriter::Elements(const ArrayShape& array, NodeId close) {
  const auto [min, max] = array.count;
  const auto fixed = static_cast<int32_t>(array.prefix.size());
  const std::string comma = "," + gap_;
  NodeId element = kDeadEnd;
  if (max > fixed) {
    // The loop comes after one of its elements, so it is reached only if there is such a value.
    const Bounds more = {std::max(min - fixed - 1, 0), max == kUnbounded ? max : max - fixed - 1};
    const NodeId again = builder_.Fork({});
    ASSIGN_OR_RETURN(element, Value(array.items, builder_.Loop(again, more, close)));
    builder_.Extend(again, Syntax(comma, element));
  }
  for (int32_t written = std::min(fixed, max); written > 0; --written) {
    const NodeId after = builder_.Fork({Syntax(comma, element), written >= min ? close : kDeadEnd});
    ASSIGN_OR_RETURN(element, Value(array.prefix[written - 1], after));
  }
  return element;
}

// Each tally has nodes of its own, so those from which the array cannot end are dropped as any are.
absl::StatusOr<NodeId> RuleWriter::CountedElements(const ArrayShape& array, NodeId close) {
  Bounds index = array.count;
  index.Narrow({.min = static_cast<int32_t>(array.prefix.size())});
  for (const ArrayShape::Contained& part : array.contained) index.Narrow({.min = part.from});

  const NodeId first = builder_.Fork({});
  absl::flat_hash_map<Tally, NodeId> afters;
  std::deque<std::pair<Tally, NodeId>> open = {{Tally(array.contained.size() + 1), first}};
  for (; !open.empty(); open.pop_front()) {
    const auto& [tally, elements] = open.front();
    if (tally.back() == index.max) continue;
    for (const auto& [value, next] : NextElements(array, tally, index, budget_)) {
      const auto [after, added] = afters.try_emplace(next);
      if (added) {
        bool ends = next.back() >= array.count.min;
        for (size_t i = 0; i < array.contained.size(); ++i)
          ends &= array.contained[i].times.Contains(next[i]);
        open.emplace_back(next, builder_.Fork({}));
        after->second =
            builder_.Fork({Syntax("," + gap_, open.back().second), ends ? close : kDeadEnd});
      }
      ASSIGN_OR_RETURN(const NodeId element, Value(value, after->second));
      builder_.Extend(elements, element);
    }
  }
  return first;
}

// The parser tells words apart by their bytes, so each value has just one spelling here.
absl::StatusOr<NodeId> RuleWriter::UniqueElements(const ArrayShape& array, NodeId close) {
  const Json keyword = array.unique->source["uniqueItems"];
  if (!array.prefix.empty() || !array.contained.empty() ||
      !shapes_.IsEmpty(array.items, {Shapes::Pass::kProve}, kArrayType | kObjectType)) {
    return NotEnforced(keyword,
                       " unless `items` rules out arrays and objects, with no tuple or `contains`");
  }
  ASSIGN_OR_RETURN(const std::vector<StringSet> strings, shapes_.Strings(array.items));
  ASSIGN_OR_RETURN(const std::vector<Branch> branches, shapes_.Expand(array.items));
  CharDfa bare;
  bool decimals = false;
  for (const Branch& branch : branches) {
    ASSIGN_OR_RETURN(
        const Shape shape,
        shapes_.Merge(branch, kAllTypes & ~(kStringType | kArrayType | kObjectType), {}));
    const std::vector<std::string> words = Spellings(shape, /*once=*/true);
    bare = bare.Union(CharDfa::OfWords({words.begin(), words.end()}, budget_), budget_);
    for (const NumberSet& set : shape.number_sets) {
      bare = bare.Union(set.Integers(budget_), budget_);
      if (shape.points)
        bare =
            bare.Union(set.Decimals(budget_).Intersect(*Known(BriefDecimals()), budget_), budget_);
      decimals |= shape.points;
    }
  }
  const int32_t string = Unquoted(StringSet::Union(strings, budget_), GrammarNode::kString);
  const int32_t word =
      builder_.AddLexeme(std::move(bare), LexemeEncoding::kUtf8, {.max = kMaxDecimalChars});
  const int64_t words = builder_.lexeme(word).CountWords(budget_);
  if (decimals && words != kUnbounded)
    return NotEnforced(keyword, " for so few numbers that are not integers");
  const int64_t most =
      std::min<int64_t>(array.count.max, words + builder_.lexeme(string).CountWords(budget_));
  if (most < std::max(array.count.min, 1)) return kDeadEnd;

  const NodeId again = builder_.Fork({});
  const NodeId loop = builder_.Loop(again,
                                    {std::max(array.count.min - 1, 0),
                                     static_cast<int32_t>(most == kUnbounded ? most : most - 1)},
                                    close);
  const NodeId element = builder_.Fork(
      {builder_.Fresh(string, GrammarNode::kString, Quoted(string, GrammarNode::kString, loop)),
       builder_.Fresh(word, GrammarNode::kBare, builder_.Read(word, loop, GrammarNode::kBare))});
  builder_.Extend(again, Syntax("," + gap_, element));
  return element;
}

}  // namespace sardine::grammar
