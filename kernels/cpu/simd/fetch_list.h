#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/integers.h"
#include "kernels/cpu/integer/lookahead.h"

namespace sardine::kernels::cpu {

// Runs of memory that a thread will soon read, for its L2 cache. That is a hint, and changes no
// bit.
class alignas(kCacheLine) FetchList {
 public:
  // What one loop asks for, a little at each step. All at once, it would stall the arithmetic.
  struct Part {
    uintptr_t at = 0;
    uintptr_t advance = 0;

    SARDINE_INLINE void Ask() {
      AskAt<2>(at);
      at += advance;
    }
  };

  void Clear() {
    runs_.clear();
    next_ = 0;
    bytes_ = 0;
  }
  void Add(const std::byte* start, int64_t bytes) {
    runs_.push_back({reinterpret_cast<uintptr_t>(start), bytes});
    bytes_ += bytes;
  }
  bool done() const { return next_ == runs_.size(); }

  // Follows the last Add. Each run may leave half a loop unused, and the last should come early.
  void Spread(int64_t loops, int64_t steps) {
    const int64_t useful = std::max<int64_t>(1, loops - std::ssize(runs_) / 2 - 1);
    advance_ = std::min<int64_t>(kCacheLine, CeilDiv(bytes_ * loops, steps * useful));
  }

  // For the next loop. Past the end, it asks for the last memory again. There must be a run.
  SARDINE_INLINE Part Take(int64_t steps) {
    if (done()) return {runs_.back().at};
    Run& run = runs_[next_];
    const Part part = {run.at, static_cast<uintptr_t>(advance_)};
    run.at += steps * advance_;
    run.bytes -= steps * advance_;
    if (run.bytes <= 0) ++next_;
    return part;
  }

  void AskForTheRest() {
    for (; !done(); ++next_) {
      for (int64_t i = 0; i < runs_[next_].bytes; i += kCacheLine) AskAt<2>(runs_[next_].at + i);
    }
  }

 private:
  struct Run {
    uintptr_t at = 0;
    int64_t bytes = 0;
  };

  std::vector<Run> runs_;
  size_t next_ = 0;
  int64_t bytes_ = 0;    // In all.
  int64_t advance_ = 0;  // At each step.
};

}  // namespace sardine::kernels::cpu
