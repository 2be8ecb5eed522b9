// The part of operators.h that looks inside a value.
#include <algorithm>
#include <optional>

#include "engine/text/chat/jinja/builtins.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

std::optional<Value> LoopAttribute(Heap& heap, Loop& loop, std::string_view name) {
  const auto index = static_cast<int64_t>(loop.index);
  const auto length = [&] { return static_cast<int64_t>(loop.Length(heap)); };
  if (name == "index0") return Value::Int(index);
  if (name == "index") return Value::Int(index + 1);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(!loop.Has(heap, index + 1));
  if (name == "length") return Value::Int(length());
  if (name == "revindex") return Value::Int(length() - index);
  if (name == "revindex0") return Value::Int(length() - index - 1);
  if (name == "depth") return Value::Int(1);
  if (name == "depth0") return Value::Int(0);
  if (name == "previtem" && index > 0) return loop.Item(index - 1);
  if (name == "nextitem" && loop.Has(heap, index + 1)) return loop.Item(index + 1);
  return std::nullopt;
}

// Those that would change a dict. They read as undefined, and hide a key of the same name.
bool IsForbiddenMethod(std::string_view name) {
  return name == "clear" || name == "pop" || name == "popitem" || name == "setdefault" ||
         name == "update";
}

Value SliceList(Heap& heap, const Value& value, const Value& start, const Value& stop,
                int64_t step) {
  const int64_t size = value.list.size;
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.Is(Kind::kNone)) return fallback;
    const int64_t index = bound.AsInt();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const int64_t from = place(start, step > 0 ? low : high);
  const int64_t to = place(stop, step > 0 ? high : low);
  if (step == 1) return Value::Of(value.list.Between(from, std::max(from, to)), value.kind);
  step = std::clamp(step, -size - 1, size + 1);
  ListBuilder out(heap);
  for (int64_t i = from; step > 0 ? i < to : i > to; i += step) out.Add(value.list[i]);
  return out.value(value.kind);
}

}  // namespace

List Iterate(Heap& heap, const Value& value) {
  if (value.Is(Kind::kIterator)) {
    const List rest = value.list.Between(value.list.buffer->consumed, value.list.size);
    value.list.buffer->consumed = value.list.size;
    return rest;
  }
  if (value.HasList()) return value.list;
  if (value.Is(Kind::kUndefined)) return {};
  ListBuilder out(heap);
  if (value.Is(Kind::kDict)) {
    for (const Dict::Entry& entry : value.dict->entries()) out.Add(entry.key);
  } else if (value.Is(Kind::kString)) {
    for (Text rest = value.text; rest.size > 0;) out.Add(Value::String(TakeChar(rest)));
  } else {
    Fail("cannot iterate over ", value.KindName());
  }
  return out.list();
}

int64_t Length(Heap& heap, const Value& value) {
  if (value.Is(Kind::kUndefined)) return 0;
  if (value.Is(Kind::kString)) return CountChars(heap, value.text.view());
  if (value.Is(Kind::kDict)) return std::ssize(value.dict->entries());
  if (value.Is(Kind::kLoop)) return static_cast<int64_t>(value.loop->Length(heap));
  if (!value.HasList() || value.Is(Kind::kIterator)) Fail(value.KindName(), " has no length");
  return value.list.size;
}

Value GetAttribute(Heap& heap, const Value& value, Text name) {
  value.CheckDefined();
  if (value.Is(Kind::kLoop)) {
    if (const auto found = LoopAttribute(heap, *value.loop, name.view())) return *found;
  }
  if (const Builtin* method = FindMethod(value.kind, name.view())) {
    return heap.NewMethod(method, value);
  }
  if (value.Is(Kind::kNamespace) || (value.Is(Kind::kDict) && !IsForbiddenMethod(name.view()))) {
    if (const Value* found = value.dict->Find(heap, Value::String(name))) return *found;
  }
  return Value::Undefined(name);
}

Value GetItem(Heap& heap, const Value& value, const Value& key) {
  value.CheckDefined();
  if (value.Is(Kind::kDict) && Dict::CanBeKey(heap, key)) {
    if (const Value* found = value.dict->Find(heap, key)) return *found;
  }
  if (key.Is(Kind::kString)) {
    if (value.Is(Kind::kDict) && FindMethod(value.kind, key.text.view()) == nullptr) {
      return Value::Undefined(key.text);
    }
    return GetAttribute(heap, value, key.text);
  }
  if (key.IsInteger() && value.IsIndexed()) {
    const int64_t index = key.integer < 0 ? key.integer + value.list.size : key.integer;
    if (index >= 0 && index < value.list.size) return value.list[index];
  }
  if (key.IsInteger() && value.Is(Kind::kString)) {
    const std::optional<size_t> at = CharOffset(heap, value.text.view(), key.integer);
    if (at && *at < value.text.size) {
      Text rest = value.text.From(*at);
      return Value::String(TakeChar(rest));
    }
  }
  return Value::Undefined();
}

Value Slice(Heap& heap, const Value& value, const Value& start, const Value& stop,
            const Value& step) {
  value.CheckDefined();
  const int64_t stride = step.Is(Kind::kNone) ? 1 : step.AsInt();
  if (stride == 0) Fail("a slice's step cannot be zero");
  if (value.IsIndexed()) return SliceList(heap, value, start, stop, stride);
  if (!value.Is(Kind::kString)) Fail("cannot slice ", value.KindName());
  if (stride == 1) {
    const auto place = [&](const Value& bound, size_t fallback) {
      if (bound.Is(Kind::kNone)) return fallback;
      const int64_t index = bound.AsInt();
      return CharOffset(heap, value.text.view(), index).value_or(index < 0 ? 0 : value.text.size);
    };
    const size_t from = place(start, 0);
    return Value::String(value.text.Between(from, std::max(from, place(stop, value.text.size))));
  }
  const Value chars = SliceList(heap, Value::Of(Iterate(heap, value)), start, stop, stride);
  return Value::String(Join(heap, {}, chars.list));
}

}  // namespace sardine::jinja
