#include "server/bench/options.h"

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/status.h"
#include "server/bench/request_file.h"

namespace sardine::bench {
namespace {

constexpr int64_t kMaxRequestFileBytes = int64_t{1} << 30;
constexpr int32_t kDefaultDocuments = 16;

absl::Status CheckRanges(const BenchOptions& options) {
  absl::Status status;
  const auto check = [&](const char* flag, std::optional<double> value, auto min, auto max) {
    if (value && !(*value >= min && *value <= max)) {
      status.Update(Invalid(flag, " must be from ", min, " to ", max));
    }
  };
  for (const int32_t clients : options.clients) check("--clients", clients, 1, kMaxClients);
  for (const double rate : options.rates) check("--rate", rate, 0.001, 1'000'000);
  check("--burstiness", options.burstiness, 0.01, 1000);
  check("--requests", options.requests, 1, kMaxRequests);
  check("--duration", options.duration, 0.001, 86'400);
  check("--warmup", options.warmup, 0, kMaxRequests);
  check("--timeout", options.timeout, 0.001, 86'400);
  check("--shared-prefix", options.shared_prefix, 0, kMaxTokens);
  check("--vocab", options.vocab, 2, 1 << 30);
  check("--batch", options.batch, 1, 65'536);
  check("--temperature", options.temperature, 0, 100);
  check("--top-p", options.top_p, 0, 1);
  check("--seed", options.seed, 0, UINT32_MAX);
  check("--max-ttft", options.limits.ttft, 0.001, 86'400'000);
  check("--max-tpot", options.limits.tpot, 0.001, 86'400'000);
  check("--max-latency", options.limits.latency, 0.001, 86'400'000);
  check("--good-share", options.good_share, 0.01, 1);
  return status;
}

// A flag that would have no effect is refused.
absl::Status CheckCombination(const BenchOptions& options) {
  const bool open = options.sweep || !options.rates.empty();
  const bool ranks = options.api == "rerank";
  const bool batches = ranks || options.api == "embeddings";
  if (open && options.clients.size() > 1)
    return Invalid("with --rate or --sweep, --clients is one number");
  if (options.sweep && options.rates.size() > 1) return Invalid("--sweep starts from one --rate");
  if (options.sweep && !options.limits.any()) {
    return Invalid("--sweep needs a limit: --max-ttft, --max-tpot or --max-latency");
  }
  if (options.good_share && !options.sweep && !options.check)
    return Invalid("--good-share needs --sweep or --check");
  if (options.burstiness && !open) return Invalid("--burstiness needs --rate or --sweep");
  if (options.batch && !batches) return Invalid("--batch needs --api embeddings or rerank");
  if (options.query_tokens && !ranks) return Invalid("--query-tokens needs --api rerank");
  if (ranks && options.file && (options.batch || options.query_tokens)) {
    return Invalid(
        "--file has its own queries and documents, so it takes no --batch or --query-tokens");
  }
  if (options.tls_client_cert.has_value() != options.tls_client_key.has_value()) {
    return Invalid("--tls-client-cert and --tls-client-key go together");
  }
  if (batches && (options.output_tokens || options.limits.ttft || options.limits.tpot ||
                  options.temperature != 0 || options.top_p || options.stop_at_eos)) {
    return Invalid("--api ", *options.api, " has no output tokens to count, time or sample");
  }
  if (options.file && (options.prompt_tokens || options.shared_prefix || options.words)) {
    return Invalid(
        "--file has its own prompts, so it takes no --prompt-tokens, --shared-prefix or --words");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Api>> ReadApi(const std::optional<std::string>& name) {
  if (!name) return std::optional<Api>();
  if (*name == "completions") return std::optional(Api::kCompletions);
  if (*name == "chat") return std::optional(Api::kChat);
  if (*name == "embeddings") return std::optional(Api::kEmbeddings);
  if (*name == "rerank") return std::optional(Api::kRerank);
  return Invalid("--api must be completions, chat, embeddings or rerank, not ", Quote(*name));
}

absl::StatusOr<Lengths> ReadLengths(const char* flag, const std::string& text) {
  absl::StatusOr<Lengths> lengths = Lengths::Parse(text);
  if (!lengths.ok()) return Invalid(flag, " ", lengths.status().message());
  return lengths;
}

absl::Status PrepareWorkload(const BenchOptions& options, Experiment& experiment) {
  const std::string prompt_tokens = options.prompt_tokens.value_or("128");
  const std::string output_tokens = options.output_tokens.value_or("64");
  const std::string query_tokens = options.query_tokens.value_or("16");
  ASSIGN_OR_RETURN(const std::optional<Api> api, ReadApi(options.api));
  const bool ranks_words = api == Api::kRerank && !options.file;
  Workload& workload = experiment.workload;
  workload.seed = options.seed ? *options.seed : std::random_device()();
  workload.api = api.value_or(Api::kCompletions);
  workload.batch = options.batch.value_or(ranks_words ? kDefaultDocuments : 1);
  workload.shared_prefix = options.shared_prefix.value_or(0);
  workload.words = options.words || api == Api::kChat || ranks_words;
  workload.vocab = options.vocab;
  ASSIGN_OR_RETURN(workload.prompt_tokens, ReadLengths("--prompt-tokens", prompt_tokens));
  ASSIGN_OR_RETURN(workload.output_tokens, ReadLengths("--output-tokens", output_tokens));
  ASSIGN_OR_RETURN(workload.query_tokens, ReadLengths("--query-tokens", query_tokens));

  std::string& text = experiment.description;
  if (options.api) text = Cat(*options.api, ", ");
  if (options.file) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(*options.file, kMaxRequestFileBytes));
    ASSIGN_OR_RETURN(RequestFile file,
                     ParseRequestFile(bytes, *options.file, {api, !options.output_tokens}));
    workload.file = std::move(file.requests);
    experiment.notices = std::move(file.notices);
    text += std::filesystem::path(*options.file).filename().string();
  } else {
    text += Cat(ranks_words ? "documents of " : "prompts of ", prompt_tokens,
                workload.words ? " words" : " ids");
    if (workload.shared_prefix > 0) text += Cat(" after ", workload.shared_prefix, " shared");
  }
  if (api == Api::kEmbeddings || ranks_words) {
    text += Cat(", ", workload.batch, " a request");
    if (ranks_words) text += Cat(", queries of ", query_tokens);
  } else if (Generates(workload.api) &&
             (!options.file ||
              std::ranges::count(workload.file, 0, &FileRequest::max_tokens) > 0)) {
    text += Cat(", outputs of ", output_tokens, options.file ? " where a line has none" : "");
  }
  if (options.temperature != 0) text += Cat(", temperature ", options.temperature);
  if (options.top_p) text += Cat(", top-p ", *options.top_p);
  if (options.burstiness) text += Cat(", burstiness ", *options.burstiness);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Experiment> PrepareExperiment(
    const BenchOptions& options, const std::map<std::string, std::string>& environment) {
  RETURN_IF_ERROR(CheckRanges(options));
  RETURN_IF_ERROR(CheckCombination(options));
  const auto variable = [&](const char* name) {
    const auto found = environment.find(name);
    return found == environment.end() ? "" : found->second;
  };
  Experiment experiment;
  TargetOptions& target = experiment.target;
  target.settings = {options.model, options.temperature, options.top_p, options.stop_at_eos};
  target.timeout = options.timeout;
  target.api_key = options.api_key.value_or(variable("OPENAI_API_KEY"));
  absl::StripAsciiWhitespace(&target.api_key);
  target.ca_file = options.tls_ca.value_or(variable("SSL_CERT_FILE"));
  target.client_certificate = options.tls_client_cert.value_or("");
  target.client_key = options.tls_client_key.value_or("");
  if (!std::ranges::all_of(target.api_key, absl::ascii_isgraph)) {
    return Invalid("the key (--api-key, or OPENAI_API_KEY) has characters that no key has");
  }
  if (options.extra) {
    ASSIGN_OR_RETURN(target.settings.extra, Json::Parse(*options.extra, "--extra"));
    if (!target.settings.extra.IsObject()) return Invalid("--extra must be a JSON object");
    // It is the one that answers, so the report must name it.
    target.settings.model = target.settings.extra["model"].String().value_or(options.model);
  }
  RETURN_IF_ERROR(PrepareWorkload(options, experiment));
  target.api = experiment.workload.api;
  return experiment;
}

}  // namespace sardine::bench
