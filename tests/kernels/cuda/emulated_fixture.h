#pragma once

#include <gtest/gtest.h>

#include "kernels/cuda/cuda_backend.h"
#include "tests/emulator/emulator.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::gpu {

// For tests that change the emulator's settings or read its counters.
class Emulated : public testing::Test {
 protected:
  Emulated() { emulator::Reset(); }
  ~Emulated() override { emulator::Reset(); }

  std::unique_ptr<Backend> Open(int multiprocessors = 2) {
    return OpenCuda({DType::kBf16, multiprocessors}, plans_).value().backend;
  }

  static emulator::Counters TakeCounters() { return std::exchange(emulator::counters(), {}); }

  plan::PlanCache plans_;
};

}  // namespace sardine::kernels::gpu
