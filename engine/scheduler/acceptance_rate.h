#pragma once

#include <algorithm>
#include <cstdint>

namespace sardine::scheduler {

// How often predictions of one kind have been right.
struct AcceptanceRate {
  // Its first value counts for this many tries, and it remembers about the last so many.
  static constexpr int32_t kPriorTries = 4;
  static constexpr int32_t kRememberedTries = 32;

  float chance = 0;
  int32_t tries = 0;

  void Judge(bool right) {
    tries = std::min(tries + 1, kRememberedTries);
    chance += ((right ? 1.0F : 0.0F) - chance) / static_cast<float>(kPriorTries + tries);
  }
};

}  // namespace sardine::scheduler
