// Filters, tests, methods and global functions.
#pragma once

#include <array>
#include <optional>

#include "engine/text/chat/jinja/heap.h"

namespace sardine::jinja {

struct Arguments {
  std::vector<Value> positional;
  Dict* named = nullptr;  // Null for none.

  std::span<const Dict::Entry> NamedEntries() const {
    return named == nullptr ? std::span<const Dict::Entry>() : named->entries();
  }
};

// What a built-in function is given.
struct Call {
  // The argument for parameter `i`.
  Value Or(size_t i, const Value& fallback) const { return bound[i].value_or(fallback); }
  Value operator[](size_t i) const { return Or(i, Value::None()); }
  int64_t IntOr(size_t i, int64_t fallback) const { return Or(i, Value::Int(fallback)).AsInt(); }
  bool Flag(size_t i) const;

  Heap& heap;
  Value self;  // What is filtered or tested, or the method's owner.
  const Arguments& arguments;
  std::array<std::optional<Value>, 4> bound;
};

struct Builtin {
  std::string_view name;
  // Their names, apart by spaces, with ? after those that are optional. Or "*", for a function that
  // reads Call::arguments itself.
  std::string_view parameters;
  Value (*function)(const Call&);
};

Value Invoke(Heap& heap, const Builtin& builtin, const Value& self, const Arguments& arguments);

// Null if there is none.
const Builtin* FindIn(std::span<const Builtin> table, std::string_view name);
const Builtin* FindFilter(std::string_view name);
const Builtin* FindSequenceFilter(std::string_view name);  // FindFilter finds these too.
const Builtin* FindTest(std::string_view name);
const Builtin* FindMethod(Kind owner, std::string_view name);
const Builtin* FindFunction(std::string_view name);

// A dict's entries, as tuples.
List Items(Heap& heap, const Dict& dict);

// What a namespace refuses to hold is an error.
void SetInNamespace(Heap& heap, Dict& space, const Value& name, const Value& value);

}  // namespace sardine::jinja
