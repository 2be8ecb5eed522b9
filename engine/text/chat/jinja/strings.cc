#include "engine/text/chat/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/utf8.h"
#include "engine/text/unicode.h"

namespace sardine::jinja {
namespace {

bool Strippable(Heap& heap, char32_t c, const Value& chars) {
  heap.Step();
  if (chars.Is(Kind::kNone)) return IsBlank(c);
  std::string bytes;
  AppendChar(c, bytes);
  return Find(heap, chars.text.view(), bytes) != kNotFound;
}

std::string_view Separator(const Value& separator) {
  if (separator.AsText().size == 0) Fail("the separator is empty");
  return separator.text.view();
}

bool IsLineEnd(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

}  // namespace

bool IsBlank(char32_t c) { return text::IsSpace(c) || (c >= 0x1C && c <= 0x1F); }

std::string_view SkipBlanks(std::string_view text) {
  while (!text.empty() && IsBlank(FirstChar(text))) text.remove_prefix(CharSize(FirstChar(text)));
  return text;
}

std::string_view DropLastBlanks(std::string_view text) {
  while (!text.empty() && IsBlank(LastChar(text))) text.remove_suffix(CharSize(LastChar(text)));
  return text;
}

Text TakeChar(Text& text) {
  size_t size = 0;
  NextChar(text.view(), size);
  const Text first = text.Between(0, size);
  text = text.From(size);
  return first;
}

int64_t CountChars(Heap& heap, std::string_view text) {
  heap.Scan(text.size());
  return sardine::CountChars(text);
}

std::optional<size_t> CharOffset(Heap& heap, std::string_view text, int64_t index) {
  size_t at = index < 0 ? text.size() : 0;
  const size_t start = at;
  for (; index > 0 && at < text.size(); --index) NextChar(text, at);
  while (index < 0 && at > 0) index += StartsChar(text[--at]) ? 1 : 0;
  heap.Scan(std::max(at, start) - std::min(at, start));
  return index == 0 ? std::optional(at) : std::nullopt;
}

size_t Find(Heap& heap, std::string_view text, std::string_view part) {
  // Unlike string_view::find, this takes linear time on any text.
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const size_t at = found == nullptr ? kNotFound : static_cast<const char*>(found) - text.data();
  heap.Scan(found == nullptr ? text.size() : at + part.size());
  return at;
}

size_t FindLast(Heap& heap, std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  size_t at = text.size() < part.size() ? 0 : text.size() - part.size() + 1;
  bool found = false;
  while (at > 0 && !found) {
    if (text[--at] != part[0]) continue;
    heap.Step(1 + part.size() / 64);
    found = text.substr(at).starts_with(part);
  }
  heap.Scan(text.size() - at);
  return found ? at : kNotFound;
}

Text StripLeft(Heap& heap, Text text, const Value& chars) {
  if (!chars.Is(Kind::kNone)) chars.AsText();
  while (text.size > 0 && Strippable(heap, FirstChar(text.view()), chars)) TakeChar(text);
  return text;
}

Text StripRight(Heap& heap, Text text, const Value& chars) {
  if (!chars.Is(Kind::kNone)) chars.AsText();
  while (text.size > 0 && Strippable(heap, LastChar(text.view()), chars)) {
    text.size -= CharSize(LastChar(text.view()));
  }
  return text;
}

Text Strip(Heap& heap, Text text, const Value& chars) {
  return StripRight(heap, StripLeft(heap, text, chars), chars);
}

List Split(Heap& heap, Text text, const Value& separator, int64_t limit) {
  ListBuilder out(heap);
  if (separator.Is(Kind::kNone)) {
    for (int64_t done = 0; (text = StripLeft(heap, text, separator)).size > 0; ++done) {
      Text rest = done == limit ? text.From(text.size) : text;
      while (rest.size > 0 && !Strippable(heap, FirstChar(rest.view()), separator)) TakeChar(rest);
      out.Add(Value::String(text.Between(0, text.size - rest.size)));
      text = rest;
    }
    return out.list();
  }
  const std::string_view part = Separator(separator);
  for (int64_t done = 0; done != limit; ++done) {
    const size_t at = Find(heap, text.view(), part);
    if (at == kNotFound) break;
    out.Add(Value::String(text.Between(0, at)));
    text = text.From(at + part.size());
  }
  out.Add(Value::String(text));
  return out.list();
}

List SplitFromRight(Heap& heap, Text text, const Value& separator, int64_t limit) {
  ListBuilder out(heap);
  if (separator.Is(Kind::kNone)) {
    for (int64_t done = 0; (text = StripRight(heap, text, separator)).size > 0; ++done) {
      Text rest = done == limit ? text.Between(0, 0) : text;
      while (rest.size > 0 && !Strippable(heap, LastChar(rest.view()), separator)) {
        rest.size -= CharSize(LastChar(rest.view()));
      }
      out.Add(Value::String(text.From(rest.size)));
      text = rest;
    }
  } else {
    const std::string_view part = Separator(separator);
    for (int64_t done = 0; done != limit; ++done) {
      const size_t at = FindLast(heap, text.view(), part);
      if (at == kNotFound) break;
      out.Add(Value::String(text.From(at + part.size())));
      text = text.Between(0, at);
    }
    out.Add(Value::String(text));
  }
  out.Reverse();
  return out.list();
}

List SplitLines(Heap& heap, Text text, bool keep_ends) {
  heap.Scan(text.size);
  const std::string_view bytes = text.view();
  ListBuilder out(heap);
  size_t start = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t end = at;
    const char32_t c = NextChar(bytes, at);
    if (!IsLineEnd(c)) continue;
    if (c == '\r' && bytes.substr(at).starts_with('\n')) ++at;
    out.Add(Value::String(text.Between(start, keep_ends ? at : end)));
    start = at;
  }
  if (start < bytes.size()) out.Add(Value::String(text.From(start)));
  return out.list();
}

Text Replace(Heap& heap, Text text, Text from, Text to, int64_t limit) {
  TextBuilder out(heap);
  int64_t done = 0;
  for (; done != limit; ++done) {
    const size_t at = Find(heap, text.view(), from.view());
    if (at == kNotFound) break;
    out.Add(text.Between(0, at));
    out.Add(to);
    if (text.size == 0) return out.text();
    text = text.From(at + from.size);
    if (from.size == 0) out.Add(TakeChar(text));
  }
  if (done == 0) return text;
  out.Add(text);
  return out.text();
}

Text Join(Heap& heap, Text separator, List items) {
  heap.Step(items.size);
  TextBuilder out(heap);
  for (uint32_t i = 0; i < items.size; ++i) {
    if (i > 0) out.Add(separator);
    out.Add(items[i].AsText());
  }
  return out.text();
}

Text Pad(Heap& heap, Text text, int64_t width, Align align, Text fill) {
  if (CountChars(heap, fill.view()) != 1) Fail("the fill must be one character");
  const int64_t size = CountChars(heap, text.view());
  if (width <= size) return text;
  const int64_t room = width - size;
  const int64_t before = align == Align::kCenter  ? room / 2 + (room & width & 1)
                         : align == Align::kRight ? room
                                                  : 0;
  TextBuilder out(heap);
  out.Repeat(fill, before);
  out.Add(text);
  out.Repeat(fill, room - before);
  return out.text();
}

}  // namespace sardine::jinja
