// What Jinja calls tests: the words that may follow `is`.
#include "engine/text/chat/jinja/builtins.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

using enum Operator;

template <Kind... kKinds>
Value IsOneOf(const Call& call) {
  return Value::Bool((call.self.Is(kKinds) || ...));
}

template <Operator kOp>
Value Relation(const Call& call) {
  return Apply(call.heap, kOp, call.self, call[0]);
}

template <bool kWanted>
Value IsExactly(const Call& call) {
  return Value::Bool(call.self.Is(Kind::kBool) && Truthy(call.self) == kWanted);
}

// With 2 as the divisor if none is given.
template <int kRemainder>
Value Leaves(const Call& call) {
  const Value remainder = Apply(call.heap, kModulo, call.self, call.Or(0, Value::Int(2)));
  return Value::Bool(Equal(call.heap, remainder, Value::Int(kRemainder)));
}

template <bool kUpper>
Value IsInCase(const Call& call) {
  return Value::Bool(HasOnlyCase(call.heap, Str(call.heap, call.self).view(), kUpper));
}

template <auto kFind>
Value Names(const Call& call) {
  return Value::Bool(call.self.Is(Kind::kString) && kFind(call.self.text.view()) != nullptr);
}

Value IsDefined(const Call& call) { return Value::Bool(!call.self.Is(Kind::kUndefined)); }
Value IsEscaped(const Call& call) { return Value::Bool(call.self.markup); }

Value IsSequence(const Call& call) {
  const Value& value = call.self;
  return Value::Bool(value.IsIndexed() || value.Is(Kind::kString) || value.Is(Kind::kDict) ||
                     value.Is(Kind::kUndefined));
}

Value IsIterable(const Call& call) {
  return Value::Bool(Truthy(IsSequence(call)) || call.self.HasList() || call.self.Is(Kind::kLoop));
}

Value IsSame(const Call& call) {
  const Value& a = call.self;
  const Value b = call[0];
  if (a.kind != b.kind || a.Is(Kind::kUndefined)) return Value::Bool(false);
  if (a.Is(Kind::kDict)) return Value::Bool(a.dict == b.dict);
  if (a.HasList() && a.list.buffer != b.list.buffer) return Value::Bool(false);
  return Value::Bool(Equal(call.heap, a, b));
}

constexpr Builtin kTests[] = {
    {"!=", "other", Relation<kNotEqual>},
    {"<", "other", Relation<kLess>},
    {"<=", "other", Relation<kLessOrEqual>},
    {"==", "other", Relation<kEqual>},
    {">", "other", Relation<kGreater>},
    {">=", "other", Relation<kGreaterOrEqual>},
    {"boolean", "", IsOneOf<Kind::kBool>},
    {"callable", "", IsOneOf<Kind::kMacro, Kind::kMethod, Kind::kLoop, Kind::kUndefined>},
    {"defined", "", IsDefined},
    {"divisibleby", "num", Leaves<0>},
    {"eq", "other", Relation<kEqual>},
    {"equalto", "other", Relation<kEqual>},
    {"escaped", "", IsEscaped},
    {"even", "", Leaves<0>},
    {"false", "", IsExactly<false>},
    {"filter", "", Names<FindFilter>},
    {"float", "", IsOneOf<Kind::kFloat>},
    {"ge", "other", Relation<kGreaterOrEqual>},
    {"greaterthan", "other", Relation<kGreater>},
    {"gt", "other", Relation<kGreater>},
    {"in", "seq", Relation<kIn>},
    {"integer", "", IsOneOf<Kind::kInt>},
    {"iterable", "", IsIterable},
    {"le", "other", Relation<kLessOrEqual>},
    {"lessthan", "other", Relation<kLess>},
    {"lower", "", IsInCase<false>},
    {"lt", "other", Relation<kLess>},
    {"mapping", "", IsOneOf<Kind::kDict>},
    {"ne", "other", Relation<kNotEqual>},
    {"none", "", IsOneOf<Kind::kNone>},
    {"number", "", IsOneOf<Kind::kBool, Kind::kInt, Kind::kFloat>},
    {"odd", "", Leaves<1>},
    {"sameas", "other", IsSame},
    {"sequence", "", IsSequence},
    {"string", "", IsOneOf<Kind::kString>},
    {"test", "", Names<FindTest>},
    {"true", "", IsExactly<true>},
    {"undefined", "", IsOneOf<Kind::kUndefined>},
    {"upper", "", IsInCase<true>},
};

}  // namespace

const Builtin* FindTest(std::string_view name) { return FindIn(kTests, name); }

}  // namespace sardine::jinja
