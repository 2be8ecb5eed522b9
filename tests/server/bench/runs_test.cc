// Whole runs and sweeps, against a simulated server on a clock of its own, so the times are exact.
#include <gmock/gmock.h>

#include <map>

#include "server/bench/driver.h"
#include "server/bench/sweep.h"
#include "server/bench/workload.h"

namespace sardine::bench {
namespace {

// It serves `slots` requests at a time. The first token takes 100 ms, and four more 25 ms each.
class SimulatedServer : public Target {
 public:
  explicit SimulatedServer(int slots) : free_at_(slots) {}

  std::string Model() const override { return ""; }
  std::string Encode(const Request& /*request*/) const override { return ""; }
  double Now() const override { return now_; }
  void Abandon() override { running_.clear(); }

  void Send(const Body& /*body*/, Outcome& outcome) override {
    double& slot = *std::ranges::min_element(free_at_);
    const double start = std::max(slot, now_);
    for (int i = 0; i < 5; ++i) outcome.arrivals.push_back(start + 0.1 + 0.025 * i);
    outcome.prompt_tokens = 8;
    outcome.cached_tokens = 2;
    slot = outcome.arrivals.back();
    running_.emplace(slot, &outcome);
  }

  int Wait(double until) override {
    const bool ends = !running_.empty() && running_.begin()->first <= until;
    now_ = std::max(now_, ends ? running_.begin()->first : until);
    if (ends) running_.extract(running_.begin()).mapped()->ended = now_;
    return ends ? 1 : 0;
  }

 private:
  double now_ = 1000;
  std::vector<double> free_at_;
  std::multimap<double, Outcome*> running_;
};

Run Simulate(int slots, int requests, const Schedule& schedule, bench::Run run = {},
             size_t give_up_at = SIZE_MAX) {
  SimulatedServer server(slots);
  const std::vector<Body> bodies(requests);
  const auto next = [&](std::span<const Outcome> sent) -> const Body& {
    return bodies[sent.size()];
  };
  Summarize(
      bodies,
      Drive(server, requests, next, schedule, [&](size_t ended) { return ended < give_up_at; }),
      run);
  return run;
}

TEST(Driving, AClosedLoopGivesTheKnownTimes) {
  const bench::Run run = Simulate(4, 20, {.clients = 4});
  EXPECT_EQ(run.completed, 20);
  EXPECT_NEAR(run.seconds, 1, 1e-9);
  EXPECT_NEAR(run.PerSecond(run.output_tokens), 100, 1e-6);
  EXPECT_EQ(run.CachedShare(), 0.25);
  EXPECT_EQ(run.itl.count, 80);
  for (const int percent : {0, 100}) {
    EXPECT_NEAR(run.ttft.percentiles[percent], 100, 1e-6);
    EXPECT_NEAR(run.tpot.percentiles[percent], 25, 1e-6);
    EXPECT_NEAR(run.itl.percentiles[percent], 25, 1e-6);
    EXPECT_NEAR(run.latency.percentiles[percent], 200, 1e-6);
  }
}

// Each request is planned 100 ms after the last, and takes 200, so the waits are 0, 100, 200...
TEST(Driving, AnOpenLoopCountsTheWaitWhetherTheServerOrTheHarnessHasTheQueue) {
  for (const int clients : {1, 100}) {
    const bench::Run run =
        Simulate(1, 5, {clients, {0, 0.1, 0.2, 0.3, 0.4}}, {.rate = 10, .limits = {.ttft = 350}});
    EXPECT_NEAR(run.ttft.mean, 300, 1e-6);
    EXPECT_NEAR(run.ttft.percentiles[100], 500, 1e-6);
    EXPECT_NEAR(run.send_lag.percentiles[100], clients == 1 ? 400 : 0, 1e-6);
    EXPECT_EQ(run.good, 3);
  }
}

TEST(Driving, AnInterruptedRunReportsWhatEnded) {
  const bench::Run run = Simulate(1, 20, {.clients = 1}, {}, /*give_up_at=*/3);
  EXPECT_EQ(run.completed, 3);
  EXPECT_EQ(run.output_tokens, 15);
  EXPECT_THAT(Caveats(run), testing::ElementsAre(testing::HasSubstr("17 unfinished")));
}

// Each client sends at 0, 200 and 400 ms.
TEST(Driving, ATimedLoopWaitsForWhatIsInFlightAndSendsNoMore) {
  const bench::Run run = Simulate(4, 1000, {.clients = 4, .seconds = 0.5});
  EXPECT_EQ(run.requests, 12);
  EXPECT_EQ(run.completed, 12);
  EXPECT_NEAR(run.seconds, 0.6, 1e-9);
  EXPECT_EQ(Simulate(4, 5, {.clients = 4, .seconds = 0.5}).requests, 5);
  EXPECT_THAT(Caveats(Simulate(1, 1000, {.clients = 2, .seconds = 60}, {}, /*give_up_at=*/3)),
              testing::ElementsAre(testing::ContainsRegex("with [12] unfinished")));
}

TEST(Goodput, ACheckNamesTheRunThatMisses) {
  std::vector<bench::Run> runs = {{.label = "a", .rate = 1, .requests = 20, .good = 19},
                                  {.label = "a", .rate = 2, .requests = 20, .good = 18}};
  EXPECT_TRUE(CheckLimits(runs, 0.9).ok());
  EXPECT_EQ(CheckLimits(runs, 0.95).message(),
            "a, 2/s: only 18 of 20 requests met the limits, and 95% must");
  runs[0].best = true;
  EXPECT_TRUE(CheckLimits(runs, 0.95).ok());
  EXPECT_FALSE(CheckLimits(runs, 1).ok());
  runs[1].label = "b";
  EXPECT_FALSE(CheckLimits(runs, 0.95).ok());
}

TEST(Goodput, AReplyWithNoTokenIsHeldToTheLimitOnTheFirst) {
  const std::vector<Outcome> outcomes = {{.ended = 0.1}, {.ended = 0.5}};
  bench::Run run = {.limits = {.ttft = 200}};
  Summarize(std::vector<Body>(2), outcomes, run);
  EXPECT_EQ(run.completed, 2);
  EXPECT_EQ(run.good, 1);
}

// As numpy.percentile gives them.
TEST(Distribution, InterpolatesBetweenRanks) {
  const Distribution distribution = Distribution::Of({40, 10, 20, 110});
  EXPECT_EQ(distribution.mean, 45);
  EXPECT_DOUBLE_EQ(distribution.percentiles[50], 30);
  EXPECT_DOUBLE_EQ(distribution.percentiles[90], 89);
  EXPECT_DOUBLE_EQ(distribution.percentiles[99], 107.9);
}

// With even arrivals, a queue forms at just above 5 requests a second for each slot.
std::pair<std::vector<bench::Run>, SweepStep> Sweep(int slots, double first_rate, double max_ttft) {
  std::vector<bench::Run> runs;
  SweepStep step = {.next_rate = first_rate};
  while (const std::optional<double> rate = step.next_rate) {
    Schedule schedule = {.clients = 1000};
    for (int i = 0; i < 400; ++i) schedule.arrivals.push_back(i / *rate);
    runs.push_back(Simulate(slots, 400, schedule, {.rate = rate, .limits = {.ttft = max_ttft}}));
    step = NextSweepStep(runs, 0.95);
  }
  return {runs, step};
}

TEST(Sweeping, FindsTheCapacityFromAboveAndFromBelow) {
  for (const double first_rate : {1.0, 14.0, 300.0}) {
    const auto [runs, step] = Sweep(3, first_rate, 101);
    const double best = runs.at(step.best.value_or(runs.size())).rate.value_or(0);
    EXPECT_GT(best, 15 / 1.05);
    EXPECT_LT(best, 15.01);
  }
}

TEST(Sweeping, EndsIfNoRateMeetsTheLimitsOrEveryRateDoes) {
  const SweepStep never = Sweep(3, 10, 99).second;
  EXPECT_FALSE(never.best);
  EXPECT_THAT(never.verdict, testing::HasSubstr("no rate meets"));
  EXPECT_THAT(Sweep(3, 10, 1e9).second.verdict, testing::HasSubstr("more --requests"));
}

TEST(SavedReport, ReadsBackAsItWasWritten) {
  std::vector<bench::Run> runs = Sweep(2, 7, 150).first;
  runs[0].label = "a \"b\"\n";
  runs[0].clients = 7;
  runs[0].inputs = 90;
  runs[0].errors["http_429"] = {2, "full"};
  const std::string text = ReportJson(runs);
  const std::vector<bench::Run> read = ParseReport(text, "r").value();
  EXPECT_EQ(ComparisonText(read), ComparisonText(runs));
  EXPECT_EQ(RunText(read[0]), RunText(runs[0]));
  EXPECT_EQ(read[0].label, runs[0].label);
  EXPECT_THAT(std::string(ParseReport(R"({"version": 2})", "r").status().message()),
              testing::HasSubstr("version 2"));
}

}  // namespace
}  // namespace sardine::bench
