#include "engine/model/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "engine/model/config_values.h"

namespace sardine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

constexpr std::string_view kShare = "partial_rotary_factor";

absl::Status CheckKeys(const Json& parameters, bool partial) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings",
       "low_freq_factor", "high_freq_factor", "attention_factor", "beta_fast", "beta_slow",
       "mscale", "mscale_all_dim", "truncate", "finetuned", "short_factor", "long_factor"});
  return parameters.ForEachMember([&](const std::string& key, const Json& value) {
    const bool known = std::find(kKnown.begin(), kKnown.end(), key) != kKnown.end();
    const bool share = key == kShare && (partial || value.Number().value_or(0) == 1);
    if (known || share || value.IsNull()) return absl::OkStatus();
    return Unsupported(value.Where(), " = ", value.Brief(), " is not supported");
  });
}

// Moves a frequency towards its value divided by `factor`: not at all at 0, and all the way at 1.
void Slow(float& frequency, double factor, double amount) {
  const double share = std::clamp(amount, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (1 - share + share / factor));
}

absl::Status ScaleLlama3(const Json& parameters, double trained_length, Rope& rope) {
  ASSIGN_OR_RETURN(const double factor, ReadPositive(parameters["factor"]));
  ASSIGN_OR_RETURN(const double low, ReadPositive(parameters["low_freq_factor"]));
  ASSIGN_OR_RETURN(const double high, ReadPositive(parameters["high_freq_factor"]));
  if (high < low) {
    return Invalid(parameters["high_freq_factor"].Where(), " is below low_freq_factor");
  }
  for (float& frequency : rope.frequencies) {
    const double turns = trained_length * frequency / kTurn;
    Slow(frequency, factor, (high - turns) / std::max(high - low, 1e-9));
  }
  return absl::OkStatus();
}

absl::Status ScaleYarn(const Json& parameters, double theta, double trained_length, Rope& rope) {
  ASSIGN_OR_RETURN(const double factor,
                   ReadPositive(parameters["factor"], rope.context / trained_length));
  ASSIGN_OR_RETURN(const double fast, ReadPositive(parameters["beta_fast"], 32));
  ASSIGN_OR_RETURN(const double slow, ReadPositive(parameters["beta_slow"], 1));
  ASSIGN_OR_RETURN(const bool truncate, parameters["truncate"].BoolOr(true));
  ASSIGN_OR_RETURN(const double mscale, parameters["mscale"].NumberOr(0));
  ASSIGN_OR_RETURN(const double mscale_all, parameters["mscale_all_dim"].NumberOr(0));

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double usual = mscale != 0 && mscale_all != 0 ? gain(mscale) / gain(mscale_all) : gain(1);
  ASSIGN_OR_RETURN(rope.scale, ReadPositive(parameters["attention_factor"], usual));

  // The index of the frequency that makes so many turns within the trained length.
  const auto half = static_cast<double>(rope.frequencies.size());
  const auto index_of = [&](double turns) {
    return half * std::log(trained_length / (turns * kTurn)) / std::log(theta);
  };
  const double first = std::max(truncate ? std::floor(index_of(fast)) : index_of(fast), 0.0);
  const double last = std::min(truncate ? std::ceil(index_of(slow)) : index_of(slow), 2 * half - 1);
  for (int i = 0; i < half; ++i) {
    Slow(rope.frequencies[i], factor, (i - first) / (last == first ? 0.001 : last - first));
  }
  rope.context =
      std::max<int64_t>(rope.context, std::llround(std::min(trained_length * factor, 1e9)));
  return absl::OkStatus();
}

// transformers changes to the long factors when a batch outgrows the trained length, which would
// let one sequence change another's answer. We choose once, by the longest sequence allowed.
absl::Status ScaleLongRope(const Json& parameters, double trained_length, int64_t longest,
                           Rope& rope) {
  const bool is_long = longest > trained_length;
  if (is_long) rope.short_context = std::llround(trained_length);
  const Json factors = parameters[is_long ? "long_factor" : "short_factor"];
  if (!factors.IsArray() || factors.size() != rope.frequencies.size()) {
    return Invalid(factors.Where(), " must be a list of ", rope.frequencies.size(), " numbers");
  }
  auto frequency = rope.frequencies.begin();
  RETURN_IF_ERROR(factors.ForEach([&](const Json& value) -> absl::Status {
    ASSIGN_OR_RETURN(const double factor, ReadPositive(value));
    Slow(*frequency++, factor, 1);
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const double factor,
                   ReadPositive(parameters["factor"], rope.context / trained_length));
  const double usual =
      std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(std::max(trained_length, 2.0)));
  ASSIGN_OR_RETURN(rope.scale, ReadPositive(parameters["attention_factor"], usual));
  return absl::OkStatus();
}

// How many of a head's elements are rotated.
absl::StatusOr<int> ReadRotated(const Json& share, int head_dim) {
  ASSIGN_OR_RETURN(const double value, ReadPositive(share, 1));
  const auto rotated = static_cast<int>(head_dim * std::min(value, 1.0));
  if (value <= 1 && rotated > 0 && rotated % 2 == 0) return rotated;
  return Invalid(share.Where(), " = ", share.Brief(), " must leave an even part of a head of ",
                 head_dim);
}

}  // namespace

absl::StatusOr<Rope> ReadRope(const Json& config, const RopeKeys& keys, const RopeSizes& sizes) {
  const Json old_name = config["rope_scaling"];
  const bool has_old_name = old_name.IsObject() ? old_name.size() > 0 : !old_name.IsNull();
  Json new_name = config["rope_parameters"];
  if (!keys.layer_type.empty()) {
    RETURN_IF_ERROR(new_name.ForEachMember([](const std::string& key, const Json& value) {
      if (key == "full_attention" || key == "sliding_attention") return absl::OkStatus();
      return Unsupported(value.Where(), " is not supported; this model has one set a layer type");
    }));
    new_name = new_name[keys.layer_type];
  }
  const Json parameters = has_old_name && keys.scaled ? old_name : new_name;
  RETURN_IF_ERROR(CheckKeys(parameters, keys.phi3));
  ASSIGN_OR_RETURN(double theta, ReadPositive(config[keys.theta], keys.default_theta));
  if (!keys.layer_type.empty()) {  // There `rope_scaling` adds to the set, and does not replace it.
    ASSIGN_OR_RETURN(theta, ReadPositive(new_name["rope_theta"], theta));
  }
  ASSIGN_OR_RETURN(theta, ReadPositive(parameters["rope_theta"], theta));
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  ASSIGN_OR_RETURN(double trained_length, ReadPositive(parameters[kTrained], sizes.max_positions));
  ASSIGN_OR_RETURN(trained_length,
                   ReadPositive(config[kTrained], keys.phi3 ? 4096 : trained_length));
  ASSIGN_OR_RETURN(const int rotated,
                   ReadRotated(parameters[kShare].IsNull() ? config[kShare] : parameters[kShare],
                               sizes.head_dim));

  Rope rope = {.context = sizes.max_positions};
  for (int i = 0; i < rotated; i += 2) {
    // Rounded to f32 at each stage, as in transformers: at a far position one last bit shows.
    const float exponent = static_cast<float>(i) / static_cast<float>(rotated);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  const Json type = parameters[parameters.Has("rope_type") ? "rope_type" : "type"];
  ASSIGN_OR_RETURN(rope.type, type.StringOr("default"));
  if (keys.phi3 && (rope.type == "su" || rope.type == "yarn")) rope.type = "longrope";
  if (rope.type == "linear") {
    ASSIGN_OR_RETURN(const double factor, ReadPositive(parameters["factor"]));
    for (float& frequency : rope.frequencies) Slow(frequency, factor, 1);
  } else if (rope.type == "llama3") {
    RETURN_IF_ERROR(ScaleLlama3(parameters, trained_length, rope));
  } else if (rope.type == "yarn") {
    RETURN_IF_ERROR(ScaleYarn(parameters, theta, trained_length, rope));
  } else if (rope.type == "longrope") {
    const int64_t longest = sizes.context.value_or(sizes.max_positions);
    RETURN_IF_ERROR(ScaleLongRope(parameters, trained_length, longest, rope));
  } else if (rope.type != "default") {
    return Unsupported(
        type.Where(), " = ", type.Brief(),
        " is not supported; the types are default, linear, llama3, yarn and longrope");
  }
  return rope;
}

}  // namespace sardine
