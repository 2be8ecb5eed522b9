#include "engine/scheduler/step_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sardine {
namespace {

// The share of its error that a step corrects, once there have been a few.
constexpr double kLearningRate = 0.25;
// A step can be held up by anything, so one that is slower than this many predictions counts as no
// more. None is fast by accident.
constexpr double kMostSurprise = 4;

double PairsOf(double start, double rows) { return rows * (start + (rows + 1) / 2); }

}  // namespace

std::array<double, 5> StepCost::PartsOf(const Batch& batch) const {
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

double StepCost::Of(const Batch& batch) const {
  const std::array<double, 5> parts = PartsOf(batch);
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

// A gradient step on the logarithms: each price takes the blame for the error by its share of the
// prediction. So prices stay positive, and a long run of decodes does not unlearn a prompt's.
void StepCost::Learn(const Batch& batch, double seconds) {
  const std::array<double, 5> parts = PartsOf(batch);
  const double predicted = std::accumulate(parts.begin(), parts.end(), 0.0);
  const double squares = std::inner_product(parts.begin(), parts.end(), parts.begin(), 0.0);
  const double ratio = std::max(seconds, 1e-9) / predicted;
  const double rate = std::max(kLearningRate, 1.0 / static_cast<double>(++steps_));
  const double correction = rate * std::log(std::min(ratio, kMostSurprise)) * predicted / squares;
  const std::array<double*, 5> prices = {&prices_.step, &prices_.row, &prices_.output_row,
                                         &prices_.key, &prices_.pair};
  for (size_t i = 0; i < prices.size(); ++i) {
    *prices[i] *= steps_ == 1 ? ratio : std::exp(correction * parts[i]);
  }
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

}  // namespace sardine
