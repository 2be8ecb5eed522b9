// The suite that every backend must pass. A new backend joins it in backend_fixture.cc.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "kernels/backend.h"
#include "kernels/synthetic.h"

namespace sardine {

struct BackendMaker {
  std::string name;
  std::function<std::shared_ptr<Backend>(int threads)> make;

  friend std::ostream& operator<<(std::ostream& out, const BackendMaker& maker) {
    return out << maker.name;
  }
};

class BackendTest : public testing::TestWithParam<BackendMaker> {
 protected:
  static std::shared_ptr<Backend> Make(int threads = 2) { return GetParam().make(threads); }
};

Rows RowsOf(Backend& backend, const std::vector<float>& values, int width);

// NaN is near nothing.
testing::AssertionResult AllNear(const std::vector<float>& got, const std::vector<float>& want,
                                 float tolerance);
testing::AssertionResult SameBits(std::span<const float> got, std::span<const float> want);

}  // namespace sardine
