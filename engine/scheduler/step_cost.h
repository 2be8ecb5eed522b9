#pragma once

#include <array>
#include <cstdint>

#include "kernels/batch.h"

namespace sardine::scheduler {

// Predicts how many seconds a step takes, as a sum of five prices, which it learns from the steps
// that it is told of. It is a plain value, and reads no clock.
class StepCost {
 public:
  // The defaults are a small model's on a CPU. The first step that is learned from scales them all.
  struct Prices {
    double step = 8e-3;           // Reading the weights.
    double row = 1e-3;            // One that only fills the cache.
    double output_row = 1.25e-3;  // One that gives a token too.
    double key = 5e-7;            // Reading a sequence's cached position.
    double pair = 5e-7;           // A row's attention to one position.
  };

  StepCost() = default;
  explicit StepCost(const Prices& prices) : prices_(prices) {}

  void Learn(const kernels::Batch& batch, double seconds);
  // Of a draft model's `steps`, which had `rows` in all. After a step without any, a high share is
  // slowly forgotten, so that the drafter is tried again.
  void LearnDrafter(int32_t steps, int32_t rows, double seconds);
  // What the drafter takes, of the time that the same work would take the model.
  double drafter_share() const { return drafter_share_; }

  // With all its prices times `factor`, and those of attention times `attention` too.
  StepCost Times(double factor, double attention = 1) const {
    return StepCost({prices_.step * factor, prices_.row * factor, prices_.output_row * factor,
                     prices_.key * factor * attention, prices_.pair * factor * attention});
  }

  double Of(const kernels::Batch& batch) const;
  double OfEmptyStep() const { return prices_.step; }
  // What a sequence's `rows` rows from position `start` on add to a step.
  double OfChunk(int32_t start, int32_t rows, bool outputs) const;
  // The most rows, up to `most`, that add no more than `seconds`.
  int32_t RowsWithin(double seconds, int32_t start, int32_t most, bool outputs) const;

 private:
  using ByPrice = std::array<double, 5>;  // In the order of their declaration.

  // What each adds to a batch.
  ByPrice PartsOf(const kernels::Batch& batch) const;

  static constexpr double kUsualDrafterShare = 0.1;

  Prices prices_;
  double drafter_share_ = kUsualDrafterShare;
  std::array<ByPrice, 5> covariance_ = {};  // Of the errors in their logarithms.
  int64_t steps_ = 0;
};

}  // namespace sardine::scheduler
