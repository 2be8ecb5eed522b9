#include "engine/path_trial.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "base/child_process.h"
#include "base/json.h"
#include "base/status.h"
#include "engine/path_cases.h"

namespace sardine::engine {
namespace {

using kernels::gpu::FastPaths;
using kernels::gpu::kPathNames;

// The socket holds this much, so the child never waits for it to be read.
constexpr size_t kLongestVerdict = 1000;

struct AttentionField {
  const char* name;
  int TrialAttention::* value;
  int least;
  int most;
};

constexpr std::array<AttentionField, 6> kAttentionFields = {{
    {"group", &TrialAttention::group, 1, 4096},
    {"head_dim", &TrialAttention::head_dim, 2, 4096},
    {"latent", &TrialAttention::latent, 0, 4096},
    {"window", &TrialAttention::window, 0, 1},
    {"softcap", &TrialAttention::softcap, 0, 1},
    {"sinks", &TrialAttention::sinks, 0, 1},
}};

PathTrial TrialFor(const kernels::gpu::CudaOptions& gpu, DType kv_dtype,
                   const model::ModelConfig& config, const std::vector<kernels::Coding>& codings) {
  PathTrial trial = {gpu, kv_dtype};
  for (const model::LayerConfig& layer : config.layers) {
    if (!layer.attends()) continue;
    const model::AttentionConfig& own = layer.attention();
    const TrialAttention shape = {
        own.heads / own.kv_heads, own.head_dim,
        own.latent.rank,          own.mask.left != kernels::Band::kUnbounded ? 1 : 0,
        own.softcap != 0 ? 1 : 0, own.sinks ? 1 : 0};
    if (std::ranges::count(trial.attentions, shape) == 0) trial.attentions.push_back(shape);
  }
  std::ranges::copy_if(codings, std::back_inserter(trial.fp8_codings),
                       &kernels::Coding::takes_fp8_products);
  return trial;
}

// As JSON. None of its strings needs an escape.
std::string RequestOf(const PathTrial& trial) {
  const auto type = [](DType dtype) { return Cat("\"", kernels::NameOf(dtype), "\""); };
  std::string request = Cat(R"({"gpu":)", trial.gpu.device, R"(,"operands":)",
                            type(trial.gpu.operands), R"(,"kv":)", type(trial.kv_dtype));
  for (const auto& [name, flag] : kPathNames) {
    if (trial.gpu.paths.*flag) request += Cat(",\"", name, "\":true");
  }
  const auto attention = [](std::string* out, const TrialAttention& shape) {
    const auto member = [&](std::string* to, const AttentionField& field) {
      *to += Cat("\"", field.name, "\":", shape.*field.value);
    };
    *out += Cat("{", absl::StrJoin(kAttentionFields, ",", member), "}");
  };
  const auto fp8 = [&](std::string* out, const kernels::Coding& coding) {
    *out += Cat(R"({"block":)", coding.block, R"(,"scales":)", type(coding.scale_type), "}");
  };
  return Cat(request, R"(,"attentions":[)", absl::StrJoin(trial.attentions, ",", attention),
             R"(],"fp8":[)", absl::StrJoin(trial.fp8_codings, ",", fp8), "]}");
}

absl::StatusOr<DType> TypeAmong(const Json& json, std::initializer_list<DType> types) {
  ASSIGN_OR_RETURN(const std::string name, json.String());
  for (const DType dtype : types) {
    if (kernels::NameOf(dtype) == name) return dtype;
  }
  return Invalid(json.Where(), " cannot be ", Quote(name));
}

absl::StatusOr<PathTrial> ReadTrial(std::string_view request) {
  using enum DType;
  ASSIGN_OR_RETURN(const Json json, Json::Parse(request, "the trial"));
  PathTrial trial;
  ASSIGN_OR_RETURN(trial.gpu.device, json["gpu"].Int(0, INT32_MAX));
  ASSIGN_OR_RETURN(trial.gpu.operands, TypeAmong(json["operands"], {kF16, kBf16}));
  ASSIGN_OR_RETURN(trial.kv_dtype, TypeAmong(json["kv"], {kScaled16, kF16, kBf16, kInt8}));
  for (const auto& [name, flag] : kPathNames) {
    ASSIGN_OR_RETURN(trial.gpu.paths.*flag, json[name].BoolOr(false));
  }
  RETURN_IF_ERROR(json["attentions"].ForEach([&](const Json& one) -> absl::Status {
    TrialAttention& shape = trial.attentions.emplace_back();
    for (const auto& [name, value, least, most] : kAttentionFields) {
      ASSIGN_OR_RETURN(shape.*value, one[name].Int(least, most));
    }
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(json["fp8"].ForEach([&](const Json& one) -> absl::Status {
    kernels::Coding coding = {.levels = kernels::Levels::kE4M3, .fp8_inputs = true};
    ASSIGN_OR_RETURN(coding.block, one["block"].Int(kernels::kFp8Group, kernels::kWholeRow));
    ASSIGN_OR_RETURN(coding.scale_type, TypeAmong(one["scales"], {kF32, kF16, kBf16}));
    if (!coding.takes_fp8_products()) return Invalid(one.Where(), " has no FP8 arithmetic");
    trial.fp8_codings.push_back(coding);
    return absl::OkStatus();
  }));
  return trial;
}

}  // namespace

FastPaths ProvenPaths(const ComputeOptions& options, const kernels::gpu::CudaOptions& gpu,
                      const model::ModelConfig& config,
                      const std::vector<kernels::Coding>& codings) {
  PathTrial trial = TrialFor(gpu, options.kv_dtype, config, codings);
  FastPaths offered = gpu.paths;
  if (trial.fp8_codings.empty()) offered.fp8_products = false;
  if (!options.start_trial || offered == FastPaths()) return {};
  const auto attempt = [&](const FastPaths& paths) {
    trial.gpu.paths = paths;
    return options.start_trial(RequestOf(trial), std::chrono::seconds(options.gpu_trial_timeout));
  };
  const absl::Status together = attempt(offered);
  if (together.ok()) return offered;
  // One path may change another's kernels, so each is tried with those that have passed.
  FastPaths proven;
  for (const auto& [name, flag] : kPathNames) {
    if (!(offered.*flag)) continue;
    proven.*flag = true;
    const absl::Status status = proven == offered ? together : attempt(proven);
    if (status.ok()) continue;
    proven.*flag = false;
    options.on_path_refused(Annotate(
        status, Cat("GPU ", gpu.device, " does without ", name, ", which has failed its trial")));
  }
  return proven;
}

absl::Status TrialInChild(const std::string& request, std::chrono::seconds patience) {
  ASSIGN_OR_RETURN(const auto child, ChildProcess::Start({std::string(kTrialCommand), request}));
  absl::Status ended = child->Wait(patience);
  if (ended.ok()) return ended;
  std::string verdict(kLongestVerdict, '\0');
  const ssize_t size = recv(child->socket().get(), verdict.data(), verdict.size(), MSG_DONTWAIT);
  if (size > 0) return absl::InternalError(verdict.substr(0, size));
  if (absl::IsDeadlineExceeded(ended)) {
    return absl::DeadlineExceededError(
        Cat("it did not end within ", patience.count(), " s (gpu-trial-timeout)"));
  }
  return absl::InternalError(Cat("its process ", ended.message()));
}

absl::Status AnswerPathTrial(std::string_view request, const GpuOpener& open_gpu) {
  ASSIGN_OR_RETURN(const PathTrial trial, ReadTrial(request));
  absl::Status status = RunCases(trial, open_gpu);
  if (status.ok()) return status;
  const std::string verdict = std::string(status.message()).substr(0, kLongestVerdict);
  const bool told = send(ChildProcess::kSocket, verdict.data(), verdict.size(), MSG_NOSIGNAL) > 0;
  return told ? absl::InternalError("") : status;
}

}  // namespace sardine::engine
