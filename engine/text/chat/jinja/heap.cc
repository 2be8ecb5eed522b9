#include "engine/text/chat/jinja/heap.h"

#include <algorithm>

namespace sardine::jinja {
namespace {

void CheckTextSize(size_t size) {
  if (size > kMaxTextBytes) Fail("more than ", kMaxTextBytes >> 20, " MiB of text");
}

}  // namespace

void Heap::CheckSteps() {
  constexpr int64_t kStepsBetweenChecks = 4096;
  if (cancelled_ != nullptr && *cancelled_) throw Error{.message = "cancelled", .cancelled = true};
  if (steps_ > max_steps_) Fail("more than ", max_steps_, " steps");
  next_check_ = steps_ + kStepsBetweenChecks;
}

void Heap::Use(size_t bytes) {
  if (bytes > kMaxMemory - memory_) Fail("more than ", kMaxMemory >> 20, " MiB of memory");
  memory_ += bytes;
}

TextBuffer& Heap::NewTextBuffer() {
  Use(sizeof(TextBuffer));
  return texts_.emplace_back();
}

ListBuffer& Heap::NewListBuffer() {
  Use(sizeof(ListBuffer));
  return lists_.emplace_back();
}

Text Heap::NewText(std::string_view bytes, bool typed) {
  TextBuilder builder(*this);
  builder.Add(bytes, typed);
  return builder.text();
}

Value Heap::NewList(std::initializer_list<Value> items, Kind kind) {
  ListBuilder builder(*this);
  for (const Value& item : items) builder.Add(item);
  return builder.value(kind);
}

Dict* Heap::NewDict() {
  Use(sizeof(Dict));
  return &dicts_.emplace_back();
}

Loop* Heap::NewLoop() {
  Use(sizeof(Loop));
  return &loops_.emplace_back();
}

Value Heap::NewMethod(const Builtin* builtin, const Value& self) {
  Use(sizeof(Method));
  return {.kind = Kind::kMethod, .method = &methods_.emplace_back(Method{builtin, self})};
}

void Heap::MarkTyped(Range range, TextBuffer& buffer) {
  if (!buffer.typed.empty() && buffer.typed.back().end == range.begin) {
    buffer.typed.back().end = range.end;
  } else {
    Use(sizeof(Range));
    buffer.typed.push_back(range);
  }
}

// `text` may lie in `buffer` itself.
void Heap::Append(Text text, TextBuffer& buffer) {
  if (text.size == 0) return;
  CheckTextSize(buffer.bytes.size() + text.size);
  Scan(text.size);
  const uint32_t start = buffer.bytes.size();
  const uint32_t end = text.begin + text.size;
  buffer.bytes += text.view();
  const std::vector<Range>& typed = text.buffer->typed;
  for (size_t i = std::ranges::upper_bound(typed, text.begin, {}, &Range::end) - typed.begin();
       i < typed.size() && typed[i].begin < end; ++i) {
    MarkTyped({start + (std::max(typed[i].begin, text.begin) - text.begin),
               start + (std::min(typed[i].end, end) - text.begin)},
              buffer);
  }
}

Text Heap::Concat(Text a, Text b) {
  if (a.size == 0 || b.size == 0) return a.size == 0 ? b : a;
  const uint32_t size = a.size + b.size;
  CheckTextSize(size);
  if (!a.buffer->growable || a.begin + a.size != a.buffer->bytes.size() ||
      a.begin + size > a.buffer->bytes.capacity()) {
    TextBuffer& buffer = NewTextBuffer();
    const size_t capacity = size + size / 2 + 32;
    Use(capacity);
    buffer.bytes.reserve(capacity);
    buffer.growable = true;
    Append(a, buffer);
    a = {&buffer, 0, a.size};
  }
  Append(b, *a.buffer);
  return {a.buffer, a.begin, size};
}

List Heap::Concat(List a, List b) {
  if (a.size == 0 || b.size == 0) return a.size == 0 ? b : a;
  const uint32_t size = a.size + b.size;
  if (!a.buffer->growable || a.first + a.size != a.buffer->items.size() ||
      a.first + size > a.buffer->items.capacity()) {
    ListBuffer& buffer = NewListBuffer();
    const size_t capacity = size + size / 2;
    Use(capacity * sizeof(Value));
    Step(a.size);
    buffer.items.reserve(capacity);
    buffer.growable = true;
    buffer.items.assign(a.begin(), a.end());
    a = {&buffer, 0, a.size};
  }
  Step(b.size);
  for (const Value& item : b) a.buffer->items.push_back(item);
  return {a.buffer, a.first, size};
}

void TextBuilder::Add(Text text) {
  heap_.Use(text.size);
  heap_.Append(text, buffer_);
}

void TextBuilder::Add(std::string_view bytes, bool typed) {
  const uint32_t start = buffer_.bytes.size();
  CheckTextSize(start + bytes.size());
  heap_.Use(bytes.size());
  heap_.Scan(bytes.size());
  buffer_.bytes += bytes;
  if (typed && !bytes.empty()) heap_.MarkTyped({start, text().size}, buffer_);
}

void TextBuilder::Repeat(Text text, int64_t count) {
  if (text.size == 0 || count <= 0) return;
  CheckTextSize(std::min<size_t>(count, kMaxTextBytes + 1) * text.size);
  for (int64_t i = 0; i < count; ++i) Add(text);
}

void ListBuilder::Add(const Value& item) {
  heap_.Use(sizeof(Value));
  heap_.Step();
  buffer_.items.push_back(item);
}

void ListBuilder::Reverse() { std::ranges::reverse(buffer_.items); }

}  // namespace sardine::jinja
