#include "engine/model/generation_config.h"

#include <array>
#include <limits>

#include "base/status.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();

constexpr auto kOtherDecoding = std::to_array<UnsupportedSetting>({
    {"num_beams", "1"},
    {"penalty_alpha", "0"},
    {"dola_layers", ""},
    {"guidance_scale", "1"},
    {"typical_p", "1"},
    {"top_h", ""},
    {"epsilon_cutoff", "0"},
    {"eta_cutoff", "0"},
    {"no_repeat_ngram_size", "0"},
    // Without an encoder, these two act on the prompt.
    {"encoder_no_repeat_ngram_size", "0"},
    {"encoder_repetition_penalty", "1"},
    {"num_return_sequences", "1"},
    {"max_time", ""},
    {"is_assistant", "false"},
    {"constraints", ""},
    {"min_length", "0"},
    {"min_new_tokens", "0"},
    {"stop_strings", ""},
    {"bad_words_ids", ""},
    {"force_words_ids", ""},
    {"sequence_bias", ""},
    {"suppress_tokens", ""},
    {"begin_suppress_tokens", ""},
    {"forced_bos_token_id", ""},
    {"forced_eos_token_id", ""},
    {"exponential_decay_length_penalty", ""},
    {"token_healing", "false"},
    {"watermarking_config", ""},
});

// A key that the first object leaves unset is looked for in the second.
struct GenerationKeys {
  Json first;
  Json second;

  Json operator[](std::string_view key) const {
    return first[key].IsNull() ? second[key] : first[key];
  }
};

absl::Status ReadNumber(const Json& value, kernels::Bounds bounds, float& out) {
  if (value.IsNull()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const double number, value.Number());
  if (number < bounds.min || number > bounds.max) {
    return Invalid(value.Where(), " must be from ", bounds.min, " to ", bounds.max, ", not ",
                   number);
  }
  out = static_cast<float>(number);
  return absl::OkStatus();
}

}  // namespace

std::optional<int64_t> GenerationConfig::MaxTokensAfter(int64_t prompt_length) const {
  if (max_length && *max_length > prompt_length) return *max_length - prompt_length;
  return max_tokens;
}

absl::StatusOr<GenerationConfig> ReadGenerationConfig(const Json& generation, const Json& model) {
  // Older checkpoints keep these settings in config.json.
  const GenerationKeys in_model = {model, model["text_config"]};
  const GenerationKeys json = generation.IsNull() ? in_model : GenerationKeys{generation};
  RETURN_IF_ERROR(RefuseSettings(json.first, kOtherDecoding));
  RETURN_IF_ERROR(RefuseSettings(json.second, kOtherDecoding));
  if (const Json cache = json["cache_implementation"]; cache.String().value_or("") == "quantized") {
    return Unsupported(cache.Where(), " = ", cache.Brief(), " is not supported; see --kv-dtype");
  }

  GenerationConfig config;
  kernels::SamplingParams& sampling = config.sampling;
  RETURN_IF_ERROR(
      ReadNumber(json["temperature"], kernels::kTemperatureBounds, sampling.temperature));
  RETURN_IF_ERROR(ReadNumber(json["top_p"], kernels::kShareBounds, sampling.top_p));
  RETURN_IF_ERROR(ReadNumber(json["min_p"], kernels::kShareBounds, sampling.min_p));
  RETURN_IF_ERROR(ReadNumber(json["repetition_penalty"], kernels::kRepetitionBounds,
                             sampling.repetition_penalty));
  ASSIGN_OR_RETURN(sampling.top_k, json["top_k"].IntOr(0, -1, kMaxInt));
  ASSIGN_OR_RETURN(const bool samples, json["do_sample"].BoolOr(true));
  if (!samples) sampling.temperature = 0;
  if (!json["max_new_tokens"].IsNull()) {
    ASSIGN_OR_RETURN(config.max_tokens, json["max_new_tokens"].Int(1, kMaxInt));
  } else if (!json["max_length"].IsNull()) {
    // Older versions of transformers wrote out their own default, which nobody had asked for.
    constexpr int64_t kOldDefault = 20;
    ASSIGN_OR_RETURN(const int64_t length, json["max_length"].Int(1, INT64_MAX));
    if (length != kOldDefault) config.max_length = length;
  }

  const Json eos = json["eos_token_id"].IsNull() ? in_model["eos_token_id"] : json["eos_token_id"];
  const auto add_eos = [&](const Json& id) -> absl::Status {
    ASSIGN_OR_RETURN(config.eos_ids.emplace_back(), id.Int(0, kMaxInt));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(eos.IsNumber() ? add_eos(eos) : eos.ForEach(add_eos));
  return config;
}

absl::StatusOr<GenerationConfig> ReadGgufGeneration(const Json& metadata) {
  RETURN_IF_ERROR(RefuseSettings(metadata, {{{"general.sampling.sequence", ""},
                                             {"general.sampling.xtc_probability", "0"},
                                             {"general.sampling.mirostat", "0"}}}));
  const auto key = [&](std::string_view name) { return metadata[Cat("general.sampling.", name)]; };
  GenerationConfig config;
  kernels::SamplingParams& sampling = config.sampling;
  RETURN_IF_ERROR(ReadNumber(key("temp"), kernels::kTemperatureBounds, sampling.temperature));
  RETURN_IF_ERROR(ReadNumber(key("top_p"), kernels::kShareBounds, sampling.top_p));
  RETURN_IF_ERROR(ReadNumber(key("min_p"), kernels::kShareBounds, sampling.min_p));
  RETURN_IF_ERROR(
      ReadNumber(key("penalty_repeat"), kernels::kRepetitionBounds, sampling.repetition_penalty));
  ASSIGN_OR_RETURN(sampling.top_k, key("top_k").IntOr(0, -1, kMaxInt));
  if (sampling.repetition_penalty == 1) return config;
  // Our penalty looks at the whole sequence.
  RETURN_IF_ERROR(RefuseSettings(metadata, {{{"general.sampling.penalty_last_n", "-1"}}}));
  return config;
}

}  // namespace sardine::model
