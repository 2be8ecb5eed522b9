// Speculation from a sequence's own text. Where its last tokens have occurred before, what followed
// them then is a draft: rows that are computed in the same step as the last token's, and kept for
// as long as the tokens that are really drawn agree.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/scheduler/acceptance_rate.h"

namespace sardine::scheduler {

// Follows one sequence. It takes constant time a token, and at most 256 KiB.
class NgramDrafter {
 public:
  // The most that one call of Read takes in, so that no prompt holds up a step.
  static constexpr int32_t kTokensPerRead = 4096;

  NgramDrafter() = default;
  NgramDrafter(int32_t prompt_length, int32_t max_length)
      : prompt_length_(prompt_length), max_length_(max_length) {}

  // `tokens` is the sequence so far. Each token of the output shows whether the prediction before
  // it was right, drafted or not, so the chances are learned at no cost.
  void Read(std::span<const int32_t> tokens);
  // Starts to fetch the memory that Read needs for the last of these. It changes nothing.
  void Prefetch(std::span<const int32_t> tokens) const;
  int32_t read() const { return read_; }

  // The prediction for what follows the tokens read is a copy of those from here on, which may run
  // into itself.
  int32_t source() const { return source_; }
  // That its token `index` is right, if those before it are. 0 if there is no prediction.
  double Chance(int32_t index) const;

 private:
  size_t SlotOf(std::span<const int32_t> gram) const;
  void Judge(bool right);
  void Consider(std::span<const int32_t> tokens, int32_t source);

  int32_t prompt_length_ = 0;
  int32_t max_length_ = 0;
  int32_t read_ = 0;
  std::vector<int32_t> ends_;  // By hash of an n-gram, where it last ended. Or where another did.
  int32_t source_ = 0;
  int32_t matched_ = 0;  // Tokens before `source_` that equal the last ones read.
  // For matches of 2, and up to 4, 8, 16 and more. They start at what is usual in prose.
  std::array<AcceptanceRate, 5> records_ = {{{0.25F}, {0.45F}, {0.65F}, {0.8F}, {0.92F}}};
};

}  // namespace sardine::scheduler
