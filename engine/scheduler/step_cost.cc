#include "engine/scheduler/step_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sardine::scheduler {
namespace {

// Variances, of logarithms.
constexpr double kStepNoise = 0.04;  // Of one step's time.
constexpr double kUnknownSpeed =
    100;  // Of the machine's speed, at first. A first step is often slow.
constexpr double kSpeedDrift = 3e-3;  // What each step adds to that.
constexpr double kUnknownPrice = 1;   // Of a price relative to the others, at first.
constexpr double kPriceDrift = 1e-4;  // What each step adds to that, up to kStalePrice.
constexpr double kStalePrice = 0.25;
// A step can be held up by anything, so one that is slower than this many predictions counts as no
// more. None is fast by accident.
constexpr double kMostSurprise = 4;

// How far one step moves the drafter's share.
constexpr double kShareLearning = 0.1;
constexpr double kShareForgetting = 0.002;

double PairsOf(double start, double rows) { return rows * (start + (rows + 1) / 2); }

}  // namespace

StepCost::ByPrice StepCost::PartsOf(const kernels::Batch& batch) const {
  double keys = 0;
  double pairs = 0;
  for (int i = 0; i < batch.sequences(); ++i) {
    keys += batch.key_lengths[i];
    pairs += PairsOf(batch.key_lengths[i] - batch.QueryLength(i), batch.QueryLength(i));
  }
  const auto outputs = static_cast<double>(batch.output_rows.size());
  return {prices_.step, prices_.row * (batch.rows() - outputs), prices_.output_row * outputs,
          prices_.key * keys, prices_.pair * pairs};
}

double StepCost::Of(const kernels::Batch& batch) const {
  const ByPrice parts = PartsOf(batch);
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

// An extended Kalman filter on the logarithms. So prices stay positive, an error goes to those that
// are least known, and a long run of decodes does not unlearn a prompt's.
void StepCost::Learn(const kernels::Batch& batch, double seconds) {
  ++steps_;
  for (size_t i = 0; i < covariance_.size(); ++i) {
    ByPrice& row = covariance_[i];
    if (row[i] < kStalePrice) row[i] += steps_ == 1 ? kUnknownPrice : kPriceDrift;
    for (double& each : row) each += steps_ <= 2 ? kUnknownSpeed : kSpeedDrift;
  }
  ByPrice shares = PartsOf(batch);
  const double predicted = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= predicted;
  const auto weigh = [&](const ByPrice& values) {
    return std::inner_product(shares.begin(), shares.end(), values.begin(), 0.0);
  };
  ByPrice blame;
  std::ranges::transform(covariance_, blame.begin(), weigh);
  const double variance = weigh(blame) + kStepNoise;
  const double ratio = std::max(seconds, 1e-9) / predicted;
  const double error = std::log(steps_ == 1 ? ratio : std::min(ratio, kMostSurprise));
  const std::array prices = {&prices_.step, &prices_.row, &prices_.output_row, &prices_.key,
                             &prices_.pair};
  for (size_t i = 0; i < prices.size(); ++i) {
    *prices[i] *= std::exp(error * blame[i] / variance);
    for (size_t j = 0; j < prices.size(); ++j) covariance_[i][j] -= blame[i] * blame[j] / variance;
  }
}

void StepCost::LearnDrafter(int32_t steps, int32_t rows, double seconds) {
  if (steps == 0) {
    drafter_share_ -= kShareForgetting * std::max(0.0, drafter_share_ - kUsualDrafterShare);
    return;
  }
  const double share = seconds / (steps * prices_.step + rows * prices_.row);
  drafter_share_ +=
      kShareLearning * (std::min(share, kMostSurprise * drafter_share_) - drafter_share_);
}

double StepCost::OfChunk(int32_t start, int32_t rows, bool outputs) const {
  if (rows == 0) return 0;
  return (outputs ? prices_.output_row : prices_.row) * rows + prices_.key * (start + rows) +
         prices_.pair * PairsOf(start, rows);
}

int32_t StepCost::RowsWithin(double seconds, int32_t start, int32_t most, bool outputs) const {
  int32_t least = 0;
  while (least < most) {
    const int32_t middle = most - (most - least) / 2;
    if (OfChunk(start, middle, outputs) <= seconds) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

}  // namespace sardine::scheduler
