#pragma once

#include <cstdint>
#include <vector>

#include "base/integers.h"

namespace sardine::kernels::cpu {

// Working memory in equal parts, such as one for each thread. Each part starts on a cache line.
class Scratch {
 public:
  // Keeps its memory when it shrinks, and not its contents when it grows.
  void Resize(int parts, int64_t floats_each) {
    lines_each_ = CeilDiv(floats_each, kLineFloats);
    if (std::ssize(lines_) < parts * lines_each_) lines_.resize(parts * lines_each_);
  }

  float* operator[](int part) {
    return reinterpret_cast<float*>(lines_.data() + part * lines_each_);
  }

 private:
  static constexpr int kLineFloats = 16;
  struct alignas(64) Line {
    float floats[kLineFloats];
  };

  std::vector<Line> lines_;
  int64_t lines_each_ = 0;
};

}  // namespace sardine::kernels::cpu
