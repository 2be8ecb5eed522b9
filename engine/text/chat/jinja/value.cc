#include "engine/text/chat/jinja/value.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "engine/text/chat/jinja/heap.h"
#include "engine/text/chat/jinja/operators.h"

namespace sardine::jinja {
namespace {

constexpr size_t kMaxSearchedEntries = 8;

// Seeded anew in each process, so that a request cannot choose keys that collide.
size_t Hash(Heap& heap, const Value& key) {
  if (key.IsNumber()) return absl::Hash<double>()(key.AsNumber());
  if (key.Is(Kind::kString)) {
    heap.Scan(key.text.size);
    return absl::Hash<std::string_view>()(key.text.view());
  }
  size_t hash = 0;
  if (key.Is(Kind::kTuple)) {
    const Heap::Level level(heap);
    for (const Value& item : key.list) hash = hash * 31 + Hash(heap, item);
  }
  heap.Step();
  return hash;
}

[[noreturn]] void FailKind(const Value& value, std::string_view wanted) {
  value.CheckDefined();
  Fail("expected ", wanted, ", not ", value.KindName());
}

}  // namespace

void Throw(std::string message) { throw Error{std::move(message)}; }

bool Text::Typed() const {
  if (size == 0) return false;
  const auto next = std::ranges::upper_bound(buffer->typed, begin, {}, &Range::end);
  return next != buffer->typed.end() && next->begin < begin + size;
}

int64_t Value::AsInt() const {
  if (!IsInteger()) FailKind(*this, "an integer");
  return integer;
}

double Value::AsNumber() const {
  if (!IsNumber()) FailKind(*this, "a number");
  return IsInteger() ? static_cast<double>(integer) : real;
}

Text Value::AsText() const {
  if (!Is(Kind::kString)) FailKind(*this, "a string");
  return text;
}

void Value::CheckDefined() const {
  if (Is(Kind::kUndefined)) Fail(text.size == 0 ? "a value" : Quote(text.view()), " is undefined");
}

std::string_view Value::KindName() const {
  constexpr std::string_view kNames[] = {
      "an undefined value", "none",   "a boolean",   "an integer", "a float",
      "a string",           "a list", "a tuple",     "a range",    "a dict's view",
      "an iterator",        "a dict", "a namespace", "a loop",     "a macro",
      "a function"};
  return kNames[static_cast<int>(kind)];
}

bool Dict::CanBeKey(Heap& heap, const Value& key) {
  if (!key.Is(Kind::kTuple)) {
    return !key.Is(Kind::kList) && !key.Is(Kind::kDict) && !key.Is(Kind::kView);
  }
  const Heap::Level level(heap);
  heap.Step(key.list.size);
  return std::all_of(key.list.begin(), key.list.end(),
                     [&](const Value& item) { return CanBeKey(heap, item); });
}

size_t Dict::Place(Heap& heap, const Value& key) const {
  if (!CanBeKey(heap, key)) Fail(key.KindName(), " cannot be a key");
  if (places_.empty()) {
    size_t place = 0;
    while (place < entries_.size() && !Equal(heap, entries_[place].key, key)) ++place;
    return place;
  }
  for (auto [at, end] = places_.equal_range(Hash(heap, key)); at != end; ++at) {
    if (Equal(heap, entries_[at->second].key, key)) return at->second;
  }
  return entries_.size();
}

const Value* Dict::Find(Heap& heap, const Value& key) const {
  const size_t place = Place(heap, key);
  return place < entries_.size() ? &entries_[place].value : nullptr;
}

void Dict::Set(Heap& heap, const Value& key, const Value& value) {
  if (const size_t place = Place(heap, key); place < entries_.size()) {
    entries_[place].value = value;
    return;
  }
  heap.Use(2 * sizeof(Entry));
  entries_.push_back({key, value});
  if (entries_.size() <= kMaxSearchedEntries) return;
  for (size_t place = places_.size(); place < entries_.size(); ++place) {
    places_.emplace(Hash(heap, entries_[place].key), place);
  }
}

bool Loop::Has(Heap& heap, size_t i) {
  if (!condition) return i < source.size;
  while (accepted.size() <= i && tested < source.size) {
    const Value item = source[tested++];
    if (!condition(item)) continue;
    heap.Use(sizeof(Value));
    accepted.push_back(item);
  }
  return i < accepted.size();
}

size_t Loop::Length(Heap& heap) {
  Has(heap, source.size);
  return condition ? accepted.size() : source.size;
}

}  // namespace sardine::jinja
