// The suite that every backend must pass. Each test program says which ones it has.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "kernels/backend.h"
#include "kernels/synthetic.h"

namespace sardine::kernels {

struct BackendMaker {
  std::string name;
  // A GPU cuts its work for as many multiprocessors as it is given threads, or with 0 for all.
  std::function<std::shared_ptr<Backend>(int threads)> make;
  std::vector<DType> kv_types = {DType::kF32, DType::kF16, DType::kBf16, DType::kScaled16,
                                 DType::kInt8};

  friend std::ostream& operator<<(std::ostream& out, const BackendMaker& maker) {
    return out << maker.name;
  }
};

std::vector<BackendMaker> AllBackends();
// What this process holds for them now, as seen from outside them, to within a megabyte for each.
int64_t BytesHeldForBackends();

class BackendTest : public testing::TestWithParam<BackendMaker> {
 protected:
  static std::shared_ptr<Backend> Make(int threads = 2) { return GetParam().make(threads); }
};

Owned<Rows> RowsOf(Backend& backend, const std::vector<float>& values, int width,
                   DType dtype = DType::kF32);

void RunStep(Backend& backend, const std::function<void()>& operations, const Batch& batch = {},
             std::span<const AttentionSpec> attentions = {});

// Each of these is a step of its own, on rows that it allocates.
std::vector<float> Linear(Backend& backend, const Matrix& matrix, const std::vector<float>& in,
                          DType out_type = DType::kF32);
std::vector<float> Linear(Backend& backend, const MatrixSource& source,
                          const std::vector<float>& in, DType out_type = DType::kF32);
std::vector<float> Mix(Backend& backend, const ExpertsSource& source, const std::vector<float>& in,
                       const std::vector<float>& scores);

// NaN is near nothing.
testing::AssertionResult AllNear(const std::vector<float>& got, const std::vector<float>& want,
                                 float tolerance);
testing::AssertionResult SameBits(std::span<const float> got, std::span<const float> want);

}  // namespace sardine::kernels
