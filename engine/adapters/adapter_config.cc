#include "engine/adapters/adapter_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/status.h"
#include "engine/model/unsupported_settings.h"
#include "kernels/adapter.h"

namespace sardine::adapters {
namespace {

constexpr int kPeftDefault = 8;  // Of the rank and of alpha.
constexpr size_t kMaxPatterns = 2048;

absl::StatusOr<double> ReadRank(const Json& json) {
  ASSIGN_OR_RETURN(const int64_t rank, json.IntOr(kPeftDefault, 1, kernels::kMaxRank));
  return static_cast<double>(rank);
}

absl::StatusOr<double> ReadAlpha(const Json& json) { return json.NumberOr(kPeftDefault); }

// The others take something out of the base's weights when peft loads the adapter, or add a step.
absl::Status CheckInitialization(const Json& json) {
  const std::string name = json.String().value_or("");
  if (json.IsNull() || json.IsBool() || name == "gaussian" || name == "eva" ||
      name == "orthogonal") {
    return absl::OkStatus();
  }
  return Unsupported(json.Where(), " = ", json.Brief(),
                     " is not supported; save the adapter as a plain LoRA of the original weights");
}

// peft turns each of its variants on with a key of one of two forms, so later ones are caught too.
absl::Status RefuseVariants(const Json& json) {
  static constexpr auto kOnlyForTraining =
      std::to_array<std::string_view>({"astra_config", "corda_config", "eva_config", "loftq_config",
                                       "lora_ga_config", "megatron_config", "runtime_config"});
  return json.ForEachMember([&](const std::string& key, const Json& /*value*/) {
    const bool turns_on =
        (key.starts_with("use_") && key != "use_rslora") ||
        (key.ends_with("_config") && std::ranges::count(kOnlyForTraining, key) == 0);
    return turns_on ? model::RefuseSettings(json, {{{key, "false"}}}) : absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<AdapterConfig> AdapterConfig::Read(const Json& json) {
  static constexpr auto kRefused = std::to_array<model::UnsupportedSetting>({
      {"peft_type", R"("LORA")"},
      {"bias", R"("none")"},
      {"lora_bias", "false"},
      {"modules_to_save", ""},
      {"target_parameters", ""},
      {"trainable_token_indices", ""},
      {"layer_replication", ""},
      {"alora_invocation_tokens", ""},
  });
  RETURN_IF_ERROR(model::RefuseSettings(json, kRefused));
  RETURN_IF_ERROR(RefuseVariants(json));
  RETURN_IF_ERROR(CheckInitialization(json["init_lora_weights"]));
  AdapterConfig config;
  ASSIGN_OR_RETURN(config.rank_, ReadRank(json["r"]));
  ASSIGN_OR_RETURN(config.alpha_, ReadAlpha(json["lora_alpha"]));
  ASSIGN_OR_RETURN(config.rank_stabilized_, json["use_rslora"].BoolOr(false));
  ASSIGN_OR_RETURN(config.ranks_, ReadExceptions(json["rank_pattern"], ReadRank));
  ASSIGN_OR_RETURN(config.alphas_, ReadExceptions(json["alpha_pattern"], ReadAlpha));
  return config;
}

absl::StatusOr<std::vector<AdapterConfig::Exception>> AdapterConfig::ReadExceptions(
    const Json& json, absl::StatusOr<double> (*read)(const Json&)) {
  if (json.size() > kMaxPatterns) {
    return Exhausted(json.Where(), " has more than ", kMaxPatterns, " entries");
  }
  std::vector<Exception> exceptions;
  RETURN_IF_ERROR(json.ForEachMember([&](const std::string& key, const Json& value) {
    absl::StatusOr<text::Pattern> pattern = text::Pattern::Regex(Cat(R"((?:^|\.)(?:)", key, ")$"));
    if (!pattern.ok()) return Annotate(pattern.status(), value.Where());
    const absl::StatusOr<double> number = read(value);
    if (number.ok()) exceptions.push_back({*std::move(pattern), *number});
    return number.status();
  }));
  return exceptions;
}

absl::StatusOr<double> AdapterConfig::ValueFor(std::string_view name,
                                               const std::vector<Exception>& exceptions,
                                               double usual) {
  for (const auto& [pattern, value] : exceptions) {
    bool found = false;
    RETURN_IF_ERROR(pattern.Partition(name, [&](std::string_view /*part*/, bool is_match) {
      found |= is_match;
      return absl::OkStatus();
    }));
    if (found) return value;
  }
  return usual;
}

absl::StatusOr<AdapterConfig::Module> AdapterConfig::Of(std::string_view name) const {
  ASSIGN_OR_RETURN(const double rank, ValueFor(name, ranks_, rank_));
  ASSIGN_OR_RETURN(const double alpha, ValueFor(name, alphas_, alpha_));
  return Module{static_cast<int>(rank), alpha / (rank_stabilized_ ? std::sqrt(rank) : rank)};
}

}  // namespace sardine::adapters
