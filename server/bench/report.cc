#include "server/bench/report.h"

#include <algorithm>
#include <numeric>

namespace sardine::bench {
namespace {

constexpr double kMilli = 1e3;
constexpr int kTimelineParts = 40;

struct Samples {
  std::vector<double> ttft;
  std::vector<double> tpot;
  std::vector<double> itl;
  std::vector<double> latency;
};

int64_t OutputTokens(const Outcome& outcome) {
  return outcome.output_tokens.value_or(std::ssize(outcome.arrivals));
}

// Says whether the request met the limits. If it has no token, its end stands in for the first.
bool AddTimes(const Outcome& outcome, double ended, const GoodputLimits& limits, Samples& samples) {
  bool good = true;
  const auto add = [&](double seconds, const std::optional<double>& limit, auto& values) {
    values.push_back(seconds * kMilli);
    good = good && (!limit || values.back() <= *limit);
  };
  const std::vector<double>& arrivals = outcome.arrivals;
  add((arrivals.empty() ? ended : arrivals.back()) - outcome.planned, limits.latency,
      samples.latency);
  if (arrivals.empty()) return good && (!limits.ttft || samples.latency.back() <= *limits.ttft);
  add(arrivals.front() - outcome.planned, limits.ttft, samples.ttft);
  if (const int64_t tokens = OutputTokens(outcome); tokens > 1) {
    add((arrivals.back() - arrivals.front()) / (tokens - 1), limits.tpot, samples.tpot);
  }
  for (size_t i = 1; i < arrivals.size(); ++i) {
    add(arrivals[i] - arrivals[i - 1], std::nullopt, samples.itl);
  }
  return good;
}

void AddCounts(const Body& body, const Outcome& outcome, Run& run) {
  ++run.completed;
  if (!Generates(body.api)) run.inputs += body.inputs;
  run.prompt_tokens += outcome.prompt_tokens.value_or(body.prompt_ids);
  run.output_tokens += OutputTokens(outcome);
  if (outcome.cached_tokens)
    run.cached_tokens = run.cached_tokens.value_or(0) + *outcome.cached_tokens;
  if (!outcome.prompt_tokens) ++run.uncounted;
  if (outcome.output_tokens && *outcome.output_tokens < body.max_tokens) ++run.ended_early;
}

std::vector<double> Timeline(std::span<const Outcome> outcomes, double start, double seconds) {
  std::vector<double> timeline(kTimelineParts);
  const double part = seconds / kTimelineParts;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.ended || !outcome.error.empty()) continue;
    for (const double arrival : outcome.arrivals) {
      const auto index =
          static_cast<size_t>(std::clamp((arrival - start) / part, 0.0, kTimelineParts - 1.0));
      timeline[index] += OutputTokens(outcome) / part / outcome.arrivals.size();
    }
  }
  return timeline;
}

}  // namespace

Distribution Distribution::Of(std::vector<double> values) {
  Distribution distribution = {.count = std::ssize(values)};
  if (values.empty()) return distribution;
  std::ranges::sort(values);
  distribution.mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  for (size_t percent = 0; percent <= 100; ++percent) {
    const size_t hundredths = percent * (values.size() - 1);
    const double below = values[hundredths / 100];
    const double above = values[(hundredths + 99) / 100];
    distribution.percentiles[percent] = below + (above - below) * (hundredths % 100) / 100;
  }
  return distribution;
}

int64_t Run::failed() const {
  int64_t count = 0;
  for (const auto& [kind, of_kind] : errors) count += of_kind.count;
  return count;
}

std::optional<double> Run::CachedShare() const {
  if (!cached_tokens || prompt_tokens == 0) return std::nullopt;
  return static_cast<double>(*cached_tokens) / prompt_tokens;
}

void Summarize(std::span<const Body> bodies, std::span<const Outcome> outcomes, Run& run) {
  run.requests = std::ssize(outcomes);
  if (outcomes.empty()) return;
  const double start = outcomes.front().planned;
  Samples samples;
  std::vector<double> lags;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const Outcome& outcome = outcomes[i];
    if (!outcome.ended) continue;
    run.seconds = std::max(run.seconds, *outcome.ended - start);
    if (run.rate) lags.push_back((outcome.sent - outcome.planned) * kMilli);
    if (outcome.error.empty()) {
      if (AddTimes(outcome, *outcome.ended, run.limits, samples)) ++run.good;
      AddCounts(bodies[i], outcome, run);
    } else if (Errors& errors = run.errors[outcome.error]; ++errors.count == 1) {
      errors.first_message = OneLine(outcome.message);
    }
  }
  run.ttft = Distribution::Of(std::move(samples.ttft));
  run.tpot = Distribution::Of(std::move(samples.tpot));
  run.itl = Distribution::Of(std::move(samples.itl));
  run.latency = Distribution::Of(std::move(samples.latency));
  run.send_lag = Distribution::Of(std::move(lags));
  if (run.output_tokens > 0 && run.seconds > 0)
    run.timeline = Timeline(outcomes, start, run.seconds);
}

}  // namespace sardine::bench
