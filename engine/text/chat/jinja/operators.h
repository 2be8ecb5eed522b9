// What Python's operators and protocols do with values.
#pragma once

#include <compare>

#include "engine/text/chat/jinja/heap.h"

namespace sardine::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcat,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

// Integers have 64 bits, and an overflow is an error.
Value Apply(Heap& heap, Operator op, const Value& a, const Value& b);
Value Negate(const Value& value);

bool Truthy(const Value& value);
bool Equal(Heap& heap, const Value& a, const Value& b);
std::partial_ordering Compare(Heap& heap, const Value& a, const Value& b);

// A string's characters, a dict's keys, or the items of a list or the like. It uses up an iterator.
List Iterate(Heap& heap, const Value& value);
int64_t Length(Heap& heap, const Value& value);

// `value.name` looks for a method and then for a key, and `value[key]` does the reverse.
Value GetAttribute(Heap& heap, const Value& value, Text name);
Value GetItem(Heap& heap, const Value& value, const Value& key);
// A bound that was left out is none.
Value Slice(Heap& heap, const Value& value, const Value& start, const Value& stop,
            const Value& step);

}  // namespace sardine::jinja
