#include "engine/model/generation_config.h"

#include <array>
#include <limits>

#include "engine/model/unsupported_settings.h"
#include "kernels/base/status.h"

namespace sardine {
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

absl::Status ReadNumber(const Json& value, Bounds bounds, float& out) {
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

absl::StatusOr<GenerationConfig> ReadGenerationConfig(const Json& generation, const Json& model) {
  // Older checkpoints keep these settings in config.json.
  const Json& json = generation.IsNull() ? model : generation;
  RETURN_IF_ERROR(RefuseSettings(json, kOtherDecoding));

  GenerationConfig config;
  SamplingParams& sampling = config.sampling;
  RETURN_IF_ERROR(ReadNumber(json["temperature"], kTemperatureBounds, sampling.temperature));
  RETURN_IF_ERROR(ReadNumber(json["top_p"], kShareBounds, sampling.top_p));
  RETURN_IF_ERROR(ReadNumber(json["min_p"], kShareBounds, sampling.min_p));
  RETURN_IF_ERROR(
      ReadNumber(json["repetition_penalty"], kRepetitionBounds, sampling.repetition_penalty));
  ASSIGN_OR_RETURN(sampling.top_k, json["top_k"].IntOr(0, -1, kMaxInt));
  ASSIGN_OR_RETURN(const bool samples, json["do_sample"].BoolOr(true));
  if (!samples) sampling.temperature = 0;
  if (!json["max_new_tokens"].IsNull()) {
    ASSIGN_OR_RETURN(config.max_tokens, json["max_new_tokens"].Int(1, kMaxInt));
  }

  const Json eos = json["eos_token_id"].IsNull() ? model["eos_token_id"] : json["eos_token_id"];
  const auto add_eos = [&](const Json& id) -> absl::Status {
    ASSIGN_OR_RETURN(config.eos_ids.emplace_back(), id.Int(0, kMaxInt));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(eos.IsNumber() ? add_eos(eos) : eos.ForEach(add_eos));
  return config;
}

}  // namespace sardine
