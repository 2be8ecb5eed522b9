// The stored form of a report. A new key keeps the version; any other change needs a new one.
#include <algorithm>
#include <cmath>

#include "base/json_writer.h"
#include "base/status.h"
#include "server/bench/report.h"

namespace sardine::bench {
namespace {

constexpr int64_t kReportVersion = 1;
constexpr int64_t kMaxCount = int64_t{1} << 53;

template <typename T>
struct Field {
  const char* key;
  T Run::* member;
};

constexpr std::array<Field<std::string>, 4> kTextFields = {{
    {"label", &Run::label},
    {"server", &Run::server},
    {"model", &Run::model},
    {"workload", &Run::workload},
}};

constexpr std::array<Field<int64_t>, 7> kCountFields = {{
    {"requests", &Run::requests},
    {"completed", &Run::completed},
    {"good", &Run::good},
    {"uncounted", &Run::uncounted},
    {"ended_early", &Run::ended_early},
    {"prompt_tokens", &Run::prompt_tokens},
    {"output_tokens", &Run::output_tokens},
}};

void WriteRounded(std::optional<double> value, JsonWriter& json) {
  json.Number(value ? std::round(*value * 1e6) / 1e6 : NAN);
}

void WriteList(std::span<const double> values, JsonWriter& json) {
  json.BeginArray();
  for (const double value : values) WriteRounded(value, json);
  json.EndArray();
}

void WriteDistribution(const Distribution& distribution, JsonWriter& json) {
  const auto write = [&](const char* key, double value) {
    WriteRounded(distribution.count > 0 ? value : NAN, json.Key(key));
  };
  json.BeginObject().Key("count").Int(distribution.count);
  write("mean", distribution.mean);
  write("p50", distribution.percentiles[50]);
  write("p90", distribution.percentiles[90]);
  write("p99", distribution.percentiles[99]);
  write("max", distribution.percentiles[100]);
  WriteList({distribution.percentiles.data(),
             distribution.count > 0 ? distribution.percentiles.size() : 0},
            json.Key("percentiles"));
  json.EndObject();
}

std::string RunJson(const Run& run) {
  JsonWriter json;
  json.BeginObject();
  for (const auto& [key, member] : kTextFields) json.Key(key).String(run.*member);
  json.Key("seed").Int(run.seed).Key("clients").Raw(run.clients ? Cat(*run.clients) : "null");
  WriteRounded(run.rate, json.Key("rate"));
  WriteRounded(run.duration, json.Key("duration"));
  json.Key("limits").BeginObject();
  for (const Metric& metric : kMetrics) {
    if (metric.limit != nullptr) WriteRounded(run.limits.*metric.limit, json.Key(metric.key));
  }
  json.EndObject().Key("best").Raw(run.best ? "true" : "false");
  WriteRounded(run.seconds, json.Key("seconds"));
  for (const auto& [key, member] : kCountFields) json.Key(key).Int(run.*member);
  json.Key("inputs").Int(run.inputs);
  json.Key("cached_tokens").Int(run.cached_tokens.value_or(0));
  WriteRounded(run.CachedShare(), json.Key("cached_share"));
  WriteRounded(run.PerSecond(run.completed), json.Key("requests_per_second"));
  WriteRounded(run.PerSecond(run.good), json.Key("goodput"));
  WriteRounded(run.PerSecond(run.inputs), json.Key("inputs_per_second"));
  WriteRounded(run.PerSecond(run.prompt_tokens), json.Key("prompt_tokens_per_second"));
  WriteRounded(run.PerSecond(run.output_tokens), json.Key("output_tokens_per_second"));
  json.Key("errors").BeginObject();
  for (const auto& [kind, errors] : run.errors) json.Key(kind).Int(errors.count);
  json.EndObject().Key("error_messages").BeginObject();
  for (const auto& [kind, errors] : run.errors) json.Key(kind).String(errors.first_message);
  json.EndObject();
  WriteRounded(run.harness_cpu_seconds, json.Key("harness_cpu_seconds"));
  for (const Metric& metric : kMetrics)
    WriteDistribution(run.*metric.distribution, json.Key(metric.key));
  WriteDistribution(run.send_lag, json.Key("send_lag_ms"));
  WriteList(run.timeline, json.Key("timeline"));
  return json.EndObject().Take();
}

// Within a range that leaves every sum and chart of them finite.
absl::StatusOr<double> ReadAmount(const Json& json) {
  ASSIGN_OR_RETURN(const double value, json.Number());
  if (value < 0 || value > 1e15) return Invalid(json.Where(), " must be from 0 to 1e15");
  return std::round(value * 1e6) / 1e6;
}

absl::Status ReadOptionalAmount(const Json& json, std::optional<double>& value) {
  if (json.IsNull()) return absl::OkStatus();
  ASSIGN_OR_RETURN(value, ReadAmount(json));
  return absl::OkStatus();
}

absl::Status ReadList(const Json& json, std::vector<double>& values) {
  return json.ForEach([&](const Json& element) -> absl::Status {
    ASSIGN_OR_RETURN(values.emplace_back(), ReadAmount(element));
    return absl::OkStatus();
  });
}

absl::StatusOr<Distribution> ReadDistribution(const Json& json) {
  Distribution distribution;
  ASSIGN_OR_RETURN(distribution.count, json["count"].Int(0, kMaxCount));
  if (distribution.count == 0) return distribution;
  ASSIGN_OR_RETURN(distribution.mean, ReadAmount(json["mean"]));
  std::vector<double> values;
  RETURN_IF_ERROR(ReadList(json["percentiles"], values));
  if (values.size() != distribution.percentiles.size()) {
    return Invalid(json["percentiles"].Where(), " must have 101 numbers");
  }
  std::copy(values.begin(), values.end(), distribution.percentiles.begin());
  return distribution;
}

absl::Status ReadRun(const Json& json, Run& run) {
  for (const auto& [key, member] : kTextFields) {
    ASSIGN_OR_RETURN(run.*member, json[key].String());
  }
  for (const auto& [key, member] : kCountFields) {
    ASSIGN_OR_RETURN(run.*member, json[key].Int(0, kMaxCount));
  }
  ASSIGN_OR_RETURN(run.seed, json["seed"].Int(0, UINT32_MAX));
  if (!json["clients"].IsNull()) {
    ASSIGN_OR_RETURN(run.clients, json["clients"].Int(1, kMaxCount));
  }
  if (!json["cached_share"].IsNull()) {
    ASSIGN_OR_RETURN(run.cached_tokens, json["cached_tokens"].Int(0, kMaxCount));
  }
  RETURN_IF_ERROR(ReadOptionalAmount(json["rate"], run.rate));
  // The first release wrote neither of these.
  RETURN_IF_ERROR(ReadOptionalAmount(json["duration"], run.duration));
  ASSIGN_OR_RETURN(run.inputs, json["inputs"].IntOr(0, 0, kMaxCount));
  ASSIGN_OR_RETURN(run.best, json["best"].Bool());
  ASSIGN_OR_RETURN(run.seconds, ReadAmount(json["seconds"]));
  ASSIGN_OR_RETURN(run.harness_cpu_seconds, ReadAmount(json["harness_cpu_seconds"]));
  for (const Metric& metric : kMetrics) {
    ASSIGN_OR_RETURN(run.*metric.distribution, ReadDistribution(json[metric.key]));
    if (metric.limit == nullptr) continue;
    RETURN_IF_ERROR(ReadOptionalAmount(json["limits"][metric.key], run.limits.*metric.limit));
  }
  ASSIGN_OR_RETURN(run.send_lag, ReadDistribution(json["send_lag_ms"]));
  RETURN_IF_ERROR(ReadList(json["timeline"], run.timeline));
  return json["errors"].ForEachMember(
      [&](const std::string& kind, const Json& count) -> absl::Status {
        Errors& errors = run.errors[kind];
        ASSIGN_OR_RETURN(errors.count, count.Int(0, INT32_MAX));
        ASSIGN_OR_RETURN(errors.first_message, json["error_messages"][kind].StringOr(""));
        return absl::OkStatus();
      });
}

}  // namespace

std::string ReportJson(std::span<const Run> runs) {
  std::string text = Cat(R"({"version":)", kReportVersion, R"(,"runs":[)");
  for (const Run& run : runs) text += Cat(&run == runs.data() ? "\n" : ",\n", RunJson(run));
  return text + "\n]}\n";
}

absl::StatusOr<std::vector<Run>> ParseReport(std::string_view text, const std::string& name) {
  ASSIGN_OR_RETURN(const Json json, Json::Parse(text, name));
  if (!json.Has("version")) return Invalid(name, ": not a report of sardine bench --json");
  if (!json["version"].Int(kReportVersion, kReportVersion).ok()) {
    return Unsupported(name, ": a report of version ", json["version"].Brief(),
                       "; this sardine reads version ", kReportVersion);
  }
  std::vector<Run> runs;
  RETURN_IF_ERROR(
      json["runs"].ForEach([&](const Json& run) { return ReadRun(run, runs.emplace_back()); }));
  if (runs.empty()) return Invalid(name, ": holds no run");
  return runs;
}

}  // namespace sardine::bench
