#include "server/bench/sweep.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/status.h"

namespace sardine::bench {
namespace {

constexpr size_t kMaxSweepRuns = 20;
constexpr double kCloseEnough = 1.05;
// With so few requests in flight on average, they hardly meet, and a lower rate cannot help.
constexpr double kNearlyIdle = 0.1;

// To three digits, which read better.
SweepStep TryRate(double rate) {
  const double scale = std::pow(10, 2 - std::floor(std::log10(rate)));
  return {.next_rate = std::round(rate * scale) / scale};
}

}  // namespace

SweepStep NextSweepStep(std::span<const Run> runs, double good_share) {
  std::optional<size_t> best;
  double passed = 0;
  double failed = INFINITY;
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::optional<double>& rate = runs[i].rate;
    if (!rate) continue;
    if (!runs[i].Passes(good_share)) {
      failed = std::min(failed, *rate);
    } else if (*rate > passed) {
      passed = *rate;
      best = i;
    }
  }
  const Run& last = runs.back();
  const bool may_go_on = runs.size() < kMaxSweepRuns;
  if (!best) {
    if (last.completed == 0) return {.verdict = "no request succeeded, so the sweep ends"};
    if (!last.rate) return TryRate(last.PerSecond(last.completed));
    if (may_go_on && failed * last.latency.mean / 1e3 > kNearlyIdle) return TryRate(failed / 2);
    return {.verdict = Cat("no rate meets the limits, down to ", failed, " requests/s")};
  }
  // Above the server's capacity a queue grows, and only a short run can still meet the limits.
  const double served = runs[*best].PerSecond(runs[*best].completed);
  if (may_go_on && std::isinf(failed) && served > passed / 2) return TryRate(passed * 2);
  if (may_go_on && !std::isinf(failed) && failed > passed * kCloseEnough) {
    return TryRate(std::sqrt(passed * failed));
  }
  std::string verdict = Cat("the highest rate that met the limits is ", passed, " requests/s");
  if (served < 0.8 * passed) {
    verdict +=
        Cat(", but only ", Figure(served),
            " were served; more --requests or a longer --duration would show whether it lasts");
  }
  return {.best = best, .verdict = std::move(verdict)};
}

absl::Status CheckLimits(std::span<const Run> runs, double good_share) {
  std::set<std::string> swept;
  for (const Run& run : runs) {
    if (run.best && run.Passes(good_share)) swept.insert(run.label);
  }
  for (const Run& run : runs) {
    if (swept.contains(run.label) || run.Passes(good_share)) continue;
    return Invalid(OneLine(run.label), ", ", LoadName(run), ": only ", run.good, " of ",
                   run.requests, " requests met the limits, and ", 100 * good_share, "% must");
  }
  return absl::OkStatus();
}

}  // namespace sardine::bench
