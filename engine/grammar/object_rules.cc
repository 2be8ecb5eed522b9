// The part of RuleWriter that writes objects, as JSON or in a notation.
#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/utf8.h"
#include "engine/grammar/rule_writer.h"

namespace sardine::grammar {
namespace {

constexpr char kBareKey[] = "[A-Za-z_][A-Za-z0-9_-]*";

// By Notation::Type.
constexpr TypeSet kNotedTypes[] = {kStringType, kNumberTypes, kTrueType | kFalseType,
                                   kNullType,   kArrayType,   kObjectType};

// By Notation::Type: all that JSON or Python reads as a value of that type, and a little more.
constexpr const char* kLookalikes[] = {
    "",          R"(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)", "true|false|True|False",
    "null|None", R"(\[\s*(?:[-\d"'\[{tfnTFN][\s\S]*)?\])",         R"(\{\s*(?:["'][\s\S]*)?\})"};

bool IsWritable(std::string_view text, const CharSet& writable) {
  for (size_t pos = 0; pos < text.size();) {
    const char32_t c = NextChar(text, pos);
    if (!writable.Contains(c, c)) return false;
  }
  return true;
}

// Without those that a needed member meets, or that follow from another.
uint64_t OpenClauses(const MemberTable& table, uint64_t clauses) {
  for (uint64_t left = clauses; left != 0; left &= left - 1) {
    const uint64_t clause = left & -left;
    uint64_t implied = ~clause;
    for (const MemberTable::Member& member : table.members) {
      if (member.needed) clauses &= ~member.clauses;
      if (member.clauses & clause) implied &= member.clauses;
    }
    if (clauses & clause) clauses &= ~implied;
  }
  return clauses;
}

std::string Trimmed(std::string text) {
  absl::StripAsciiWhitespace(&text);
  return text;
}

}  // namespace

absl::StatusOr<RuleWriter::Roster> RuleWriter::Enroll(const ObjectShape& object, bool bare_keys,
                                                      bool others) {
  const std::vector<ObjectShape::Member>& members = object.members;
  if (!budget_.Spend(20 + 8 * members.size())) return budget_.status();
  std::vector<int32_t> by_name(members.size());
  std::iota(by_name.begin(), by_name.end(), 0);
  std::ranges::sort(by_name, {}, [&](int32_t i) { return members[i].name; });
  Roster roster = {.table = builder_.AddTable(), .named = static_cast<int32_t>(members.size())};
  MemberTable& table = builder_.table(roster.table);
  std::vector<int32_t> places(members.size());
  for (const int32_t i : by_name) {
    places[i] = roster.keys.size();
    roster.keys.push_back({.name = members[i].name, .value = &members[i].value});
    table.members.push_back({.needed = members[i].needed, .clauses = members[i].clauses});
  }
  for (int32_t i = 0, last = -1; i < roster.named; ++i) {
    if (members[i].ordered) table.members[places[i]].follows = std::exchange(last, places[i]);
  }
  table.size = object.size;
  if (others) RETURN_IF_ERROR(EnrollOthers(object, bare_keys, roster));
  table.clauses = OpenClauses(table, object.clauses);
  if (roster.keys.size() == members.size() && table.size.max >= roster.named)
    table.size.max = kUnbounded;
  if (std::popcount(table.clauses) > 1 && table.size.max != kUnbounded) {
    return NotEnforced(schemas_[kRootSchema].source,
                       ", since it has maxProperties where an object must fail several schemas");
  }
  return roster;
}

absl::Status RuleWriter::EnrollOthers(const ObjectShape& object, bool bare_keys, Roster& roster) {
  if (object.others.empty()) return absl::OkStatus();
  // A name that is repeated counts once.
  if (object.distinct || object.size.min > 1 + std::ranges::count(object.members, true,
                                                                  &ObjectShape::Member::needed)) {
    roster.distinct = GrammarNode::kString;
  }
  const LexemeEncoding encoding = bare_keys ? LexemeEncoding::kUtf8
                                  : roster.distinct == GrammarNode::kNo
                                      ? LexemeEncoding::kJson
                                      : LexemeEncoding::kPlainJson;
  for (const ObjectShape::Others& others : object.others) {
    StringSet names = others.names.Within(bare_keys ? Known(kBareKey) : nullptr, budget_);
    std::vector<std::string_view> declared;
    for (const ObjectShape::Member& member : object.members) {
      budget_.Spend(1 + member.name.size() / 4);
      if (names.Contains(member.name)) declared.push_back(member.name);
    }
    names = names.Without(CharDfa::OfWords(std::move(declared), budget_), budget_);
    const int32_t lexeme = LexemeOf(names, encoding);
    const int32_t most = roster.distinct == GrammarNode::kNo
                             ? kUnbounded
                             : builder_.lexeme(lexeme).CountWords(budget_);
    if (others.overlaps && most != kUnbounded && most > 0) {
      return NotEnforced(schemas_[kRootSchema].source,
                         ", since an object must fail a schema by one of a few undeclared members");
    }
    roster.keys.push_back({.names = lexeme, .strings = names, .value = &others.value});
    builder_.table(roster.table).members.push_back({.most = most, .clauses = others.clauses});
  }
  return absl::OkStatus();
}

absl::StatusOr<NodeId> RuleWriter::Object(const ObjectShape& object) {
  ASSIGN_OR_RETURN(const Roster roster, Enroll(object, /*bare_keys=*/!json(), /*others=*/true));
  const auto count = static_cast<int32_t>(roster.keys.size());
  const NodeId close =
      builder_.Ask(GrammarNode::kClose, roster.table, Syntax(gap_ + "\\}", kRuleEnd));
  const NodeId after = builder_.Fork({close, kDeadEnd});
  std::vector<NodeId> values;
  for (int32_t i = 0; i < count; ++i) {
    const Roster::Key& key = roster.keys[i];
    ASSIGN_OR_RETURN(const NodeId value, Value(*key.value, after));
    const bool writable =
        key.names >= 0 ? !builder_.lexeme(key.names).empty()
                       : json() || IsWritable(key.name, builder_.tokens().alphabet().writable);
    values.push_back(writable ? value : kDeadEnd);
    builder_.table(roster.table).members[i].node = values.back();
  }
  NodeId key = Keys(roster, values, json() ? "\"" : "");
  if (python() && json() && roster.distinct == GrammarNode::kNo)
    key = builder_.Fork({key, Keys(roster, values, "'")});
  const auto member = [&](std::string_view comma) {
    return builder_.Ask(GrammarNode::kOffer, roster.table, Syntax(Cat(comma, gap_), key),
                        {0, count - 1});
  };
  builder_.Extend(after, member(","));
  return builder_.Ask(GrammarNode::kOpen, roster.table,
                      Syntax("\\{", builder_.Fork({member(""), close})));
}

NodeId RuleWriter::Keys(const Roster& roster, std::span<const NodeId> values,
                        const std::string& quote) {
  const LexemeEncoding encoding = quote.empty()  ? LexemeEncoding::kUtf8
                                  : quote == "'" ? LexemeEncoding::kSingleQuoted
                                                 : LexemeEncoding::kJson;
  std::vector<NodeId> takes;
  std::vector<NodeId> ways;
  for (int32_t i = 0; i < std::ssize(values); ++i) {
    const Roster::Key& key = roster.keys[i];
    NodeId rest = Syntax(quote.empty() ? ":" : quote + ": ?", values[i]);
    if (key.names >= 0) {
      rest = builder_.Read(quote == "'" ? LexemeOf(key.strings, encoding) : key.names, rest,
                           roster.distinct);
      if (roster.distinct != GrammarNode::kNo)
        rest = builder_.Fresh(key.names, roster.distinct, rest);
    }
    (key.names < 0 ? takes : ways)
        .push_back(builder_.Ask(GrammarNode::kTake, roster.table, rest, {i, i}));
  }
  if (roster.named > 0) ways.push_back(KeyTree(roster, takes, encoding, {0, roster.named - 1}, 0));
  return Syntax(quote, builder_.Fork(std::move(ways)));
}

NodeId RuleWriter::KeyTree(const Roster& roster, std::span<const NodeId> takes,
                           LexemeEncoding encoding, Bounds range, size_t depth) {
  if (!budget_.Spend(4 + range.max - range.min)) return kDeadEnd;
  const std::string_view first = roster.keys[range.min].name;
  size_t end = std::ranges::mismatch(first, roster.keys[range.max].name).in1 - first.begin();
  while (end < first.size() && !StartsChar(first[end])) --end;
  std::vector<NodeId> ways;
  int32_t next = range.min;
  if (end == first.size()) ways.push_back(takes[next++]);
  while (next <= range.max) {
    const int32_t begin = next;
    const std::string_view name = roster.keys[begin].name;
    const std::string_view lead = name.substr(end, CharSize(FirstChar(name.substr(end))));
    while (next <= range.max && roster.keys[next].name.substr(end).starts_with(lead)) ++next;
    ways.push_back(KeyTree(roster, takes, encoding, {begin, next - 1}, end));
  }
  const NodeId common =
      Literal(first.substr(depth, end - depth), encoding, builder_.Fork(std::move(ways)));
  return builder_.Ask(GrammarNode::kOffer, roster.table, common, range);
}

absl::StatusOr<NodeId> RuleWriter::Members(const ObjectShape& object, NodeId next) {
  const bool others = std::ranges::none_of(notation_->members, [](const Notation::Member& member) {
    return member.after.find(Notation::kKey) != std::string::npos;
  });
  ASSIGN_OR_RETURN(const Roster roster, Enroll(object, /*bare_keys=*/true, others));
  const auto count = static_cast<int32_t>(roster.keys.size());
  const NodeId close = builder_.Ask(GrammarNode::kClose, roster.table, next);
  const NodeId after = builder_.Fork({close, kDeadEnd});
  std::vector<NodeId> takes;
  for (int32_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(const NodeId rest, NotedMember(roster, roster.keys[i], after));
    builder_.table(roster.table).members[i].node = rest;
    takes.push_back(builder_.Ask(GrammarNode::kTake, roster.table, rest, {i, i}));
  }
  const NodeId member = builder_.Fork(std::move(takes));
  builder_.Extend(after,
                  builder_.Ask(GrammarNode::kOffer, roster.table,
                               builder_.ReadMarker(notation_->separator, member), {0, count - 1}));
  return builder_.Ask(GrammarNode::kOpen, roster.table, builder_.Fork({member, close}));
}

absl::StatusOr<NodeId> RuleWriter::NotedMember(const Roster& roster, const Roster::Key& key,
                                               NodeId next) {
  // The key is ordinary text, whatever it looks like.
  const auto marker = [&](std::string_view text, NodeId rest) {
    for (size_t at = 0; (at = text.rfind(Notation::kKey)) != std::string_view::npos;
         text = text.substr(0, at)) {
      rest = builder_.ReadMarker(text.substr(at + 1), rest);
      rest = key.names < 0 ? Literal(key.name, LexemeEncoding::kUtf8, rest)
                           : builder_.Read(key.names, rest, roster.distinct);
      if (key.names >= 0 && roster.distinct != GrammarNode::kNo)
        rest = builder_.Fresh(key.names, roster.distinct, rest);
    }
    return builder_.ReadMarker(text, rest);
  };
  std::vector<NodeId> ways;
  TypeSet done = 0;
  for (const Notation::Member& markers : notation_->members) {
    TypeSet types = 0;
    for (size_t type = 0; type < std::size(kNotedTypes); ++type) {
      if (notation_->members[type] == markers) types |= kNotedTypes[type] & ~done;
    }
    done |= types;
    if (shapes_.IsEmpty(*key.value, {Shapes::Pass::kProve, 0}, types)) continue;
    const NodeId after = marker(markers.after, next);
    NodeId bare = kDeadEnd;
    if (notation_->bare_strings && (types & kStringType)) {
      types &= ~kStringType;
      const std::string end = absl::StrReplaceAll(
          markers.after, {{std::string(1, Notation::kKey), std::string(key.name)}});
      ASSIGN_OR_RETURN(bare, BareString(*key.value, types, end, after));
    }
    ASSIGN_OR_RETURN(const NodeId value, Value(*key.value, after, types));
    ways.push_back(marker(markers.before, builder_.Fork({bare, value})));
  }
  return builder_.Fork(std::move(ways));
}

absl::StatusOr<NodeId> RuleWriter::BareString(const Conjunction& value, TypeSet others,
                                              std::string_view after, NodeId next) {
  std::string end = Trimmed(std::string(after));
  if (end.empty()) end = after.empty() ? Trimmed(notation_->separator) : std::string(after);
  const SharedDfa unended = end.empty() ? nullptr : shared_.Without(end, budget_);
  std::vector<std::string> lookalikes;
  for (size_t type = 0; type < std::size(kNotedTypes); ++type) {
    if (shapes_.IsEmpty(value, {Shapes::Pass::kProve, 0}, others & kNotedTypes[type])) continue;
    lookalikes.emplace_back(kLookalikes[type]);
  }
  const std::string mistaken = Cat(R"(\s*(?:)", absl::StrJoin(lookalikes, "|"), R"()\s*)");
  ASSIGN_OR_RETURN(const std::vector<StringSet> sets, shapes_.Strings(value));
  std::vector<NodeId> ways;
  for (const StringSet& set : sets) {
    StringSet bare = set.Within(unended, budget_);
    if (!lookalikes.empty()) bare = bare.Without(*Known(mistaken), budget_);
    ways.push_back(builder_.Read(LexemeOf(bare, LexemeEncoding::kUtf8), next));
  }
  return builder_.Fork(std::move(ways));
}

}  // namespace sardine::grammar
