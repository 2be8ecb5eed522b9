#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

namespace sardine::grammar {

// More than any output can count to.
inline constexpr int32_t kUnbounded = 1 << 30;

// How many characters, elements or repetitions there may be, both ends included.
struct Bounds {
  auto operator<=>(const Bounds&) const = default;

  bool empty() const { return min > max; }
  bool Contains(int64_t count) const { return count >= min && count <= max; }
  void Narrow(const Bounds& other) {
    min = std::max(min, other.min);
    max = std::min(max, other.max);
  }
  // `count` plus one, except that counts which behave alike for ever are not told apart.
  int32_t Next(int32_t count) const {
    return max == kUnbounded ? std::min(count + 1, min) : count + 1;
  }

  int32_t min = 0;
  int32_t max = kUnbounded;
};

}  // namespace sardine::grammar
