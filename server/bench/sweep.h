// The search for the highest rate at which enough requests meet the limits.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/bench/report.h"

namespace sardine::bench {

struct SweepStep {
  std::optional<double> next_rate;  // Unset when the search is over, and then the rest is its end.
  std::optional<size_t> best;       // Among the runs.
  std::string verdict;
};

// What follows `runs`, of which there is one or more. A closed loop among them only suggests where
// to start. The rate doubles or halves until a pass and a failure are known, and the gap between
// them is then halved until it is 5%.
SweepStep NextSweepStep(std::span<const Run> runs, double good_share);

// Names the first run that does not pass. Of a sweep, only the best has to.
absl::Status CheckLimits(std::span<const Run> runs, double good_share);

}  // namespace sardine::bench
