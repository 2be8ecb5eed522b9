// The part of printing.h that fills in format strings.
#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

constexpr int kMaxWidth = 10000;

// What the two syntaxes have in common.
struct Field {
  std::optional<Align> align;
  bool zeros = false;
  bool plus = false;
  int width = 0;
  int precision = -1;
  char type = 's';
};

bool Take(std::string_view& text, char c) {
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

int TakeNumber(std::string_view& text) {
  int number = 0;
  for (; !text.empty() && absl::ascii_isdigit(text[0]); text.remove_prefix(1)) {
    number = number * 10 + (text[0] - '0');
    if (number > kMaxWidth) Fail("a number in a format is above ", kMaxWidth);
  }
  return number;
}

// The digits, with no sign.
std::string Magnitude(const Value& value, const Field& field) {
  const double real = std::abs(value.AsNumber());
  const int precision = field.precision < 0 ? 6 : field.precision;
  if (field.type == 'f') return absl::StrFormat("%.*f", precision, real);
  if (field.type == 'e') return absl::StrFormat("%.*e", precision, real);
  if (field.type == 'g') return absl::StrFormat("%.*g", precision, real);
  const int64_t integer = value.AsInt();
  const uint64_t size = integer < 0 ? -static_cast<uint64_t>(integer) : integer;
  if (field.type == 'd') return absl::StrFormat("%.*d", std::max(field.precision, 1), size);
  if (field.type == 'x') return absl::StrFormat("%.*x", std::max(field.precision, 1), size);
  Fail("the format type ", Quote({&field.type, 1}), " is not supported");
}

Text FormatField(Heap& heap, const Value& value, const Field& field) {
  Text text = {};
  if (field.type == 's') {
    text = Str(heap, value);
    if (field.precision >= 0) {
      text.size = CharOffset(heap, text.view(), field.precision).value_or(text.size);
    }
  } else {
    const std::string digits = Magnitude(value, field);
    std::string start = std::signbit(value.AsNumber()) ? "-" : field.plus ? "+" : "";
    if (field.zeros) start.resize(std::max<int>(start.size(), field.width - digits.size()), '0');
    text = heap.NewText(start + digits);
  }
  if (field.width == 0) return text;
  return Pad(heap, text, field.width, field.align.value_or(Align::kRight), heap.NewText(" "));
}

// Reads what follows a % and its key.
Field TakePercentField(std::string_view& text) {
  Field field;
  for (;; text.remove_prefix(1)) {
    if (text.starts_with('-')) {
      field.align = Align::kLeft;
    } else if (text.starts_with('0')) {
      field.zeros = true;
    } else if (text.starts_with('+')) {
      field.plus = true;
    } else {
      break;
    }
  }
  field.zeros &= !field.align;
  field.width = TakeNumber(text);
  if (Take(text, '.')) field.precision = TakeNumber(text);
  if (text.empty()) Fail("a format ends too soon");
  field.type = text[0] == 'i' ? 'd' : text[0];
  text.remove_prefix(1);
  return field;
}

Text FormatBraceField(Heap& heap, const Value& value, std::string_view spec) {
  if (spec.empty()) return Str(heap, value);
  const std::string_view whole = spec;
  Field field;
  if (Take(spec, '<') || Take(spec, '>')) {
    field.align = whole[0] == '<' ? Align::kLeft : Align::kRight;
  } else {
    field.plus = Take(spec, '+');
    field.zeros = Take(spec, '0');
    field.align = value.IsNumber() ? Align::kRight : Align::kLeft;
  }
  field.width = TakeNumber(spec);
  if (Take(spec, '.')) field.precision = TakeNumber(spec);
  field.type = !spec.empty() ? spec[0] : value.IsInteger() ? 'd' : 's';
  if (spec.size() > 1 || (field.type == 's' && (!value.Is(Kind::kString) || field.zeros))) {
    Fail("the format ", Quote(whole), " is not supported for ", value.KindName());
  }
  return FormatField(heap, value, field);
}

const Value& Named(Heap& heap, const Dict& dict, Text name) {
  const Value* found = dict.Find(heap, Value::String(name));
  if (found == nullptr) Fail("a format lacks the argument ", Quote(name.view()));
  return *found;
}

const Value& Positional(std::span<const Value> values, size_t index) {
  if (index >= values.size()) Fail("a format has too few arguments");
  return values[index];
}

}  // namespace

Text PercentFormat(Heap& heap, Text format, const Value& arguments) {
  const std::span<const Value> values = arguments.Is(Kind::kTuple)
                                            ? std::span(arguments.list.begin(), arguments.list.size)
                                            : std::span(&arguments, 1);
  TextBuilder out(heap);
  size_t used = 0;
  for (size_t at = 0; (at = Find(heap, format.view(), "%")) != kNotFound;) {
    out.Add(format.Between(0, at));
    std::string_view rest = format.view().substr(at + 1);
    if (Take(rest, '%')) {
      out.Add(format.Between(at, at + 1));
    } else {
      const size_t close = rest.starts_with('(') ? rest.find(')') : kNotFound;
      if (close != kNotFound && !arguments.Is(Kind::kDict)) Fail("a format needs a dict");
      Value value = close == kNotFound
                        ? Positional(values, used++)
                        : Named(heap, *arguments.dict, format.Between(at + 2, at + 1 + close));
      rest.remove_prefix(close + 1);
      Field field = TakePercentField(rest);
      if (field.type == 'r') value = Value::String(Repr(heap, value));
      if (field.type == 'r') field.type = 's';
      if (field.type == 'd' && value.Is(Kind::kFloat) && std::abs(value.real) < 0x1p63) {
        value = Value::Int(static_cast<int64_t>(value.real));
      }
      out.Add(FormatField(heap, value, field));
    }
    heap.Scan(format.size - at - rest.size());
    format = format.From(format.size - rest.size());
  }
  // Python lets pass whatever it could have looked keys up in.
  if (used < values.size() && !arguments.Is(Kind::kDict) && !arguments.Is(Kind::kList) &&
      !arguments.Is(Kind::kUndefined)) {
    Fail("a format has too many arguments");
  }
  out.Add(format);
  return out.text();
}

Text BraceFormat(Heap& heap, Text format, std::span<const Value> positional, const Dict& named) {
  heap.Scan(format.size);
  TextBuilder out(heap);
  size_t used = 0;
  for (size_t at = 0; (at = format.view().find_first_of("{}")) != kNotFound;) {
    const std::string_view rest = format.view().substr(at);
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    out.Add(format.Between(0, doubled ? at + 1 : at));
    const size_t close = doubled ? 1 : rest.find('}');
    if (close == 0 || close == kNotFound) Fail("a format has a brace that is not paired");
    if (!doubled) {
      const size_t colon = rest.find_first_of(":}");
      const Text name = format.Between(at + 1, at + colon);
      std::string_view after_number = name.view();
      const size_t index = name.size == 0 ? used++ : TakeNumber(after_number);
      const Value& value =
          after_number.empty() ? Positional(positional, index) : Named(heap, named, name);
      const size_t spec = std::min(colon + 1, close);
      out.Add(FormatBraceField(heap, value, rest.substr(spec, close - spec)));
    }
    format = format.From(at + close + 1);
  }
  out.Add(format);
  return out.text();
}

}  // namespace sardine::jinja
