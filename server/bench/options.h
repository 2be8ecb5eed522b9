// The command line of `sardine bench`, and what it comes to. See docs/bench.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/bench/report.h"
#include "server/bench/target.h"
#include "server/bench/workload.h"

namespace sardine::bench {

inline constexpr int32_t kMaxClients = 100'000;
inline constexpr double kDefaultGoodShare = 0.95;

struct BenchOptions {
  std::vector<std::string> sources;  // Servers and saved reports.
  std::vector<std::string> labels;

  std::string model;
  std::optional<std::string> api_key;
  std::optional<std::string> api;
  double timeout = 600;
  std::optional<std::string> tls_ca;
  std::optional<std::string> tls_client_cert;
  std::optional<std::string> tls_client_key;

  std::optional<std::string> file;
  std::optional<std::string> prompt_tokens;
  std::optional<std::string> output_tokens;
  std::optional<std::string> query_tokens;
  std::optional<int32_t> shared_prefix;
  bool words = false;
  int32_t vocab = 30'000;
  std::optional<int32_t> batch;
  double temperature = 0;
  std::optional<double> top_p;
  bool stop_at_eos = false;
  std::optional<std::string> extra;
  std::optional<int64_t> seed;

  std::vector<int32_t> clients;
  std::vector<double> rates;
  std::optional<double> burstiness;
  std::optional<int32_t> requests;
  std::optional<double> duration;
  int32_t warmup = 3;

  GoodputLimits limits;
  bool sweep = false;
  bool check = false;
  std::optional<double> good_share;

  std::optional<std::string> json;
  std::optional<std::string> html;
};

// The options, checked, with the file read.
struct Experiment {
  Workload workload;
  std::string description;  // Of the workload.
  TargetOptions target;
  std::vector<std::string> notices;
};

absl::StatusOr<Experiment> PrepareExperiment(const BenchOptions& options,
                                             const std::map<std::string, std::string>& environment);

}  // namespace sardine::bench
