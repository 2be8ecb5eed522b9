#include "engine/model/rope_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "base/portable_math.h"
#include "engine/model/config_values.h"

namespace sardine::model {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

constexpr std::string_view kShare = "partial_rotary_factor";
constexpr std::string_view kQueryBeta = "llama_4_scaling_beta";
constexpr std::string_view kTrained = "original_max_position_embeddings";

// One rotation's keys. Those of `over` hide those of `under`.
struct Parameters {
  Json over;
  Json under;

  bool Has(std::string_view key) const { return over.Has(key) || under.Has(key); }
  Json operator[](std::string_view key) const {
    return under.Has(key) && !over.Has(key) ? under[key] : over[key];
  }
};

struct RopeType {
  std::string_view name;
  std::array<std::string_view, 8> keys;  // That it reads, besides those that all do.
};

constexpr auto kRopeTypes = std::to_array<RopeType>({
    {"default", {}},
    {"linear", {"factor"}},
    {"llama3", {"factor", kTrained, "low_freq_factor", "high_freq_factor"}},
    {"yarn",
     {"factor", kTrained, "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim",
      "truncate"}},
    {"proportional", {"factor"}},
    {"longrope", {"factor", kTrained, "attention_factor", "short_factor", "long_factor"}},
});

// In a model with one rotation `rope_scaling` replaces `rope_parameters`. In one with a set for
// each layer type, it adds to the set.
absl::StatusOr<Parameters> FindParameters(const Json& config, const RopeKeys& keys,
                                          std::vector<std::string>& warnings) {
  const Json scaling = config["rope_scaling"];
  const Json sets = config["rope_parameters"];
  const bool scaled = keys.scaled && (scaling.IsObject() ? scaling.size() > 0 : !scaling.IsNull());
  if (keys.layer_type.empty()) {
    if (scaled && sets.size() > 0) warnings.push_back(NoEffect(sets, "beside rope_scaling"));
    return Parameters{scaled ? scaling : sets};
  }
  RETURN_IF_ERROR(sets.ForEachMember([](const std::string& key, const Json& value) {
    if (key == "full_attention" || key == "sliding_attention") return absl::OkStatus();
    return Unsupported(value.Where(), " is not supported; this model has one set a layer type");
  }));
  return scaled ? Parameters{scaling, sets[keys.layer_type]} : Parameters{sets[keys.layer_type]};
}

absl::StatusOr<const RopeType*> FindType(const Json& config, const Parameters& parameters,
                                         const RopeKeys& keys, std::vector<std::string>& warnings) {
  const Json old_name = parameters["type"];
  Json value = parameters.Has("rope_type") ? parameters["rope_type"] : old_name;
  // The sets that transformers makes up for the layer types say "rope_type": "default".
  if (!keys.layer_type.empty() && config["rope_parameters"].IsNull()) {
    value = parameters["rope_type"];
  }
  const auto name_in = [&](const Json& json) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const std::string name, json.StringOr("default"));
    if (keys.multimodal() && name == "mrope") return "default";
    return keys.old_longrope_names && (name == "su" || name == "yarn") ? "longrope" : name;
  };
  ASSIGN_OR_RETURN(const std::string name, name_in(value));
  if (!old_name.IsNull() && name_in(old_name).value_or("") != name) {
    warnings.push_back(NoEffect(old_name, Cat("where rope_type is ", Quote(name))));
  }
  const auto* type = std::ranges::find(kRopeTypes, name, &RopeType::name);
  if (type != kRopeTypes.end()) return type;
  return Unsupported(
      value.Where(), " = ", value.Brief(),
      " is not supported; the types are default, linear, llama3, yarn, longrope and proportional");
}

// Names the first few keys of `set` that the type does not read.
absl::Status CheckKeys(const Json& set, const RopeType& type, const RopeKeys& keys,
                       std::vector<std::string>& warnings) {
  constexpr auto kCommon =
      std::to_array<std::string_view>({"type", "rope_type", "rope_theta", kShare});
  int unnamed = 8;
  return set.ForEachMember([&](const std::string& key, const Json& value) {
    if (value.IsObject()) {
      return Unsupported(value.Where(),
                         " is not supported; a set of RoPE keys cannot hold another");
    }
    if (keys.multimodal() && key.starts_with("mrope_")) return absl::OkStatus();
    if (keys.scales_queries && (key == kQueryBeta || key == "max_position_embeddings")) {
      return absl::OkStatus();
    }
    const bool own = !key.empty() && std::ranges::count(type.keys, key) > 0 &&
                     (key != "truncate" || keys.layer_type.empty());
    if (!own && std::ranges::count(kCommon, key) == 0 && !value.IsNull() && unnamed-- > 0) {
      warnings.push_back(NoEffect(value, Cat("on ", type.name, " RoPE in this model")));
    }
    return absl::OkStatus();
  });
}

// Moves a frequency towards its value divided by `factor`: not at all at 0, and all the way at 1.
void Slow(float& frequency, double factor, double amount) {
  const double share = std::clamp(amount, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (1 - share + share / factor));
}

absl::Status ScaleLlama3(const Parameters& parameters, double trained_length, Rope& rope) {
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

absl::Status ScaleYarn(const Parameters& parameters, const RopeKeys& keys, double theta,
                       double trained_length, Rope& rope) {
  ASSIGN_OR_RETURN(const double factor,
                   ReadPositive(parameters["factor"], rope.context / trained_length));
  ASSIGN_OR_RETURN(const double fast, ReadPositive(parameters["beta_fast"], 32));
  ASSIGN_OR_RETURN(const double slow, ReadPositive(parameters["beta_slow"], 1));
  // Null counts as false, and transformers does not look for it in a layer type's set.
  ASSIGN_OR_RETURN(bool truncate, parameters["truncate"].BoolOr(!parameters.Has("truncate")));
  truncate = truncate || !keys.layer_type.empty();
  ASSIGN_OR_RETURN(const double mscale, parameters["mscale"].NumberOr(0));
  ASSIGN_OR_RETURN(const double mscale_all, parameters["mscale_all_dim"].NumberOr(0));

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * PortableLog(std::max(factor, 1.0));
  };
  const double usual = mscale != 0 && mscale_all != 0 ? gain(mscale) / gain(mscale_all) : gain(1);
  rope.latent_gain = static_cast<float>(gain(mscale_all) * gain(mscale_all));
  ASSIGN_OR_RETURN(rope.scale, ReadPositive(parameters["attention_factor"], usual));

  // The index of the frequency that makes so many turns within the trained length.
  const auto half = static_cast<double>(rope.frequencies.size());
  const auto index_of = [&](double turns) {
    return half * PortableLog(trained_length / (turns * kTurn)) / PortableLog(theta);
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

absl::Status SlowEach(const Json& factors, std::vector<float>& frequencies) {
  if (!factors.IsArray() || factors.size() != frequencies.size()) {
    return Invalid(factors.Where(), " must be a list of ", frequencies.size(), " numbers");
  }
  auto frequency = frequencies.begin();
  return factors.ForEach([&](const Json& value) -> absl::Status {
    ASSIGN_OR_RETURN(const double factor, ReadPositive(value));
    Slow(*frequency++, factor, 1);
    return absl::OkStatus();
  });
}

absl::Status ScaleLongRope(const Parameters& parameters, double trained_length, Rope& rope) {
  rope.short_context = static_cast<int32_t>(std::clamp<double>(trained_length, 1, kMaxPositions));
  rope.long_frequencies = rope.frequencies;
  RETURN_IF_ERROR(SlowEach(parameters["short_factor"], rope.frequencies));
  RETURN_IF_ERROR(SlowEach(parameters["long_factor"], rope.long_frequencies));
  ASSIGN_OR_RETURN(const double factor,
                   ReadPositive(parameters["factor"], rope.context / trained_length));
  const double usual = std::sqrt(1 + PortableLog(std::max(factor, 1.0)) /
                                         PortableLog(std::max(trained_length, 2.0)));
  ASSIGN_OR_RETURN(rope.scale, ReadPositive(parameters["attention_factor"], usual));
  return absl::OkStatus();
}

// All of a head is paired, and only the first pairs turn.
absl::Status KeepFastest(const Parameters& parameters, const Json& share, Rope& rope) {
  ASSIGN_OR_RETURN(const double factor, ReadPositive(parameters["factor"], 1));
  ASSIGN_OR_RETURN(const double part, ReadPositive(share, 1));
  if (part > 1) return Invalid(share.Where(), " must be at most 1, not ", share.Brief());
  const auto turning = static_cast<size_t>(part * static_cast<double>(rope.frequencies.size()));
  for (float& frequency : rope.frequencies) Slow(frequency, factor, 1);
  std::ranges::fill(std::span(rope.frequencies).subspan(turning), 0);
  return absl::OkStatus();
}

// How many of a head's elements are rotated.
absl::StatusOr<int> ReadRotated(const Json& share, const RopeKeys& keys, int head_dim) {
  ASSIGN_OR_RETURN(const double value, ReadPositive(share, keys.default_share));
  if (value != 1 && !keys.partial) {
    return Unsupported(share.Where(), " = ", share.Brief(), " is not supported");
  }
  const auto rotated = static_cast<int>(head_dim * std::min(value, 1.0));
  if (value <= 1 && rotated > 0 && rotated % 2 == 0) return rotated;
  return Invalid(share.Where(), " = ", share.Brief(), " must leave an even part of a head of ",
                 head_dim);
}

absl::StatusOr<std::vector<float>> ReadAxes(const Json& given, const RopeKeys& keys, int count) {
  std::vector<int64_t> sections;
  RETURN_IF_ERROR(given.ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(sections.emplace_back(), entry.Int(0, kMaxCount));
    return absl::OkStatus();
  }));
  if (given.IsNull()) sections.assign(keys.sections.begin(), keys.sections.end());
  if (sections.size() != 3) return Invalid(given.Where(), " must have 3 entries");
  std::vector<float> axes;
  if (keys.sections_take_turns) {
    for (int i = 0; i < count; ++i)
      axes.push_back(static_cast<float>(i < 3 * sections[i % 3] ? i % 3 : 0));
    return axes;
  }
  for (int axis = 0; axis < 3; ++axis) {
    axes.insert(axes.end(), sections[axis], static_cast<float>(axis));
  }
  if (std::ssize(axes) == count) return axes;
  return Invalid(given.Where(), " must add up to ", count);
}

}  // namespace

absl::StatusOr<Rope> ReadRope(const Json& config, const RopeKeys& keys, const RopeSizes& sizes,
                              std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(const Parameters parameters, FindParameters(config, keys, warnings));
  ASSIGN_OR_RETURN(const RopeType* type, FindType(config, parameters, keys, warnings));
  RETURN_IF_ERROR(CheckKeys(parameters.over, *type, keys, warnings));
  RETURN_IF_ERROR(CheckKeys(parameters.under, *type, keys, warnings));
  ASSIGN_OR_RETURN(double theta, ReadPositive(config[keys.theta], keys.default_theta));
  ASSIGN_OR_RETURN(theta, ReadPositive(parameters["rope_theta"], theta));
  ASSIGN_OR_RETURN(double trained_length, ReadPositive(parameters[kTrained], sizes.max_positions));
  if (keys.layer_type.empty()) {
    if (keys.default_trained_length > 0) trained_length = keys.default_trained_length;
    ASSIGN_OR_RETURN(trained_length, ReadPositive(config[kTrained], trained_length));
  }
  const Json share = parameters[kShare].IsNull() ? config[kShare] : parameters[kShare];
  const bool proportional = type->name == "proportional";
  ASSIGN_OR_RETURN(const int rotated,
                   ReadRotated(proportional ? Json() : share, keys, sizes.head_dim));

  Rope rope = {.type = std::string(type->name), .context = sizes.max_positions};
  for (int i = 0; i < rotated; i += 2) {
    // Rounded to f32 at each stage, as in transformers: at a far position one last bit shows.
    const float exponent = static_cast<float>(i) / static_cast<float>(rotated);
    const auto period = static_cast<float>(PortablePow(static_cast<float>(theta), exponent));
    rope.frequencies.push_back(1 / period);
  }
  if (rope.type == "linear") {
    ASSIGN_OR_RETURN(const double factor, ReadPositive(parameters["factor"]));
    for (float& frequency : rope.frequencies) Slow(frequency, factor, 1);
  } else if (proportional) {
    RETURN_IF_ERROR(KeepFastest(parameters, share, rope));
  } else if (rope.type == "llama3") {
    RETURN_IF_ERROR(ScaleLlama3(parameters, trained_length, rope));
  } else if (rope.type == "yarn") {
    RETURN_IF_ERROR(ScaleYarn(parameters, keys, theta, trained_length, rope));
  } else if (rope.type == "longrope") {
    RETURN_IF_ERROR(ScaleLongRope(parameters, trained_length, rope));
  }
  if (keys.multimodal()) {
    const auto axes = ReadAxes(parameters["mrope_section"], keys, rotated / 2);
    rope.axes = axes.value_or(std::vector<float>());
    rope.axes_fault = std::string(axes.status().message());
  }
  if (keys.scales_queries) {
    ASSIGN_OR_RETURN(const int32_t period, parameters[kTrained].Int(1, kMaxPositions));
    RETURN_IF_ERROR(ReadQueryGains(parameters[kQueryBeta], period, rope));
  }
  return rope;
}

absl::Status ReadQueryGains(const Json& beta, int32_t period, Rope& rope) {
  constexpr int64_t kMostPeriods = 1 << 16;
  ASSIGN_OR_RETURN(const double weight, beta.Number());
  if (weight < 0 || weight > 1e3) {
    return Invalid(beta.Where(), " must be from 0 to 1000, not ", beta.Brief());
  }
  if (rope.context / period >= kMostPeriods) {
    return Unsupported(beta.Where(), " is not supported for a context of ", kMostPeriods,
                       " times the original one");
  }
  rope.gain_period = period;
  for (int64_t i = 0; i <= rope.context / period; ++i) {
    rope.query_gains.push_back(static_cast<float>(1 + weight * PortableLog(1 + i)));
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
