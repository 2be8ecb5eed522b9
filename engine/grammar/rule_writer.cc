#include "engine/grammar/rule_writer.h"

#include <bit>
#include <cmath>

#include "absl/strings/str_join.h"

namespace sardine::grammar {
namespace {

// A space, or a new line and its indentation.
constexpr std::string_view kGap = R"((?: |\n[ \t]{0,40})?)";

// Text that two sets share only if they are the same.
std::string DescriptionOf(const NumberSet& set) {
  const auto limit = [](Exact value, bool exclusive) {
    const auto high = static_cast<double>(value);
    const auto low = std::isfinite(high) ? static_cast<int64_t>(value - high) : 0;
    return Cat(std::bit_cast<int64_t>(high), "+", low, exclusive ? "! " : " ");
  };
  std::string text =
      limit(set.range.min, set.range.min_exclusive) + limit(set.range.max, set.range.max_exclusive);
  for (const double factor : set.factors) text += Cat("*", std::bit_cast<int64_t>(factor));
  for (const double factor : set.non_factors) text += Cat("/", std::bit_cast<int64_t>(factor));
  return text;
}

}  // namespace

RuleWriter::RuleWriter(const Subschemas& schemas, bool strict, const Notation* notation,
                       GrammarBuilder& builder, SharedParts& shared)
    : schemas_(schemas),
      strict_(strict),
      notation_(notation),
      gap_(json() ? kGap : ""),
      builder_(builder),
      budget_(builder.budget()),
      shared_(shared),
      shapes_(schemas, strict, shared.patterns, budget_) {}

absl::StatusOr<NodeId> RuleWriter::Write(NodeId next) {
  std::vector<NodeId> entries;
  if (notation_ == nullptr) {
    ASSIGN_OR_RETURN(entries.emplace_back(), Value({kRootSchema}, next));
  } else {
    ASSIGN_OR_RETURN(const std::vector<Branch> branches, shapes_.Expand({kRootSchema}));
    for (const Branch& branch : branches) {
      ASSIGN_OR_RETURN(const Shape shape,
                       shapes_.Merge(branch, kObjectType, {}, shapes_.Lenders(branch, branches)));
      for (const ObjectShape& object : shape.objects) {
        ASSIGN_OR_RETURN(entries.emplace_back(), Members(object, next));
      }
    }
  }
  while (!unwritten_.empty()) {
    const auto [rule, node] = std::move(unwritten_.back());
    unwritten_.pop_back();
    ASSIGN_OR_RETURN(const Shape shape,
                     shapes_.Merge(std::get<0>(rule), std::get<1>(rule), {}, std::get<2>(rule)));
    RETURN_IF_ERROR(WriteRule(shape, node));
  }
  return builder_.Fork(std::move(entries));
}

absl::StatusOr<NodeId> RuleWriter::Value(const Conjunction& conjunction, NodeId next,
                                         TypeSet types) {
  ASSIGN_OR_RETURN(const std::vector<Branch> branches, shapes_.Expand(conjunction));
  std::vector<NodeId> calls;
  for (const Branch& branch : branches) {
    const auto [rule, added] =
        rules_.try_emplace({branch, types, shapes_.Lenders(branch, branches)});
    if (added) {
      rule->second = builder_.Fork({});
      unwritten_.emplace_back(*rule);
    }
    calls.push_back(builder_.Call(rule->second, next));
  }
  return builder_.Fork(std::move(calls));
}

absl::Status RuleWriter::WriteRule(const Shape& shape, NodeId rule) {
  if (const std::vector<std::string> words = Spellings(shape, /*once=*/false); !words.empty()) {
    const auto make = [&] { return CharDfa::OfWords({words.begin(), words.end()}, budget_); };
    builder_.Extend(rule, Shared(Cat("words ", absl::StrJoin(words, " ")), make, {}, kRuleEnd));
  }
  for (const NumberSet& set : shape.number_sets) builder_.Extend(rule, Numbers(set, shape.points));
  std::vector<StringSet> strings = shape.string_sets;
  if (!shape.words.empty()) strings.push_back({Share(CharDfa::OfWords(shape.words, budget_))});
  for (const StringSet& set : strings) {
    builder_.Extend(rule, Quoted(Unquoted(set, GrammarNode::kNo), GrammarNode::kNo, kRuleEnd));
    if (!python() || !json()) continue;
    const int32_t lexeme = LexemeOf(set, LexemeEncoding::kSingleQuoted);
    builder_.Extend(rule, Syntax("'", builder_.Read(lexeme, Syntax("'", kRuleEnd))));
  }
  for (const ArrayShape& array : shape.arrays) {
    ASSIGN_OR_RETURN(const NodeId entry, Array(array));
    builder_.Extend(rule, entry);
  }
  for (const ObjectShape& object : shape.objects) {
    ASSIGN_OR_RETURN(const NodeId entry, Object(object));
    builder_.Extend(rule, entry);
  }
  return absl::OkStatus();
}

NodeId RuleWriter::Shared(const std::string& description, absl::FunctionRef<CharDfa()> make,
                          Bounds length, NodeId next) {
  const auto [lexeme, added] = shared_.lexemes.try_emplace(description);
  if (added) lexeme->second = builder_.AddLexeme(make(), LexemeEncoding::kUtf8, length);
  return builder_.Read(lexeme->second, next);
}

SharedDfa RuleWriter::Known(const std::string& pattern) {
  return shared_.patterns.Find(pattern, Match::kWhole, Reading::kNarrow).value_or(Share({}));
}

NodeId RuleWriter::Syntax(const std::string& pattern, NodeId next) {
  if (pattern.empty()) return next;
  return Shared(pattern, [&] { return *Known(pattern); }, {}, next);
}

int32_t RuleWriter::LexemeOf(const StringSet& strings, LexemeEncoding encoding) {
  const auto [lexeme, added] =
      shared_.strings.try_emplace({strings.dfa, strings.length.min, strings.length.max, encoding});
  if (added) lexeme->second = builder_.AddLexeme(strings.Automaton(), encoding, strings.length);
  return lexeme->second;
}

NodeId RuleWriter::Literal(std::string_view text, LexemeEncoding encoding, NodeId next) {
  if (text.empty()) return next;
  const auto [lexeme, added] =
      shared_.lexemes.try_emplace(Cat("text ", static_cast<int>(encoding), text));
  if (added) lexeme->second = builder_.AddLexeme(CharDfa::OfWords({text}, budget_), encoding);
  return builder_.Read(lexeme->second, next);
}

std::vector<std::string> RuleWriter::Spellings(const Shape& shape, bool once) const {
  std::vector<std::string> spellings;
  const auto add = [&](TypeSet type, const char* in_json, const char* in_python) {
    if (!(shape.constants & type)) return;
    if (python()) spellings.emplace_back(in_python);
    if (!python() || !once) spellings.emplace_back(in_json);
  };
  add(kNullType, "null", "None");
  add(kTrueType, "true", "True");
  add(kFalseType, "false", "False");
  for (const ListedNumber* number : shape.numbers) {
    const Exact value = number->value;
    const bool whole = value == std::floor(value) && std::abs(value) < 0x1p53;
    const bool point = shape.points && !once;
    if (whole) spellings.push_back(Cat(static_cast<int64_t>(value)));
    if (whole && point) spellings.push_back(spellings.back() + ".0");
    if (!whole || point || (!once && number->point_is_integer))
      spellings.push_back(number->spelling);
  }
  return spellings;
}

NodeId RuleWriter::Numbers(const NumberSet& set, bool points) {
  const std::string key = DescriptionOf(set);
  const NodeId integer = Shared(
      Cat("integer ", key), [&] { return set.Integers(budget_); }, {.max = kMaxIntegerChars},
      kRuleEnd);
  if (!points) return integer;
  const NodeId decimal = Shared(
      Cat("decimal ", key), [&] { return set.Decimals(budget_); }, {.max = kMaxDecimalChars},
      kRuleEnd);
  return builder_.Fork({integer, decimal});
}

int32_t RuleWriter::Unquoted(const StringSet& strings, Distinct distinct) {
  if (json()) {
    return LexemeOf(
        strings, distinct == GrammarNode::kNo ? LexemeEncoding::kJson : LexemeEncoding::kPlainJson);
  }
  return LexemeOf(strings.Within(shared_.Without(notation_->quote, budget_), budget_),
                  LexemeEncoding::kUtf8);
}

NodeId RuleWriter::Quoted(int32_t lexeme, Distinct distinct, NodeId next) {
  const auto quote = [&](NodeId after) {
    return json() ? Syntax("\"", after) : builder_.ReadMarker(notation_->quote, after);
  };
  return quote(builder_.Read(lexeme, quote(next), distinct));
}

}  // namespace sardine::grammar
