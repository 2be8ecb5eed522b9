#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace sardine {

// Waits for another thread to make `condition` true. The limit only keeps a failure from hanging.
inline bool Eventually(const std::function<bool()>& condition, int seconds = 60) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace sardine
