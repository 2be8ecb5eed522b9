// The filters of lists and dicts.
#include <algorithm>
#include <charconv>

#include "engine/text/chat/jinja/builtins.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

// Follows a path such as "function.arguments.0". With none for a path, it is the item itself.
// `fallback`, unless it is none, stands in for a step that is undefined.
Value Follow(Heap& heap, Value item, const Value& path, const Value& fallback = Value::None()) {
  const auto step = [&](const Value& key) {
    item = GetItem(heap, item, key);
    if (item.Is(Kind::kUndefined) && !fallback.Is(Kind::kNone)) item = fallback;
  };
  heap.Step();
  if (!path.Is(Kind::kString)) {
    if (!path.Is(Kind::kNone)) step(path);
    return item;
  }
  for (Text rest = path.text;;) {
    const size_t dot = Find(heap, rest.view(), ".");
    const Text part = dot == kNotFound ? rest : rest.Between(0, dot);
    const std::string_view name = part.view();
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
    const bool is_index = error == std::errc() && end == name.data() + name.size();
    step(is_index ? Value::Int(index) : Value::String(part));
    if (dot == kNotFound) return item;
    rest = rest.From(dot + 1);
  }
}

Value SortKey(Heap& heap, const Value& item, const Value& path, bool case_sensitive) {
  const Value key = Follow(heap, item, path);
  if (case_sensitive || !key.Is(Kind::kString)) return key;
  return Value::String(ChangeCase(heap, key.text, Case::kLower));
}

Value Sorted(Heap& heap, List items, List keys, bool reverse) {
  std::vector<uint32_t> order(items.size);
  for (uint32_t i = 0; i < items.size; ++i) order[i] = i;
  std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
    return std::is_lt(Compare(heap, keys[reverse ? b : a], keys[reverse ? a : b]));
  });
  ListBuilder out(heap);
  for (const uint32_t i : order) out.Add(items[i]);
  return out.value();
}

Value Sort(const Call& call) {
  Heap& heap = call.heap;
  const List items = Iterate(heap, call.self);
  const List paths = call[2].Is(Kind::kString) ? Split(heap, call[2].text, heap.NewString(","), -1)
                                               : heap.NewList({call[2]}, Kind::kList).list;
  ListBuilder keys(heap);
  for (const Value& item : items) {
    ListBuilder key(heap);
    for (const Value& path : paths) key.Add(SortKey(heap, item, path, call.Flag(1)));
    keys.Add(key.value());
  }
  return Sorted(heap, items, keys.list(), call.Flag(0));
}

List SelfItems(const Call& call) {
  call.self.CheckDefined();
  if (!call.self.Is(Kind::kDict)) Fail("expected a dict, not ", call.self.KindName());
  return Items(call.heap, *call.self.dict);
}

Value DictSort(const Call& call) {
  const std::string_view by = call.bound[1] ? call[1].AsText().view() : "key";
  if (by != "key" && by != "value") Fail("dictsort sorts by key or by value");
  const List items = SelfItems(call);
  ListBuilder keys(call.heap);
  for (const Value& item : items) {
    keys.Add(SortKey(call.heap, item, Value::Int(by == "key" ? 0 : 1), call.Flag(0)));
  }
  return Sorted(call.heap, items, keys.list(), call.Flag(2));
}

Value ItemsFilter(const Call& call) {
  if (call.self.Is(Kind::kUndefined)) return call.heap.NewList({}, Kind::kIterator);
  return Value::Of(SelfItems(call), Kind::kIterator);
}

template <Operator kBetter>
Value Best(const Call& call) {
  Value best = Value::Undefined();
  std::optional<Value> best_key;
  for (const Value& item : Iterate(call.heap, call.self)) {
    const Value key = SortKey(call.heap, item, call[1], call.Flag(0));
    if (best_key && !Truthy(Apply(call.heap, kBetter, key, *best_key))) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value Unique(const Call& call) {
  Dict& seen = *call.heap.NewDict();
  ListBuilder out(call.heap);
  for (const Value& item : Iterate(call.heap, call.self)) {
    seen.Set(call.heap, SortKey(call.heap, item, call[1], call.Flag(0)), item);
    if (seen.entries().size() > out.list().size) out.Add(item);
  }
  return out.value(Kind::kIterator);
}

Value Sum(const Call& call) {
  Value sum = call.Or(1, Value::Int(0));
  for (const Value& item : Iterate(call.heap, call.self)) {
    sum = Apply(call.heap, Operator::kAdd, sum, Follow(call.heap, item, call[0]));
  }
  return sum;
}

Value JoinFilter(const Call& call) {
  Heap& heap = call.heap;
  ListBuilder texts(heap);
  for (const Value& item : Iterate(heap, call.self)) {
    texts.Add(Value::String(Str(heap, Follow(heap, item, call[1]))));
  }
  return Value::String(Join(heap, Str(heap, call.Or(0, Value::String({}))), texts.list()));
}

Value First(const Call& call) {
  if (call.self.Is(Kind::kString)) return GetItem(call.heap, call.self, Value::Int(0));
  const List items = Iterate(call.heap, call.self);
  if (items.size == 0) return Value::Undefined();
  if (call.self.Is(Kind::kIterator)) items.buffer->consumed = items.first + 1;
  return items[0];
}

Value Last(const Call& call) {
  if (call.self.Is(Kind::kString)) return GetItem(call.heap, call.self, Value::Int(-1));
  if (call.self.Is(Kind::kIterator)) Fail("an iterator has no last item; make it a list first");
  const List items = Iterate(call.heap, call.self);
  return items.size == 0 ? Value::Undefined() : items[items.size - 1];
}

Value Reverse(const Call& call) {
  const Value none = Value::None();
  if (call.self.Is(Kind::kString)) return Slice(call.heap, call.self, none, none, Value::Int(-1));
  const Kind kind = call.self.Is(Kind::kIterator) ? Kind::kList : Kind::kIterator;
  const Value items = Value::Of(Iterate(call.heap, call.self));
  return Value::Of(Slice(call.heap, items, none, none, Value::Int(-1)).list, kind);
}

Value Batch(const Call& call) {
  const int64_t size = call[0].AsInt();
  if (size < 1) Fail("batch's size must be positive");
  ListBuilder out(call.heap);
  for (List rest = Iterate(call.heap, call.self); rest.size > 0;) {
    const size_t taken = std::min<int64_t>(size, rest.size);
    ListBuilder batch(call.heap);
    for (const Value& item : rest.Between(0, taken)) batch.Add(item);
    while (batch.list().size < size && !call[1].Is(Kind::kNone)) batch.Add(call[1]);
    out.Add(batch.value());
    rest = rest.Between(taken, rest.size);
  }
  return out.value(Kind::kIterator);
}

Value ListFilter(const Call& call) { return Value::Of(Iterate(call.heap, call.self)); }
Value LengthFilter(const Call& call) { return Value::Int(Length(call.heap, call.self)); }

// `map` and `select` take any false value for an empty list.
List ItemsIfAny(const Call& call) {
  return Truthy(call.self) ? Iterate(call.heap, call.self) : List{};
}

// A filter or a test that argument `at` names, with the arguments after that for its own.
class Delegate {
 public:
  Delegate(const Call& call, size_t at, const Builtin* (*find)(std::string_view))
      : heap_(call.heap) {
    const std::vector<Value>& given = call.arguments.positional;
    if (at >= given.size()) Fail("the name of a filter is missing");
    builtin_ = find(given[at].AsText().view());
    if (builtin_ == nullptr) Fail("unknown filter or test ", Quote(given[at].text.view()));
    arguments_.positional.assign(given.begin() + at + 1, given.end());
    arguments_.named = call.arguments.named;
  }

  Value operator()(const Value& item) const { return Invoke(heap_, *builtin_, item, arguments_); }

 private:
  Heap& heap_;
  const Builtin* builtin_;
  Arguments arguments_;
};

Value MapAttribute(const Call& call) {
  ListBuilder out(call.heap);
  for (const Value& item : ItemsIfAny(call)) out.Add(Follow(call.heap, item, call[0], call[1]));
  return out.value(Kind::kIterator);
}

Value Map(const Call& call) {
  static constexpr Builtin kByAttribute = {"map", "attribute default?", MapAttribute};
  if (call.arguments.positional.empty()) {
    return Invoke(call.heap, kByAttribute, call.self, call.arguments);
  }
  const Delegate filter(call, 0, FindFilter);
  ListBuilder out(call.heap);
  for (const Value& item : ItemsIfAny(call)) out.Add(filter(item));
  return out.value(Kind::kIterator);
}

template <bool kKeep, bool kByAttribute>
Value Select(const Call& call) {
  const std::vector<Value>& given = call.arguments.positional;
  if (kByAttribute && given.empty()) Fail("the name of an attribute is missing");
  const Value path = kByAttribute ? given[0] : Value::None();
  const size_t at = kByAttribute ? 1 : 0;
  const List items = ItemsIfAny(call);
  std::optional<Delegate> test;
  if (given.size() > at && items.size > 0) test.emplace(call, at, FindTest);
  ListBuilder out(call.heap);
  for (const Value& item : items) {
    const Value tested = Follow(call.heap, item, path);
    if (Truthy(test ? (*test)(tested) : tested) == kKeep) out.Add(item);
  }
  return out.value(Kind::kIterator);
}

constexpr Builtin kSequenceFilters[] = {
    {"batch", "linecount fill_with?", Batch},
    {"count", "", LengthFilter},
    {"dictsort", "case_sensitive? by? reverse?", DictSort},
    {"first", "", First},
    {"items", "", ItemsFilter},
    {"join", "d? attribute?", JoinFilter},
    {"last", "", Last},
    {"length", "", LengthFilter},
    {"list", "", ListFilter},
    {"map", "*", Map},
    {"max", "case_sensitive? attribute?", Best<Operator::kGreater>},
    {"min", "case_sensitive? attribute?", Best<Operator::kLess>},
    {"reject", "*", Select<false, false>},
    {"rejectattr", "*", Select<false, true>},
    {"reverse", "", Reverse},
    {"select", "*", Select<true, false>},
    {"selectattr", "*", Select<true, true>},
    {"sort", "reverse? case_sensitive? attribute?", Sort},
    {"sum", "attribute? start?", Sum},
    {"unique", "case_sensitive? attribute?", Unique},
};

}  // namespace

const Builtin* FindSequenceFilter(std::string_view name) { return FindIn(kSequenceFilters, name); }

}  // namespace sardine::jinja
