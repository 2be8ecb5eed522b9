#include "engine/text/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/portable_math.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

using enum Operator;

[[noreturn]] void FailOperands(std::string_view symbol, const Value& a, const Value& b) {
  a.CheckDefined();
  b.CheckDefined();
  Fail("cannot apply ", symbol, " to ", a.KindName(), " and ", b.KindName());
}

int64_t Power(int64_t base, int64_t exponent, bool& overflow) {
  int64_t result = 1;
  for (; exponent > 0; exponent >>= 1) {
    if ((exponent & 1) != 0) overflow |= __builtin_mul_overflow(result, base, &result);
    if (exponent > 1) overflow |= __builtin_mul_overflow(base, base, &base);
  }
  return result;
}

Value IntegerArithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  if (op == kAdd) {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == kSubtract) {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == kMultiply) {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == kPower) {
    result = Power(a, b, overflow);
  } else if (b == -1) {  // The processor traps on the lowest integer divided by this.
    overflow = op == kFloorDivide && __builtin_sub_overflow(0, a, &result);
  } else {
    const bool round_down = a % b != 0 && (a < 0) != (b < 0);
    result = op == kFloorDivide ? a / b - (round_down ? 1 : 0) : a % b + (round_down ? b : 0);
  }
  if (overflow) Fail("an integer overflows 64 bits");
  return Value::Int(result);
}

double FloatArithmetic(Operator op, double a, double b) {
  if (op == kAdd) return a + b;
  if (op == kSubtract) return a - b;
  if (op == kMultiply) return a * b;
  if (op == kDivide) return a / b;
  if (op == kPower) {
    const double power = PortablePow(a, b);
    if (!std::isfinite(power)) Fail("a power is out of range");
    return power;
  }
  const double rest = std::fmod(a, b);
  const bool round_down = rest != 0 && (rest < 0) != (b < 0);
  if (op == kModulo) return rest == 0 ? std::copysign(0.0, b) : rest + (round_down ? b : 0);
  const double quotient = (a - rest) / b - (round_down ? 1 : 0);
  if (quotient == 0) return std::copysign(0.0, a / b);
  const double below = std::floor(quotient);
  return quotient - below > 0.5 ? below + 1 : below;
}

Value Arithmetic(Operator op, const Value& a, const Value& b) {
  if ((op == kDivide || op == kFloorDivide || op == kModulo) && b.AsNumber() == 0) {
    Fail("division by zero");
  }
  if (a.IsInteger() && b.IsInteger() && op != kDivide && (op != kPower || b.integer >= 0)) {
    return IntegerArithmetic(op, a.integer, b.integer);
  }
  return Value::Float(FloatArithmetic(op, a.AsNumber(), b.AsNumber()));
}

bool IsListOrTuple(const Value& value) { return value.Is(Kind::kList) || value.Is(Kind::kTuple); }

Value AddStrings(Heap& heap, const Value& a, const Value& b) {
  if (!a.markup && !b.markup) return Value::String(heap.Concat(a.text, b.text));
  Value sum = Value::String(heap.Concat(Escape(heap, a).text, Escape(heap, b).text));
  sum.markup = true;
  return sum;
}

Value Repeat(Heap& heap, const Value& value, int64_t count) {
  if (value.Is(Kind::kString)) {
    TextBuilder out(heap);
    out.Repeat(value.text, count);
    return out.value();
  }
  ListBuilder out(heap);
  for (int64_t i = 0; i < count && value.list.size > 0; ++i) {
    for (const Value& item : value.list) out.Add(item);
  }
  return out.value(value.kind);
}

bool Contains(Heap& heap, const Value& container, const Value& item) {
  if (container.Is(Kind::kString)) {
    return Find(heap, container.text.view(), item.AsText().view()) != kNotFound;
  }
  if (container.Is(Kind::kDict)) return container.dict->Find(heap, item) != nullptr;
  const List items = Iterate(heap, container);
  for (uint32_t i = 0; i < items.size; ++i) {
    if (!Equal(heap, items[i], item)) continue;
    if (container.Is(Kind::kIterator)) items.buffer->consumed = items.first + i + 1;
    return true;
  }
  return false;
}

std::partial_ordering CompareNumbers(const Value& a, const Value& b) {
  if (a.IsInteger() && b.IsInteger()) return a.integer <=> b.integer;
  const std::partial_ordering rounded = a.AsNumber() <=> b.AsNumber();
  if (std::is_neq(rounded) || a.kind == b.kind) return rounded;
  // An integer and a float, which may be equal only because the integer was rounded.
  const double real = a.IsInteger() ? b.real : a.real;
  const int64_t integer = a.IsInteger() ? a.integer : b.integer;
  const std::strong_ordering order =
      real >= 0x1p63 ? std::strong_ordering::less : integer <=> static_cast<int64_t>(real);
  return a.IsInteger() ? order : 0 <=> order;
}

}  // namespace

Value Apply(Heap& heap, Operator op, const Value& a, const Value& b) {
  if (op == kConcat) {
    const Text left = Str(heap, a);
    return Value::String(heap.Concat(left, Str(heap, b)));
  }
  if (op == kEqual || op == kNotEqual) return Value::Bool(Equal(heap, a, b) == (op == kEqual));
  if (op == kIn || op == kNotIn) return Value::Bool(Contains(heap, b, a) == (op == kIn));
  if (op == kLess) return Value::Bool(std::is_lt(Compare(heap, a, b)));
  if (op == kLessOrEqual) return Value::Bool(std::is_lteq(Compare(heap, a, b)));
  if (op == kGreater) return Value::Bool(std::is_gt(Compare(heap, a, b)));
  if (op == kGreaterOrEqual) return Value::Bool(std::is_gteq(Compare(heap, a, b)));
  if (a.IsNumber() && b.IsNumber()) return Arithmetic(op, a, b);
  if (op == kAdd && a.kind == b.kind) {
    if (a.Is(Kind::kString)) return AddStrings(heap, a, b);
    if (IsListOrTuple(a)) return Value::Of(heap.Concat(a.list, b.list), a.kind);
  }
  if (op == kMultiply && (a.IsInteger() || b.IsInteger())) {
    const Value& repeated = a.IsInteger() ? b : a;
    if (repeated.Is(Kind::kString) || IsListOrTuple(repeated)) {
      return Repeat(heap, repeated, a.IsInteger() ? a.integer : b.integer);
    }
  }
  if (op == kModulo && a.Is(Kind::kString)) return Value::String(PercentFormat(heap, a.text, b));
  constexpr std::string_view kSymbols[] = {"+", "-", "*", "/", "//", "%", "**"};
  FailOperands(kSymbols[static_cast<int>(op)], a, b);
}

Value Negate(const Value& value) {
  if (value.IsInteger()) return IntegerArithmetic(kSubtract, 0, value.integer);
  return Value::Float(-value.AsNumber());
}

bool Truthy(const Value& value) {
  if (value.Is(Kind::kUndefined) || value.Is(Kind::kNone)) return false;
  if (value.IsNumber()) return value.AsNumber() != 0;
  if (value.Is(Kind::kString)) return value.text.size > 0;
  if (value.Is(Kind::kDict)) return !value.dict->entries().empty();
  return !value.HasList() || value.Is(Kind::kIterator) || value.list.size > 0;
}

bool Equal(Heap& heap, const Value& a, const Value& b) {
  heap.Step();
  if (a.IsNumber() && b.IsNumber()) return std::is_eq(CompareNumbers(a, b));
  if (a.kind != b.kind) return false;
  switch (a.kind) {
    case Kind::kUndefined:
    case Kind::kNone:
      return true;
    case Kind::kString:
      if (a.text.size != b.text.size) return false;
      heap.Step(a.text.size / 64);
      return a.text.view() == b.text.view();
    case Kind::kIterator:
      return a.list.buffer == b.list.buffer;
    case Kind::kNamespace:
      return a.dict == b.dict;
    case Kind::kLoop:
      return a.loop == b.loop;
    case Kind::kMacro:
      return a.macro == b.macro;
    case Kind::kMethod:
      return a.method == b.method;
    default:
      break;
  }
  const Heap::Level level(heap);
  if (a.HasList()) {
    return std::equal(a.list.begin(), a.list.end(), b.list.begin(), b.list.end(),
                      [&](const Value& x, const Value& y) { return Equal(heap, x, y); });
  }
  if (a.dict == b.dict) return true;
  return a.dict->entries().size() == b.dict->entries().size() &&
         std::ranges::all_of(a.dict->entries(), [&](const Dict::Entry& entry) {
           const Value* other = b.dict->Find(heap, entry.key);
           return other != nullptr && Equal(heap, entry.value, *other);
         });
}

std::partial_ordering Compare(Heap& heap, const Value& a, const Value& b) {
  heap.Step();
  if (a.IsNumber() && b.IsNumber()) return CompareNumbers(a, b);
  if (a.Is(Kind::kString) && b.Is(Kind::kString)) {
    heap.Step(std::min(a.text.size, b.text.size) / 64);
    return a.text.view() <=> b.text.view();
  }
  if (a.kind != b.kind || !IsListOrTuple(a)) FailOperands("< or >", a, b);
  const Heap::Level level(heap);
  for (uint32_t i = 0; i < std::min(a.list.size, b.list.size); ++i) {
    if (!Equal(heap, a.list[i], b.list[i])) return Compare(heap, a.list[i], b.list[i]);
  }
  return a.list.size <=> b.list.size;
}

}  // namespace sardine::jinja
