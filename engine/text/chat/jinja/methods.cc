// The methods of strings, lists, dicts and loops. As in Jinja's sandbox, none changes its owner.
#include <algorithm>

#include "base/utf8.h"
#include "engine/text/chat/jinja/builtins.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"
#include "engine/text/unicode.h"

namespace sardine::jinja {
namespace {

// The part of the string between the optional arguments 1 and 2. Nothing if they cross.
std::optional<Text> Window(const Call& call) {
  const Value none = Value::None();
  const Text from = Slice(call.heap, call.self, call[1], none, none).text;
  const Text to = Slice(call.heap, call.self, none, call[2], none).text;
  if (from.begin > to.begin + to.size) return std::nullopt;
  if (call[1].IsInteger() && call[1].integer > 0 &&
      !CharOffset(call.heap, call.self.text.view(), call[1].integer)) {
    return std::nullopt;
  }
  return from.Between(0, to.begin + to.size - from.begin);
}

template <bool kAtEnd>
Value HasAffix(const Call& call) {
  const Value given = call[0];
  const std::optional<Text> window = Window(call);
  const auto matches = [&](const Value& affix) {
    const std::string_view part = affix.AsText().view();
    call.heap.Scan(part.size());
    return window && (kAtEnd ? window->view().ends_with(part) : window->view().starts_with(part));
  };
  if (!given.Is(Kind::kTuple)) return Value::Bool(matches(given));
  return Value::Bool(std::any_of(given.list.begin(), given.list.end(), matches));
}

template <bool kAtEnd>
Value RemoveAffix(const Call& call) {
  const Text text = call.self.text;
  const size_t size = call[0].AsText().size;
  if (!Truthy(HasAffix<kAtEnd>(call))) return call.self;
  return Value::String(kAtEnd ? text.Between(0, text.size - size) : text.From(size));
}

template <auto kSearch, bool kMustFind>
Value Search(const Call& call) {
  const std::string_view part = call[0].AsText().view();
  if (const std::optional<Text> window = Window(call)) {
    if (const size_t at = kSearch(call.heap, window->view(), part); at != kNotFound) {
      const size_t offset = window->begin - call.self.text.begin + at;
      return Value::Int(CountChars(call.heap, call.self.text.view().substr(0, offset)));
    }
  }
  if (kMustFind) Fail("the string does not hold ", Quote(part));
  return Value::Int(-1);
}

Value CountParts(const Call& call) {
  const std::string_view part = call[0].AsText().view();
  const std::optional<Text> window = Window(call);
  if (!window) return Value::Int(0);
  std::string_view rest = window->view();
  if (part.empty()) return Value::Int(CountChars(call.heap, rest) + 1);
  int64_t count = 0;
  for (size_t at = 0; (at = Find(call.heap, rest, part)) != kNotFound; ++count) {
    rest.remove_prefix(at + part.size());
  }
  return Value::Int(count);
}

template <auto kSplit>
Value SplitMethod(const Call& call) {
  return Value::Of(kSplit(call.heap, call.self.text, call[0], call.IntOr(1, -1)));
}

template <bool kFromRight>
Value Partition(const Call& call) {
  const Text text = call.self.text;
  const size_t size = call[0].AsText().size;
  const List parts = (kFromRight ? SplitFromRight : Split)(call.heap, text, call[0], 1);
  const size_t start = parts.size == 2 ? parts[0].text.size : kFromRight ? 0 : text.size;
  const size_t end = parts.size == 2 ? start + size : start;
  return call.heap.NewList({Value::String(text.Between(0, start)),
                            Value::String(text.Between(start, end)), Value::String(text.From(end))},
                           Kind::kTuple);
}

template <auto kStrip>
Value StripMethod(const Call& call) {
  return Value::String(kStrip(call.heap, call.self.text, call[0]));
}

template <Case kTo>
Value CaseMethod(const Call& call) {
  return Value::String(ChangeCase(call.heap, call.self.text, kTo));
}

template <Align kAlign>
Value PadMethod(const Call& call) {
  const Text fill = call.bound[1] ? call[1].AsText() : call.heap.NewText(" ");
  return Value::String(Pad(call.heap, call.self.text, call[0].AsInt(), kAlign, fill));
}

Value ZeroFill(const Call& call) {
  const Text text = call.self.text;
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(call[0].AsInt(), 0) - sign;
  const Text digits = Pad(call.heap, text.From(sign), width, Align::kRight, call.heap.NewText("0"));
  return Value::String(call.heap.Concat(text.Between(0, sign), digits));
}

bool IsAlphanumeric(char32_t c) { return IsLetter(c) || text::IsNumber(c); }

template <auto kPredicate>
Value AllChars(const Call& call) {
  const std::string_view text = call.self.text.view();
  for (size_t at = 0; at < text.size();) {
    call.heap.Step();
    if (!kPredicate(NextChar(text, at))) return Value::Bool(false);
  }
  return Value::Bool(!text.empty());
}

template <bool kUpper>
Value OnlyCase(const Call& call) {
  return Value::Bool(HasOnlyCase(call.heap, call.self.text.view(), kUpper));
}

Value FormatMethod(const Call& call) {
  const Dict* named = call.arguments.named != nullptr ? call.arguments.named : call.heap.NewDict();
  return Value::String(BraceFormat(call.heap, call.self.text, call.arguments.positional, *named));
}

Value JoinMethod(const Call& call) {
  return Value::String(Join(call.heap, call.self.text, Iterate(call.heap, call[0])));
}

Value ReplaceMethod(const Call& call) {
  return Value::String(
      Replace(call.heap, call.self.text, call[0].AsText(), call[1].AsText(), call.IntOr(2, -1)));
}

Value SplitLinesMethod(const Call& call) {
  return Value::Of(SplitLines(call.heap, call.self.text, call.Flag(0)));
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", "", CaseMethod<Case::kCapitalized>},
    {"center", "width fillchar?", PadMethod<Align::kCenter>},
    {"count", "sub start? end?", CountParts},
    {"endswith", "suffix start? end?", HasAffix<true>},
    {"find", "sub start? end?", Search<Find, false>},
    {"format", "*", FormatMethod},
    {"index", "sub start? end?", Search<Find, true>},
    {"isalnum", "", AllChars<IsAlphanumeric>},
    {"isalpha", "", AllChars<IsLetter>},
    {"isdecimal", "", AllChars<IsDigit>},
    {"isdigit", "", AllChars<IsDigit>},
    {"islower", "", OnlyCase<false>},
    {"isspace", "", AllChars<IsBlank>},
    {"isupper", "", OnlyCase<true>},
    {"join", "iterable", JoinMethod},
    {"ljust", "width fillchar?", PadMethod<Align::kLeft>},
    {"lower", "", CaseMethod<Case::kLower>},
    {"lstrip", "chars?", StripMethod<StripLeft>},
    {"partition", "sep", Partition<false>},
    {"removeprefix", "prefix", RemoveAffix<false>},
    {"removesuffix", "suffix", RemoveAffix<true>},
    {"replace", "old new count?", ReplaceMethod},
    {"rfind", "sub start? end?", Search<FindLast, false>},
    {"rindex", "sub start? end?", Search<FindLast, true>},
    {"rjust", "width fillchar?", PadMethod<Align::kRight>},
    {"rpartition", "sep", Partition<true>},
    {"rsplit", "sep? maxsplit?", SplitMethod<SplitFromRight>},
    {"rstrip", "chars?", StripMethod<StripRight>},
    {"split", "sep? maxsplit?", SplitMethod<Split>},
    {"splitlines", "keepends?", SplitLinesMethod},
    {"startswith", "prefix start? end?", HasAffix<false>},
    {"strip", "chars?", StripMethod<Strip>},
    {"title", "", CaseMethod<Case::kTitle>},
    {"upper", "", CaseMethod<Case::kUpper>},
    {"zfill", "width", ZeroFill},
};

Value Self(const Call& call) { return call.self; }

Value CountItems(const Call& call) {
  int64_t count = 0;
  for (const Value& item : call.self.list) count += Equal(call.heap, item, call[0]) ? 1 : 0;
  return Value::Int(count);
}

Value IndexOfItem(const Call& call) {
  for (uint32_t i = 0; i < call.self.list.size; ++i) {
    if (Equal(call.heap, call.self.list[i], call[0])) return Value::Int(i);
  }
  Fail("the list does not hold the item");
}

constexpr Builtin kListMethods[] = {
    {"copy", "", Self},
    {"count", "value", CountItems},
    {"index", "value", IndexOfItem},
};

Value Get(const Call& call) {
  const Value* found = call.self.dict->Find(call.heap, call[0]);
  return found != nullptr ? *found : call[1];
}

Value ItemsView(const Call& call) {
  return Value::Of(Items(call.heap, *call.self.dict), Kind::kView);
}

Value KeysView(const Call& call) { return Value::Of(Iterate(call.heap, call.self), Kind::kView); }

Value ValuesView(const Call& call) {
  ListBuilder out(call.heap);
  for (const Dict::Entry& entry : call.self.dict->entries()) out.Add(entry.value);
  return out.value(Kind::kView);
}

constexpr Builtin kDictMethods[] = {
    {"copy", "", Self},     {"get", "key default?", Get}, {"items", "", ItemsView},
    {"keys", "", KeysView}, {"values", "", ValuesView},
};

Value Cycle(const Call& call) {
  const std::vector<Value>& values = call.arguments.positional;
  if (values.empty()) Fail("cycle has no values");
  return values[call.self.loop->index % values.size()];
}

Value Changed(const Call& call) {
  ListBuilder values(call.heap);
  for (const Value& value : call.arguments.positional) values.Add(value);
  const Value before = std::exchange(call.self.loop->last_changed, values.value());
  return Value::Bool(!Equal(call.heap, before, values.value()));
}

constexpr Builtin kLoopMethods[] = {{"changed", "*", Changed}, {"cycle", "*", Cycle}};

}  // namespace

const Builtin* FindMethod(Kind owner, std::string_view name) {
  if (owner == Kind::kDict) return FindIn(kDictMethods, name);
  if (owner == Kind::kString) return FindIn(kStringMethods, name);
  if (owner == Kind::kList || owner == Kind::kTuple) return FindIn(kListMethods, name);
  return owner == Kind::kLoop ? FindIn(kLoopMethods, name) : nullptr;
}

}  // namespace sardine::jinja
