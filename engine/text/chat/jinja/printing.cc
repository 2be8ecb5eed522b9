#include "engine/text/chat/jinja/printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/utf8.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

// The shortest digits that read back the same.
std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  char digits[32];
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits, std::to_chars(digits, std::end(digits), value, format).ptr);
  if (plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

// Adds `text`, with `escape(c)` in place of each character for which that is not empty.
template <typename Function>
void AddEscaped(Heap& heap, Text text, TextBuilder& out, Function escape) {
  heap.Step(text.size / 2);
  const std::string_view bytes = text.view();
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t start = at;
    const std::string escaped = escape(NextChar(bytes, at));
    if (escaped.empty()) continue;
    out.Add(text.Between(copied, start));
    out.Add(escaped, text.Between(start, at).Typed());
    copied = at;
  }
  out.Add(text.From(copied));
}

// The escapes that Python and JSON share.
std::string ShortEscape(char32_t c, char quote) {
  if (c == '\\' || c == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(c)};
  return c == '\n' ? "\\n" : c == '\r' ? "\\r" : c == '\t' ? "\\t" : "";
}

std::string Escape16(uint32_t unit) { return Cat("\\u", absl::Hex(unit, absl::kZeroPad4)); }

void AddStringRepr(Heap& heap, Text text, TextBuilder& out) {
  const bool double_quotes =
      text.view().find('\'') != kNotFound && text.view().find('"') == kNotFound;
  const std::string_view quote = double_quotes ? "\"" : "'";
  out.Add(quote);
  AddEscaped(heap, text, out, [&](uint32_t c) {
    if (std::string escaped = ShortEscape(c, quote[0]); !escaped.empty() || IsPrintable(c)) {
      return escaped;
    }
    if (c < 0x100) return Cat("\\x", absl::Hex(c, absl::kZeroPad2));
    return c < 0x10000 ? Escape16(c) : Cat("\\U", absl::Hex(c, absl::kZeroPad8));
  });
  out.Add(quote);
}

void AddRepr(Heap& heap, const Value& value, TextBuilder& out) {
  const Heap::Level level(heap);
  if (value.Is(Kind::kUndefined) || value.Is(Kind::kNone)) {
    out.Add(value.Is(Kind::kNone) ? "None" : "Undefined");
  } else if (value.Is(Kind::kBool)) {
    out.Add(value.integer != 0 ? "True" : "False");
  } else if (value.IsNumber()) {
    out.Add(value.IsInteger() ? Cat(value.integer) : FloatText(value.real));
  } else if (value.Is(Kind::kString)) {
    if (value.markup) out.Add("Markup(");
    AddStringRepr(heap, value.text, out);
    if (value.markup) out.Add(")");
  } else if (value.Is(Kind::kList) || value.Is(Kind::kTuple)) {
    out.Add(value.Is(Kind::kList) ? "[" : "(");
    for (uint32_t i = 0; i < value.list.size; ++i) {
      if (i > 0) out.Add(", ");
      AddRepr(heap, value.list[i], out);
    }
    out.Add(value.Is(Kind::kList) ? "]" : value.list.size == 1 ? ",)" : ")");
  } else if (value.Is(Kind::kDict) || value.Is(Kind::kNamespace)) {
    out.Add(value.Is(Kind::kDict) ? "{" : "<Namespace {");
    for (const Dict::Entry& entry : value.dict->entries()) {
      if (&entry != value.dict->entries().data()) out.Add(", ");
      AddRepr(heap, entry.key, out);
      out.Add(": ");
      AddRepr(heap, entry.value, out);
    }
    out.Add(value.Is(Kind::kDict) ? "}" : "}>");
  } else {
    Fail("cannot print ", value.KindName());
  }
}

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style) : heap_(heap), style_(style), out_(heap) {}

  Text text() const { return out_.text(); }

  void Add(const Value& value, int depth) {
    const Heap::Level level(heap_);
    if (value.Is(Kind::kString)) {
      AddString(value.text);
    } else if (value.Is(Kind::kList) || value.Is(Kind::kTuple)) {
      out_.Add("[");
      for (uint32_t i = 0; i < value.list.size; ++i) {
        StartItem(i, depth + 1);
        Add(value.list[i], depth + 1);
      }
      if (value.list.size > 0) NewLine(depth);
      out_.Add("]");
    } else if (value.Is(Kind::kDict)) {
      AddObject(*value.dict, depth);
    } else {
      out_.Add(Scalar(value));
    }
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.Is(Kind::kNone)) return "null";
    if (value.Is(Kind::kBool)) return value.integer != 0 ? "true" : "false";
    if (value.Is(Kind::kInt)) return Cat(value.integer);
    value.CheckDefined();
    if (!value.Is(Kind::kFloat)) Fail("cannot write ", value.KindName(), " as JSON");
    if (std::isinf(value.real)) return value.real > 0 ? "Infinity" : "-Infinity";
    return std::isnan(value.real) ? "NaN" : FloatText(value.real);
  }

  void AddObject(const Dict& dict, int depth) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(), [&](const auto* a, const auto* b) {
        return std::is_lt(Compare(heap_, a->key, b->key));
      });
    }
    out_.Add("{");
    for (size_t i = 0; i < entries.size(); ++i) {
      StartItem(i, depth + 1);
      const Value& key = entries[i]->key;
      AddString(key.Is(Kind::kString) ? key.text : heap_.NewText(Scalar(key)));
      out_.Add(style_.key_separator);
      Add(entries[i]->value, depth + 1);
    }
    if (!entries.empty()) NewLine(depth);
    out_.Add("}");
  }

  void AddString(Text text) {
    out_.Add("\"");
    AddEscaped(heap_, text, out_, [&](uint32_t c) -> std::string {
      if (c == '\b' || c == '\f') return c == '\b' ? "\\b" : "\\f";
      if (std::string escaped = ShortEscape(c, '"'); !escaped.empty()) return escaped;
      if (c >= ' ' && (c < 0x7F || !style_.ensure_ascii)) return "";
      if (c < 0x10000) return Escape16(c);
      return Escape16(0xD800 + ((c - 0x10000) >> 10)) + Escape16(0xDC00 + (c & 0x3FF));
    });
    out_.Add("\"");
  }

  void StartItem(size_t index, int depth) {
    if (index > 0) out_.Add(style_.item_separator);
    NewLine(depth);
  }

  void NewLine(int depth) {
    if (!style_.indent) return;
    out_.Add("\n");
    out_.Repeat(*style_.indent, depth);
  }

  Heap& heap_;
  const JsonStyle& style_;
  TextBuilder out_;
};

}  // namespace

Text Str(Heap& heap, const Value& value) {
  if (value.Is(Kind::kString)) return value.text;
  return value.Is(Kind::kUndefined) ? Text{} : Repr(heap, value);
}

Text Repr(Heap& heap, const Value& value) {
  TextBuilder out(heap);
  AddRepr(heap, value, out);
  return out.text();
}

Value Escape(Heap& heap, const Value& value) {
  if (value.markup) return value;
  TextBuilder out(heap);
  AddEscaped(heap, Str(heap, value), out, [](uint32_t c) -> std::string {
    if (c == '"' || c == '\'') return Cat("&#", c, ";");
    return c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : "";
  });
  return {.kind = Kind::kString, .markup = true, .text = out.text()};
}

Text ToJson(Heap& heap, const Value& value, const JsonStyle& style) {
  JsonWriter writer(heap, style);
  writer.Add(value, 0);
  return writer.text();
}

}  // namespace sardine::jinja
