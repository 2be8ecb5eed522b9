// Which keys a query sees. A mask is a rule within one sequence, so a pack's mask is block-diagonal
// by construction, and no array of it is ever built.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace sardine {

// The half-open interval [begin, end). It is empty when end <= begin.
struct Range {
  int32_t begin = 0;
  int32_t end = 0;

  constexpr bool empty() const { return end <= begin; }
  constexpr int32_t size() const { return std::max(0, end - begin); }
  constexpr Range Intersect(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

// A band: the query at position p sees the keys from p - left to p + right, both included. A
// sequence's queries are its last positions, so query i of Lq over Lk keys has p = i + Lk - Lq.
struct Mask {
  static constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

  int32_t left = kUnbounded;
  int32_t right = 0;

  static Mask Causal() { return {}; }
  // `keys` counts the query's own, as `sliding_window` does in Hugging Face's decoders.
  static Mask SlidingWindow(int32_t keys) { return {.left = keys - 1}; }

  // Neither end falls as `position` rises.
  constexpr Range Visible(int32_t position, int32_t key_length) const {
    const auto clamp = [key_length](int64_t key) {
      return static_cast<int32_t>(std::clamp<int64_t>(key, 0, key_length));
    };
    return {clamp(int64_t{position} - left), clamp(int64_t{position} + right + 1)};
  }

  bool operator==(const Mask&) const = default;
};

}  // namespace sardine
