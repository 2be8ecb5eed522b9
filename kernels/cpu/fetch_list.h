#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/integers.h"
#include "kernels/cpu/integer/lookahead.h"

namespace sardine::kernels::cpu {

// Memory that a thread will soon read. A product asks for a little at a time, so that it comes into
// the L2 cache while the arithmetic runs. That is only a hint, and changes no result.
class alignas(kCacheLine) FetchList {
 public:
  void Clear() {
    runs_.clear();
    next_ = 0;
    lines_ = 0;
  }

  void Add(const std::byte* begin, const std::byte* end) {
    const int64_t lines = CeilDiv(end - begin, kCacheLine);
    if (lines <= 0) return;
    runs_.push_back({reinterpret_cast<uintptr_t>(begin), lines});
    lines_ += lines;
  }

  // That were added.
  int64_t lines() const { return lines_; }

  SARDINE_INLINE void Ask(int64_t lines) {
    while (lines > 0 && next_ < runs_.size()) {
      Run& run = runs_[next_];
      const int64_t count = std::min(lines, run.lines);
      for (int64_t i = 0; i < count; ++i) AskAt<2>(run.at + i * kCacheLine);
      run.at += count * kCacheLine;
      run.lines -= count;
      lines -= count;
      if (run.lines == 0) ++next_;
    }
  }

 private:
  struct Run {
    uintptr_t at = 0;
    int64_t lines = 0;
  };

  std::vector<Run> runs_;
  size_t next_ = 0;
  int64_t lines_ = 0;
};

}  // namespace sardine::kernels::cpu
