#include "engine/grammar/schema_rules.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "engine/grammar/regex.h"
#include "engine/grammar/shape.h"

namespace sardine::grammar {
namespace {

// Within brackets and after commas: a space, or a new line and its indentation.
constexpr std::string_view kGap = R"((?: |\n[ \t]{0,40})?)";

// The strings of a shape.
struct StringSet {
  bool Contains(std::string_view text) const {
    return length.Contains(CountChars(text)) && dfa.Accepts(text);
  }

  CharDfa dfa;
  Bounds length;
};

// One rule for each branch that a value may have to meet. Rules are written in turn, not as they
// are met, so a recursive schema needs no recursion.
class RuleWriter {
 public:
  RuleWriter(const Subschemas& schemas, GrammarBuilder& builder, SharedParts& shared)
      : builder_(builder), budget_(builder.budget()), shared_(shared), shapes_(schemas, budget_) {}

  absl::StatusOr<NodeId> Write(NodeId next) {
    ASSIGN_OR_RETURN(const NodeId entry, Value({kRootSchema}, next));
    RETURN_IF_ERROR(shapes_.CheckOneOfs());
    while (!unwritten_.empty()) {
      RETURN_IF_ERROR(budget_.status());
      const auto [branch, rule] = std::move(unwritten_.back());
      unwritten_.pop_back();
      RETURN_IF_ERROR(WriteRule(shapes_.Merge(branch), rule));
    }
    return entry;
  }

 private:
  absl::StatusOr<NodeId> Value(const Conjunction& conjunction, NodeId next) {
    ASSIGN_OR_RETURN(const std::vector<Branch> branches, shapes_.Expand(conjunction));
    std::vector<NodeId> calls;
    for (const Branch& branch : branches) {
      const auto [rule, added] = rules_.try_emplace(branch);
      if (added) {
        rule->second = builder_.Fork({});
        unwritten_.emplace_back(*rule);
      }
      calls.push_back(builder_.Call(rule->second, next));
    }
    return builder_.Fork(std::move(calls));
  }

  absl::Status WriteRule(const Shape& shape, NodeId rule) {
    if (shape.types & kNullType) builder_.Extend(rule, Syntax("null", kRuleEnd));
    if (shape.types & kTrueType) builder_.Extend(rule, Syntax("true", kRuleEnd));
    if (shape.types & kFalseType) builder_.Extend(rule, Syntax("false", kRuleEnd));
    if (shape.types & kNumberTypes) builder_.Extend(rule, Number(shape));
    if (shape.types & kStringType) {
      ASSIGN_OR_RETURN(StringSet strings, Strings(shape));
      builder_.Extend(rule, Syntax("\"", Characters(std::move(strings), Syntax("\"", kRuleEnd))));
    }
    if (shape.types & kArrayType) {
      ASSIGN_OR_RETURN(const NodeId array, Array(shape));
      builder_.Extend(rule, array);
    }
    if (shape.types & kObjectType) {
      ASSIGN_OR_RETURN(const NodeId object, Object(shape));
      builder_.Extend(rule, object);
    }
    return absl::OkStatus();
  }

  NodeId Shared(const std::string& description, absl::FunctionRef<CharDfa()> make, Bounds length,
                NodeId next) {
    const auto [lexeme, added] = shared_.lexemes.try_emplace(description);
    if (added) lexeme->second = builder_.AddLexeme(make(), LexemeEncoding::kUtf8, length);
    return builder_.Read(lexeme->second, next);
  }

  // Punctuation, by a pattern of our own.
  NodeId Syntax(const std::string& pattern, NodeId next) {
    const auto make = [&] {
      return CompileRegex(pattern, Match::kWhole, budget_).value_or(CharDfa());
    };
    return Shared(pattern, make, {}, next);
  }

  NodeId Characters(StringSet strings, NodeId next) {
    return builder_.Read(
        builder_.AddLexeme(std::move(strings.dfa), LexemeEncoding::kJson, strings.length), next);
  }

  NodeId Number(const Shape& shape) {
    if (shape.numbers) return ListedNumbers(*shape.numbers, shape.types);
    const NumberRange& range = shape.range;
    const auto limit = [](Exact value, bool exclusive) {
      const auto high = static_cast<double>(value);
      const auto low = std::isfinite(high) ? static_cast<int64_t>(value - high) : 0;
      return Cat(std::bit_cast<int64_t>(high), "+", low, exclusive ? "! " : " ");
    };
    const std::string key = Cat(limit(range.min, range.min_exclusive),
                                limit(range.max, range.max_exclusive), range.multiple);
    const NodeId integer = Shared(
        Cat("integer ", key), [&] { return IntegersIn(range, budget_); }, {.max = kMaxIntegerChars},
        kRuleEnd);
    if (!(shape.types & kFractionType)) return integer;
    const NodeId decimal = Shared(
        Cat("decimal ", key), [&] { return DecimalsIn(range, budget_); }, {.max = kMaxDecimalChars},
        kRuleEnd);
    return builder_.Fork({integer, decimal});
  }

  // As the schema spells them, and a whole number as an integer too.
  NodeId ListedNumbers(const std::vector<const ListedNumber*>& numbers, TypeSet types) {
    std::vector<std::string> spellings;
    for (const ListedNumber* number : numbers) {
      const Exact value = number->value;
      const bool whole = value == std::floor(value) && std::abs(value) < 0x1p53;
      if (whole) spellings.push_back(Cat(static_cast<int64_t>(value)));
      if (!whole || (types & kFractionType)) spellings.push_back(number->spelling);
    }
    CharDfa dfa = CharDfa::OfWords({spellings.begin(), spellings.end()}, budget_);
    return builder_.Read(builder_.AddLexeme(std::move(dfa), LexemeEncoding::kUtf8), kRuleEnd);
  }

  absl::StatusOr<const CharDfa*> Pattern(const std::string& pattern, Match match) {
    budget_.Spend(pattern.size() / 16);
    std::unique_ptr<CharDfa>& dfa = shared_.patterns[{pattern, match}];
    if (dfa == nullptr) {
      ASSIGN_OR_RETURN(CharDfa compiled, CompileRegex(pattern, match, budget_));
      dfa = std::make_unique<CharDfa>(std::move(compiled));
    }
    return dfa.get();
  }

  absl::StatusOr<StringSet> Strings(const Shape& shape) {
    StringSet strings = {
        shape.words ? CharDfa::OfWords(*shape.words, budget_) : CharDfa::Star(CharSet::All()),
        shape.words ? Bounds() : shape.length};
    for (const Subschema* schema : shape.patterned) {
      if (schema->pattern) {
        const absl::StatusOr<const CharDfa*> dfa =
            Pattern(*schema->pattern->String(), Match::kAnywhere);
        if (!dfa.ok())
          return Prepend(ErrorDetails::Of(FieldOf(*schema->pattern), " "), dfa.status());
        strings.dfa = strings.dfa.Intersect(**dfa, budget_);
      }
      // Our formats are narrower than their definitions, so a listed string is taken on trust.
      if (!schema->format.pattern.empty() && !shape.words) {
        ASSIGN_OR_RETURN(const CharDfa* dfa, Pattern(schema->format.pattern, Match::kWhole));
        strings.dfa = strings.dfa.Intersect(*dfa, budget_);
        strings.length.Narrow({.max = schema->format.max_length});
      }
    }
    return strings;
  }

  absl::StatusOr<NodeId> Array(const Shape& shape) {
    const auto [min, max] = shape.count;
    const auto fixed = static_cast<int32_t>(shape.prefix.size());
    const std::string comma = Cat(",", kGap);
    const NodeId close = Syntax(Cat(kGap, "\\]"), kRuleEnd);
    NodeId element = kDeadEnd;
    if (max > fixed) {
      // The loop comes after one of its elements, so it is reached only if there is such a value.
      const Bounds more = {std::max(min - fixed - 1, 0), max == kUnbounded ? max : max - fixed - 1};
      const NodeId again = builder_.Fork({});
      ASSIGN_OR_RETURN(element, Value(shape.items, builder_.Loop(again, more, close)));
      builder_.Extend(again, Syntax(comma, element));
    }
    for (int32_t written = std::min(fixed, max); written > 0; --written) {
      const NodeId after =
          builder_.Fork({Syntax(comma, element), written >= min ? close : kDeadEnd});
      ASSIGN_OR_RETURN(element, Value(shape.prefix[written - 1], after));
    }
    return Syntax("\\[", builder_.Fork({Syntax(std::string(kGap), element),  //
                                        min == 0 ? close : kDeadEnd}));
  }

  absl::StatusOr<std::vector<StringSet>> Names(const Shape& object) {
    ASSIGN_OR_RETURN(const std::vector<Branch> branches, shapes_.Expand(object.names));
    std::vector<StringSet> names;
    for (const Branch& branch : branches) {
      const Shape shape = shapes_.Merge(branch);
      if (!(shape.types & kStringType)) continue;
      ASSIGN_OR_RETURN(names.emplace_back(), Strings(shape));
    }
    return names;
  }

  // From within the quotes of a member that is not declared.
  absl::StatusOr<NodeId> OtherMember(const Shape& shape, const std::vector<StringSet>& names,
                                     NodeId next) {
    if (!shape.writes_others) return kDeadEnd;
    ASSIGN_OR_RETURN(const NodeId value, Value(shape.others, next));
    ASSIGN_OR_RETURN(const std::vector<Branch> branches, shapes_.Expand(shape.others));
    if (branches.empty()) return kDeadEnd;
    const NodeId colon = Syntax("\": ?", value);
    std::vector<std::string_view> declared;
    declared.reserve(shape.members.size());
    for (const Shape::Member& member : shape.members) declared.push_back(member.name);
    const CharDfa undeclared = CharDfa::OfWords(std::move(declared), budget_).Complement(budget_);
    std::vector<NodeId> keys;
    keys.reserve(names.size());
    for (const StringSet& set : names) {
      keys.push_back(Characters({set.dfa.Intersect(undeclared, budget_), set.length}, colon));
    }
    return builder_.Fork(std::move(keys));
  }

  absl::StatusOr<NodeId> Object(const Shape& shape) {
    ASSIGN_OR_RETURN(const std::vector<StringSet> names, Names(shape));
    const std::string comma = Cat(",", kGap, "\"");
    // From the last member back: `key` starts this one or a later one, within its quotes, `close`
    // ends the object if none of those is required, and `after` does either after a value.
    NodeId close = Syntax(Cat(kGap, "\\}"), kRuleEnd);
    NodeId after = builder_.Fork({close, kDeadEnd});
    ASSIGN_OR_RETURN(NodeId key, OtherMember(shape, names, after));
    builder_.Extend(after, Syntax(comma, key));
    for (size_t i = shape.members.size(); i-- > 0;) {
      const Shape::Member& member = shape.members[i];
      ASSIGN_OR_RETURN(const NodeId value, Value(member.value, after));
      budget_.Spend(names.size() * (1 + member.name.size()));
      const bool permitted = std::ranges::any_of(
          names, [&](const StringSet& set) { return set.Contains(member.name); });
      const NodeId own =
          permitted ? Characters({CharDfa::OfWords({member.name}, budget_)}, Syntax("\": ?", value))
                    : kDeadEnd;
      key = member.required ? own : builder_.Fork({own, key});
      if (member.required) close = kDeadEnd;
      after = builder_.Fork({Syntax(comma, key), close});
    }
    return Syntax("\\{", builder_.Fork({Syntax(Cat(kGap, "\""), key), close}));
  }

  GrammarBuilder& builder_;
  Budget& budget_;
  SharedParts& shared_;
  Shapes shapes_;
  absl::flat_hash_map<Branch, NodeId> rules_;
  std::vector<std::pair<Branch, NodeId>> unwritten_;
};

// An error about a value of the schema has its path in the schema's document. This gives it the
// path in the request, where the schema is `field`. Any other error is about the whole schema.
absl::Status InSchemaField(const absl::Status& status, const Json& schema, std::string_view field) {
  ErrorDetails details = DetailsOf(status);
  const std::string root = schema.Where();
  if (!details.at_fault || !details.at_fault->Path().starts_with(root)) {
    return Prepend(ErrorDetails::Of(Field::AsSent(std::string(field)), " "), status);
  }
  std::string within = details.at_fault->Path().substr(root.size());
  if (within.starts_with(": ")) within.replace(0, 2, ".");  // The schema is a whole document.
  details.at_fault = Field::AsSent(Cat(field, within));
  details.parts.front() = *details.at_fault;
  return details.ToStatus(status.code());
}

}  // namespace

absl::StatusOr<NodeId> AddSchema(const Json& schema, std::string_view field, NodeId next,
                                 GrammarBuilder& builder, SharedParts& shared) {
  const absl::StatusOr<Subschemas> schemas = ReadSchema(schema, builder.budget());
  absl::StatusOr<NodeId> entry =
      schemas.ok() ? RuleWriter(*schemas, builder, shared).Write(next) : schemas.status();
  if (const absl::Status spent = builder.budget().status(); !spent.ok()) {
    return InSchemaField(spent, schema, field);
  }
  return entry.ok() ? entry : InSchemaField(entry.status(), schema, field);
}

}  // namespace sardine::grammar
