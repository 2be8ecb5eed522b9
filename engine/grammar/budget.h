// The limits on the time and memory for compiling a response format. docs/schemas.md states them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/status.h"

namespace sardine::grammar {

inline constexpr int64_t kMaxFormatBytes = 2 << 20;
inline constexpr int64_t kMaxSchemaBytes = 256 << 10;
inline constexpr int64_t kMaxPatternBytes = 8 << 10;
inline constexpr int64_t kMaxPatternAtoms = 100'000;
// Of formats within formats, groups within groups, and $ref, allOf, anyOf and oneOf within each
// other.
inline constexpr int kMaxNesting = 64;

// The work of one compilation. A step stands for some tens of nanoseconds, and at most about 16
// bytes. Once it runs out, whatever spends from it gives up with a result that is well formed and
// meaningless, so only the outermost caller need look at `status`.
class Budget {
 public:
  static constexpr int64_t kSteps = 10'000'000;

  // `cancelled` may be null.
  explicit Budget(const std::atomic<bool>* cancelled, int64_t steps = kSteps)
      : cancelled_(cancelled), whole_(steps == kSteps), left_(steps) {}

  // Whether to go on.
  bool Spend(int64_t steps) {
    left_ -= steps;
    return left_ >= 0 && !Cancelled();
  }

  absl::Status status() const {
    if (Cancelled()) return absl::CancelledError("cancelled");
    if (left_ < 0) return Invalid("is too complex: it needs more than ", kSteps, " steps");
    return absl::OkStatus();
  }

  // Sets aside half of what is left, so that an attempt cannot use up all, and gives that back. A
  // budget of fewer than kSteps keeps nothing back, or what is compiled would depend on its size.
  int64_t SetAside() {
    const int64_t aside = whole_ ? std::max<int64_t>(left_ / 2, 0) : 0;
    left_ -= aside;
    return aside;
  }
  void GiveBack(int64_t aside) {
    if (aside > 0) left_ = std::max<int64_t>(left_, 0) + aside;
  }

 private:
  bool Cancelled() const {
    return cancelled_ != nullptr && cancelled_->load(std::memory_order_relaxed);
  }

  const std::atomic<bool>* cancelled_;
  bool whole_;
  int64_t left_;
};

}  // namespace sardine::grammar
