// Asking memory for weights before they are needed. Some cores read several streams faster than
// one. There a product sweeps over neighbouring panels side by side, a few inputs of each in turn.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.h"
#include "kernels/cpu/integer/unrolled.h"

namespace sardine::kernels::cpu {

inline constexpr int kMostStreams = 8;
inline constexpr int kCacheLine = 64;

// The panels of the next sweep, when `left` remain. Sweeps are even: 18 panels are 6, 6 and 6.
constexpr int SweepOf(int left, int most) { return CeilDiv(left, CeilDiv(left, most)); }

// The address `offset` bytes into the first of a sweep's panels. Past its end comes the next
// sweep's.
SARDINE_INLINE uintptr_t AheadIn(const std::byte* first, int panels, int64_t panel_bytes,
                                 int64_t offset) {
  return reinterpret_cast<uintptr_t>(first) + offset +
         (offset >= panel_bytes ? (panels - 1) * panel_bytes : 0);
}

// As __builtin_prefetch. The address may lie past the weights.
template <int Locality>
SARDINE_INLINE void AskAt(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Locality);
}

// Asks each panel of a sweep in turn, and moves `advance` bytes further after the last.
class Lookahead {
 public:
  SARDINE_INLINE Lookahead(const std::byte* first, int panels, int64_t panel_bytes, int64_t offset,
                           int64_t advance)
      : at_(AheadIn(first, panels, panel_bytes, offset)),
        end_(at_ + panels * panel_bytes),
        stride_(panel_bytes),
        back_(panels * panel_bytes - advance) {}

  template <int Bytes, int Locality>
  SARDINE_INLINE void Ask() {
    SARDINE_EVERY_STEP
    for (int i = 0; i < Bytes; i += kCacheLine) AskAt<Locality>(at_ + i);
    at_ += stride_;
    at_ -= at_ >= end_ ? back_ : 0;
  }

 private:
  uintptr_t at_;
  uintptr_t end_;
  uintptr_t stride_;
  uintptr_t back_;
};

}  // namespace sardine::kernels::cpu
