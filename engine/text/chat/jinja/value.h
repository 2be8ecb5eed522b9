// The values of a template, which follow Python's. They are small handles, copied freely, to
// objects that a Heap owns.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/status.h"

namespace sardine::jinja {

// Almost every operation can fail, so within this folder errors are thrown. Template turns them
// into a status.
struct Error {
  std::string message;
  bool cancelled = false;
};

[[noreturn]] void Throw(std::string message);

template <typename... Pieces>
[[noreturn]] void Fail(const Pieces&... pieces) {
  Throw(Cat(pieces...));
}

class Heap;
struct Builtin;
struct Macro;
struct Value;

struct Range {
  uint32_t begin;
  uint32_t end;
};

struct TextBuffer {
  std::string bytes;
  std::vector<Range> typed;  // The bytes that came from the request. Sorted and apart.
  bool growable = false;     // Whether it may be added to, within its capacity.
};

// Part of a buffer, and valid UTF-8. Text{} is empty.
struct Text {
  TextBuffer* buffer;
  uint32_t begin;
  uint32_t size;

  std::string_view view() const { return {size == 0 ? "" : buffer->bytes.data() + begin, size}; }
  Text Between(size_t from, size_t to) const {
    return {buffer, static_cast<uint32_t>(begin + from), static_cast<uint32_t>(to - from)};
  }
  Text From(size_t from) const { return Between(from, size); }
  // Whether any byte came from the request.
  bool Typed() const;
};

struct ListBuffer {
  std::vector<Value> items;
  bool growable = false;
  uint32_t consumed = 0;  // Of an iterator.
};

// Part of a buffer. List{} is empty.
struct List {
  ListBuffer* buffer;
  uint32_t first;
  uint32_t size;

  const Value* begin() const;
  const Value* end() const;
  const Value& operator[](size_t i) const;
  List Between(size_t from, size_t to) const {
    return {buffer, static_cast<uint32_t>(first + from), static_cast<uint32_t>(to - from)};
  }
};

class Dict;
struct Loop;
struct Method;

enum class Kind : uint8_t {
  kUndefined,  // `text` is what was asked for.
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,      // A dict's keys, values or items.
  kIterator,  // What `map` and `select` give. It is always true, has no length and is read once.
  kDict,
  kNamespace,
  kLoop,
  kMacro,
  kMethod,
};

struct Value {
  static Value Undefined(Text name = {}) { return {.kind = Kind::kUndefined, .text = name}; }
  static Value None() { return {.kind = Kind::kNone, .integer = 0}; }
  static Value Bool(bool value) { return {.kind = Kind::kBool, .integer = value}; }
  static Value Int(int64_t value) { return {.kind = Kind::kInt, .integer = value}; }
  static Value Float(double value) { return {.kind = Kind::kFloat, .real = value}; }
  static Value String(Text text) { return {.kind = Kind::kString, .text = text}; }
  static Value Of(List list, Kind kind = Kind::kList) { return {.kind = kind, .list = list}; }
  static Value Of(Dict* dict, Kind kind = Kind::kDict) { return {.kind = kind, .dict = dict}; }

  bool Is(Kind wanted) const { return kind == wanted; }
  bool IsInteger() const { return Is(Kind::kBool) || Is(Kind::kInt); }
  bool IsNumber() const { return IsInteger() || Is(Kind::kFloat); }
  bool IsIndexed() const { return kind >= Kind::kList && kind <= Kind::kRange; }
  bool HasList() const { return kind >= Kind::kList && kind <= Kind::kIterator; }

  // These fail for a value of another kind.
  int64_t AsInt() const;
  double AsNumber() const;
  Text AsText() const;
  void CheckDefined() const;

  // With its article, as in "a string".
  std::string_view KindName() const;

  Kind kind;
  bool markup = false;  // A string that `safe` has marked. What is added to it gets escaped.
  union {
    Text text;
    int64_t integer;
    double real;
    List list;
    Dict* dict;
    Loop* loop;
    const Macro* macro;
    const Method* method;
  };
};

inline const Value* List::begin() const {
  return size == 0 ? nullptr : buffer->items.data() + first;
}
inline const Value* List::end() const { return begin() + size; }
inline const Value& List::operator[](size_t i) const { return buffer->items[first + i]; }

// Keeps the order of insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  static bool CanBeKey(Heap& heap, const Value& key);

  std::span<const Entry> entries() const { return entries_; }
  // Null if there is no such key.
  const Value* Find(Heap& heap, const Value& key) const;
  void Set(Heap& heap, const Value& key, const Value& value);

 private:
  size_t Place(Heap& heap, const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, uint32_t> places_;  // By hash, once there are many.
};

// The `loop` variable.
struct Loop {
  // Whether there is an item `i`. A loop's condition is tested only as items are needed, since the
  // body may change what it reads.
  bool Has(Heap& heap, size_t i);
  size_t Length(Heap& heap);
  const Value& Item(size_t i) const { return condition ? accepted[i] : source[i]; }

  List source = {};
  std::function<bool(const Value&)> condition;  // May be empty.
  std::vector<Value> accepted;
  size_t tested = 0;
  size_t index = 0;
  Value last_changed = Value::Undefined();
};

// A built-in function, with the value that it belongs to if it is a method.
struct Method {
  const Builtin* builtin;
  Value self;
};

}  // namespace sardine::jinja
