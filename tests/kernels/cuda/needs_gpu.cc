// Without a GPU, gpu_test says why and exits with the status that CTest takes for a skip.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "kernels/cuda/cuda_backend.h"

namespace sardine::kernels::gpu {
namespace {

class NeedsGpu : public testing::Environment {
  void SetUp() override {
    plan::PlanCache plans;
    const absl::Status status = OpenCuda({}, plans).status();
    if (status.ok()) return;
    std::cerr << "no test was run: " << status.message() << '\n';
    std::_Exit(absl::IsNotFound(status) || absl::IsUnimplemented(status) ? 77 : 1);
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): this is how gtest takes one.
const testing::Environment* const kNeedsGpu = testing::AddGlobalTestEnvironment(new NeedsGpu());

}  // namespace
}  // namespace sardine::kernels::gpu
