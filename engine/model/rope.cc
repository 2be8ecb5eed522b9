#include "engine/model/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "kernels/base/status.h"

namespace sardine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// A wrong value is an error here, and not NaN logits later.
absl::StatusOr<double> Positive(const Json& value, std::optional<double> fallback = {}) {
  if (value.IsNull() && fallback) return *fallback;
  ASSIGN_OR_RETURN(const double number, value.Number());
  if (number < 1e-6 || number > 1e30) {
    return Invalid(value.Where(), " must be from 1e-6 to 1e30, not ", value.Brief());
  }
  return number;
}

absl::Status CheckKeys(const Json& parameters) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings",
       "low_freq_factor", "high_freq_factor", "attention_factor", "beta_fast", "beta_slow",
       "mscale", "mscale_all_dim", "truncate", "finetuned"});
  return parameters.ForEachMember([&](const std::string& key, const Json& value) {
    const bool known = std::find(kKnown.begin(), kKnown.end(), key) != kKnown.end();
    const bool rotates_all = key == "partial_rotary_factor" && value.Number().value_or(0) == 1;
    if (known || rotates_all || value.IsNull()) return absl::OkStatus();
    return Unsupported(value.Where(), " = ", value.Brief(), " is not supported");
  });
}

// Moves a frequency towards its value divided by `factor`: not at all at 0, and all the way at 1.
void Slow(float& frequency, double factor, double amount) {
  const double share = std::clamp(amount, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (1 - share + share / factor));
}

absl::Status ScaleLlama3(const Json& parameters, double trained_length, Rope& rope) {
  ASSIGN_OR_RETURN(const double factor, Positive(parameters["factor"]));
  ASSIGN_OR_RETURN(const double low, Positive(parameters["low_freq_factor"]));
  ASSIGN_OR_RETURN(const double high, Positive(parameters["high_freq_factor"]));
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
                   Positive(parameters["factor"], rope.context / trained_length));
  ASSIGN_OR_RETURN(const double fast, Positive(parameters["beta_fast"], 32));
  ASSIGN_OR_RETURN(const double slow, Positive(parameters["beta_slow"], 1));
  ASSIGN_OR_RETURN(const bool truncate, parameters["truncate"].BoolOr(true));
  ASSIGN_OR_RETURN(const double mscale, parameters["mscale"].NumberOr(0));
  ASSIGN_OR_RETURN(const double mscale_all, parameters["mscale_all_dim"].NumberOr(0));

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double usual = mscale != 0 && mscale_all != 0 ? gain(mscale) / gain(mscale_all) : gain(1);
  ASSIGN_OR_RETURN(rope.scale, Positive(parameters["attention_factor"], usual));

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

}  // namespace

absl::StatusOr<Rope> ReadRope(const Json& config, int head_dim, int64_t max_positions) {
  const Json old_name = config["rope_scaling"];
  const bool has_old_name = old_name.IsObject() ? old_name.size() > 0 : !old_name.IsNull();
  const Json parameters = has_old_name ? old_name : config["rope_parameters"];
  RETURN_IF_ERROR(CheckKeys(parameters));
  ASSIGN_OR_RETURN(double theta, Positive(config["rope_theta"], 10000));
  ASSIGN_OR_RETURN(theta, Positive(parameters["rope_theta"], theta));
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  ASSIGN_OR_RETURN(double trained_length, Positive(parameters[kTrained], max_positions));
  ASSIGN_OR_RETURN(trained_length, Positive(config[kTrained], trained_length));

  Rope rope = {.context = max_positions};
  for (int i = 0; i < head_dim; i += 2) {
    // Rounded to f32 at each stage, as in transformers: at a far position one last bit shows.
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  const Json type = parameters[parameters.Has("rope_type") ? "rope_type" : "type"];
  ASSIGN_OR_RETURN(rope.type, type.StringOr("default"));
  if (rope.type == "linear") {
    ASSIGN_OR_RETURN(const double factor, Positive(parameters["factor"]));
    for (float& frequency : rope.frequencies) Slow(frequency, factor, 1);
  } else if (rope.type == "llama3") {
    RETURN_IF_ERROR(ScaleLlama3(parameters, trained_length, rope));
  } else if (rope.type == "yarn") {
    RETURN_IF_ERROR(ScaleYarn(parameters, theta, trained_length, rope));
  } else if (rope.type != "default") {
    return Unsupported(type.Where(), " = ", type.Brief(),
                       " is not supported; the types are default, linear, llama3 and yarn");
  }
  return rope;
}

}  // namespace sardine
