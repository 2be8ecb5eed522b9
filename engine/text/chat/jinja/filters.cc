// The filters of strings and numbers.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/portable_math.h"
#include "base/utf8.h"
#include "engine/text/chat/jinja/builtins.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"
#include "engine/text/unicode.h"

namespace sardine::jinja {
namespace {

Text SelfText(const Call& call) { return Str(call.heap, call.self); }

// A string that is markup if the filtered value is.
Value Result(const Call& call, Text text) {
  return {.kind = Kind::kString, .markup = call.self.markup, .text = text};
}

template <Case kTo>
Value CaseFilter(const Call& call) {
  return Result(call, ChangeCase(call.heap, SelfText(call), kTo));
}

Value String(const Call& call) { return Result(call, SelfText(call)); }
Value Trim(const Call& call) { return Result(call, Strip(call.heap, SelfText(call), call[0])); }
Value EscapeFilter(const Call& call) { return Escape(call.heap, call.self); }

Value Safe(const Call& call) {
  return {.kind = Kind::kString, .markup = true, .text = SelfText(call)};
}

Value Default(const Call& call) {
  const bool absent = call.self.Is(Kind::kUndefined) || (call.Flag(1) && !Truthy(call.self));
  return absent ? call.Or(0, Value::String({})) : call.self;
}

Value Center(const Call& call) {
  const Text space = call.heap.NewText(" ");
  return Result(call, Pad(call.heap, SelfText(call), call.IntOr(0, 80), Align::kCenter, space));
}

Value ReplaceFilter(const Call& call) {
  const int64_t limit = call[2].Is(Kind::kNone) ? -1 : call[2].AsInt();
  return Value::String(
      Replace(call.heap, SelfText(call), Str(call.heap, call[0]), Str(call.heap, call[1]), limit));
}

Value Format(const Call& call) {
  const Arguments& given = call.arguments;
  if (given.named != nullptr && !given.positional.empty()) {
    Fail("format takes its arguments by position or by name, not both");
  }
  ListBuilder values(call.heap);
  for (const Value& value : given.positional) values.Add(value);
  const Value all = given.named != nullptr ? Value::Of(given.named) : values.value(Kind::kTuple);
  return Value::String(PercentFormat(call.heap, SelfText(call), all));
}

// A string, or a number of spaces.
Text Indentation(Heap& heap, const Value& width) {
  if (width.Is(Kind::kString)) return width.text;
  TextBuilder out(heap);
  out.Repeat(heap.NewText(" "), width.AsInt());
  return out.text();
}

Value Indent(const Call& call) {
  Heap& heap = call.heap;
  const Text indent = Indentation(heap, call.Or(0, Value::Int(4)));
  const List lines = SplitLines(heap, heap.Concat(call.self.AsText(), heap.NewText("\n")), false);
  TextBuilder out(heap);
  for (uint32_t i = 0; i < lines.size; ++i) {
    if (i > 0) out.Add("\n");
    if (i == 0 ? call.Flag(1) : (lines[i].text.size > 0 || call.Flag(2))) out.Add(indent);
    out.Add(lines[i].text);
  }
  return Result(call, out.text());
}

Value Truncate(const Call& call) {
  Heap& heap = call.heap;
  const int64_t length = call.IntOr(0, 255);
  const Text end = call.bound[2] ? call[2].AsText() : heap.NewText("...");
  const int64_t end_size = CountChars(heap, end.view());
  const int64_t leeway = call[3].Is(Kind::kNone) ? 5 : call[3].AsInt();
  if (length < end_size || leeway < 0) Fail("truncate's length or leeway is too small");
  if (Length(heap, call.self) - leeway <= length) return call.self;
  Text kept = call.self.AsText();
  kept.size = CharOffset(heap, kept.view(), length - end_size).value_or(kept.size);
  if (!call.Flag(1)) kept.size = std::min<size_t>(FindLast(heap, kept.view(), " "), kept.size);
  return Value::String(heap.Concat(kept, end));
}

Value WordCount(const Call& call) {
  const std::string_view text = SelfText(call).view();
  call.heap.Step(text.size());
  int64_t count = 0;
  bool in_word = false;
  for (size_t at = 0; at < text.size();) {
    const char32_t c = NextChar(text, at);
    const bool before = std::exchange(in_word, IsLetter(c) || text::IsNumber(c) || c == '_');
    if (in_word && !before) ++count;
  }
  return Value::Int(count);
}

Value ToJsonFilter(const Call& call) {
  Heap& heap = call.heap;
  JsonStyle style = {.ensure_ascii = call.Flag(0), .sort_keys = call.Flag(3)};
  if (!call[1].Is(Kind::kNone)) style.indent = Indentation(heap, call[1]);
  if (call[2].Is(Kind::kNone)) {
    style.item_separator = heap.NewText(style.indent ? "," : ", ");
    style.key_separator = heap.NewText(": ");
  } else {
    const List separators = Iterate(heap, call[2]);
    if (separators.size != 2) Fail("tojson takes two separators");
    style.item_separator = separators[0].AsText();
    style.key_separator = separators[1].AsText();
  }
  return Value::String(ToJson(heap, call.self, style));
}

// A number's text as from_chars wants it: with no white space, plus sign or underscores.
std::string Digits(Heap& heap, Text text) {
  heap.Step(text.size);
  std::string_view rest = Strip(heap, text, Value::None()).view();
  if (rest.starts_with('+') && !rest.starts_with("+-")) rest.remove_prefix(1);
  std::string digits;
  for (size_t i = 0; i < rest.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < rest.size() && IsDigit(rest[i - 1] & 0x7F) && IsDigit(rest[i + 1] & 0x7F);
    if (rest[i] != '_' || !between_digits) digits += rest[i];
  }
  return digits;
}

std::optional<double> ToFloat(Heap& heap, const Value& value) {
  value.CheckDefined();
  if (value.IsNumber()) return value.AsNumber();
  if (!value.Is(Kind::kString)) return std::nullopt;
  const std::string digits = Digits(heap, value.text);
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (digits.empty() || end != digits.data() + digits.size()) return std::nullopt;
  if (error != std::errc()) Fail(Quote(digits), " is out of a float's range");
  return number;
}

Value FloatFilter(const Call& call) {
  const std::optional<double> number = ToFloat(call.heap, call.self);
  return number ? Value::Float(*number) : call.Or(0, Value::Float(0));
}

Value IntFilter(const Call& call) {
  if (call.self.IsInteger()) return Value::Int(call.self.integer);
  const int64_t base = call.IntOr(1, 10);
  if (base < 2 || base > 36) Fail("int's base must be from 2 to 36");
  if (call.self.Is(Kind::kString)) {
    std::string digits = Digits(call.heap, call.self.text);
    if (digits.starts_with(base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : " ")) {
      digits.erase(0, 2);
    }
    int64_t number = 0;
    const char* const last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data(), last, number, static_cast<int>(base));
    if (error == std::errc() && end == last) return Value::Int(number);
  }
  const std::optional<double> number = ToFloat(call.heap, call.self);
  if (!number || !std::isfinite(*number)) return call.Or(0, Value::Int(0));
  if (std::abs(*number) >= 0x1p63) Fail("an integer overflows 64 bits");
  return Value::Int(static_cast<int64_t>(*number));
}

Value Abs(const Call& call) {
  if (!call.self.IsInteger()) return Value::Float(std::abs(call.self.AsNumber()));
  return call.self.integer < 0 ? Negate(call.self) : Value::Int(call.self.integer);
}

Value Round(const Call& call) {
  const double number = call.self.AsNumber();
  const int64_t places = call.IntOr(0, 0);
  if (places < 0 || places > 15) Fail("round's precision must be from 0 to 15");
  const std::string_view method = call.bound[1] ? call[1].AsText().view() : "common";
  if (method == "ceil" || method == "floor") {
    const double scale = PortablePow(10, static_cast<double>(places));
    const double whole = method == "ceil" ? std::ceil(number * scale) : std::floor(number * scale);
    return Value::Float(whole == 0 ? 0 : whole / scale);
  }
  if (method != "common") Fail("round's method must be common, ceil or floor");
  if (call.self.IsInteger()) return Value::Int(call.self.integer);
  // Printing rounds the exact value, where scaling would round twice.
  const Value printed = call.heap.NewString(absl::StrFormat("%.*f", places, number));
  return Value::Float(ToFloat(call.heap, printed).value_or(number));
}

constexpr Builtin kFilters[] = {
    {"abs", "", Abs},
    {"capitalize", "", CaseFilter<Case::kCapitalized>},
    {"center", "width?", Center},
    {"d", "default_value? boolean?", Default},
    {"default", "default_value? boolean?", Default},
    {"e", "", EscapeFilter},
    {"escape", "", EscapeFilter},
    {"float", "default?", FloatFilter},
    {"format", "*", Format},
    {"indent", "width? first? blank?", Indent},
    {"int", "default? base?", IntFilter},
    {"lower", "", CaseFilter<Case::kLower>},
    {"replace", "old new count?", ReplaceFilter},
    {"round", "precision? method?", Round},
    {"safe", "", Safe},
    {"string", "", String},
    {"title", "", CaseFilter<Case::kWords>},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", ToJsonFilter},
    {"trim", "chars?", Trim},
    {"truncate", "length? killwords? end? leeway?", Truncate},
    {"upper", "", CaseFilter<Case::kUpper>},
    {"wordcount", "", WordCount},
};

}  // namespace

const Builtin* FindFilter(std::string_view name) {
  const Builtin* found = FindIn(kFilters, name);
  return found != nullptr ? found : FindSequenceFilter(name);
}

}  // namespace sardine::jinja
