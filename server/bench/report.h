// The figures of a run, and the forms in which they are shown and stored. docs/bench.md defines
// them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/bench/request.h"

namespace sardine::bench {

inline constexpr int32_t kMaxRequests = 1'000'000;  // In a run.

// Of some times in milliseconds.
struct Distribution {
  static Distribution Of(std::vector<double> values);

  int64_t count = 0;
  double mean = 0;
  std::array<double, 101> percentiles = {};  // Interpolated linearly between ranks.
};

// What a good request stays within, in milliseconds.
struct GoodputLimits {
  std::optional<double> ttft;
  std::optional<double> tpot;
  std::optional<double> latency;

  bool any() const { return ttft || tpot || latency; }
  bool operator==(const GoodputLimits&) const = default;
};

struct Errors {
  int64_t count = 0;
  std::string first_message;
};

struct Run {
  // What was asked for.
  std::string label;
  std::string server;
  std::string model;
  std::string workload;
  uint32_t seed = 0;
  std::optional<int64_t> clients;  // An open loop need have no limit.
  std::optional<double> rate;      // Set for an open loop.
  std::optional<double> duration;  // Seconds of sending.
  GoodputLimits limits;
  int64_t requests = 0;

  // What came of it. Tokens and times are those of completed requests.
  double seconds = 0;
  int64_t completed = 0;
  int64_t good = 0;
  int64_t uncounted = 0;    // Completed without the server's count of tokens.
  int64_t ended_early = 0;  // Completed with fewer tokens than they asked for.
  std::map<std::string, Errors> errors;
  int64_t inputs = 0;  // Texts that were embedded or ranked.
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  std::optional<int64_t> cached_tokens;  // Unset if the server never said.
  Distribution ttft;
  Distribution tpot;
  Distribution itl;
  Distribution latency;
  Distribution send_lag;
  std::vector<double> timeline;  // Output tokens a second, in equal parts of the run.
  double harness_cpu_seconds = 0;
  bool best = false;  // The highest rate of a sweep that met the limits.

  int64_t failed() const;
  int64_t abandoned() const { return requests - completed - failed(); }
  double PerSecond(int64_t count) const { return seconds > 0 ? count / seconds : 0; }
  // A request that failed or never ended is not good.
  bool Passes(double good_share) const {
    return requests > 0 && 1.0 * good / requests >= good_share;
  }
  std::optional<double> CachedShare() const;
};

struct Metric {
  const char* name;
  const char* key;
  const char* title;
  Distribution Run::* distribution;
  std::optional<double> GoodputLimits::* limit;  // Null if it can have none.
};

inline constexpr std::array<Metric, 4> kMetrics = {{
    {"TTFT", "ttft_ms", "Time to first token", &Run::ttft, &GoodputLimits::ttft},
    {"TPOT", "tpot_ms", "Time per output token", &Run::tpot, &GoodputLimits::tpot},
    {"ITL", "itl_ms", "Gap between tokens", &Run::itl, nullptr},
    {"Latency", "latency_ms", "Latency of a whole request", &Run::latency, &GoodputLimits::latency},
}};

// Fills in what came of `run`, which has its limits. There is an outcome for each body.
void Summarize(std::span<const Body> bodies, std::span<const Outcome> outcomes, Run& run);

std::string ReportJson(std::span<const Run> runs);
// `name` is for errors.
absl::StatusOr<std::vector<Run>> ParseReport(std::string_view text, const std::string& name);

// Needs nothing outside itself, and has no script. Runs with the same label are one series.
std::string ReportPage(std::span<const Run> runs);

// For a terminal: one run in full, and several with a line each.
std::string RunText(const Run& run);
std::string ComparisonText(std::span<const Run> runs);

// The parts that the text and the page share.

// A heading, and then a row for each run. Columns with nothing to say are left out.
std::vector<std::vector<std::string>> ComparisonCells(std::span<const Run> runs);
// Its errors, and whatever else its figures should not be read without.
std::vector<std::string> Caveats(const Run& run);
// "16 clients" or "2.5/s".
std::string LoadName(const Run& run);
// Three significant digits, or all before the point.
std::string Figure(double value);
// Text from a server or a file, bounded in length and with no control characters.
std::string OneLine(std::string_view text);

}  // namespace sardine::bench
