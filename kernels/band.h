// The mask that models use, and the only one that the plain kernels know.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace sardine::kernels {

// The half-open interval [begin, end). It is empty when end <= begin.
struct Range {
  int32_t begin = 0;
  int32_t end = 0;

  constexpr bool empty() const { return end <= begin; }
  constexpr int32_t size() const { return std::max(0, end - begin); }
  constexpr Range Intersect(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // Counted from `origin`.
  constexpr Range From(int32_t origin) const { return {begin - origin, end - origin}; }
  bool operator==(const Range&) const = default;
};

// The bits from `range.begin` up to `range.end`, as far as a word has them.
constexpr uint64_t BitsOf(Range range) {
  const Range within = range.Intersect({0, 64});
  return within.empty() ? 0 : ~uint64_t{0} >> (64 - within.size()) << within.begin;
}

// Visits each run of set bits, lowest first.
template <typename Visit>
constexpr void ForEachRunOfBits(uint64_t bits, Visit visit) {
  while (bits != 0) {
    const int32_t begin = std::countr_zero(bits);
    const Range run = {begin, begin + std::countr_one(bits >> begin)};
    visit(run);
    bits &= ~BitsOf(run);
  }
}

// The query at position p sees its sequence's keys from p - left to p + right, both included.
struct Band {
  static constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

  int32_t left = kUnbounded;
  int32_t right = 0;

  static Band Causal() { return {}; }
  // `keys` counts the query's own, as `sliding_window` does in Hugging Face's decoders.
  static Band SlidingWindow(int32_t keys) { return {.left = keys - 1}; }

  // Neither end falls as `position` rises.
  constexpr Range Visible(int32_t position, int32_t key_length) const {
    const auto clamp = [key_length](int64_t key) {
      return static_cast<int32_t>(std::clamp<int64_t>(key, 0, key_length));
    };
    return {clamp(int64_t{position} - left), clamp(int64_t{position} + right + 1)};
  }

  bool operator==(const Band&) const = default;
};

}  // namespace sardine::kernels
