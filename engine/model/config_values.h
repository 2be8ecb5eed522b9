// Values that the config.json of every family spells alike.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/status.h"
#include "engine/model/config.h"

namespace sardine::model {

inline constexpr int64_t kMaxWidth = 1 << 20;
inline constexpr int64_t kMaxCount = 1 << 10;  // Of layers, heads, experts and a head's elements.
inline constexpr int64_t kMaxPositions = 1 << 30;

// The warning for a key that looks as if it mattered, and that transformers passes over.
inline std::string NoEffect(const Json& value, std::string_view where) {
  return Cat(value.Where(), " is ignored, as in transformers: it has no effect ", where);
}

// Of a setting's two spellings, the first wins if it is there.
inline Json Either(const Json& json, std::string_view first, std::string_view second) {
  return json[json.Has(first) ? first : second];
}

inline absl::StatusOr<float> ReadEpsilon(const Json& value, double fallback) {
  ASSIGN_OR_RETURN(const double epsilon, value.NumberOr(fallback));
  if (epsilon < 0 || epsilon > 1) {
    return Invalid(value.Where(), " must be from 0 to 1, not ", epsilon);
  }
  return static_cast<float>(epsilon);
}

// A wrong value is an error here, and not NaN logits later.
inline absl::StatusOr<double> ReadPositive(const Json& value, std::optional<double> fallback = {}) {
  if (value.IsNull() && fallback) return *fallback;
  ASSIGN_OR_RETURN(const double number, value.Number());
  if (number < 1e-6 || number > 1e30) {
    return Invalid(value.Where(), " must be from 1e-6 to 1e30, not ", value.Brief());
  }
  return number;
}

// 1 where the config is silent. The bounds keep its square, and its inverse's, well within f32.
inline absl::StatusOr<float> ReadMultiplier(const Json& value) {
  ASSIGN_OR_RETURN(const double number, value.NumberOr(1));
  if (number < 1e-6 || number > 1e6) {
    return Invalid(value.Where(), " must be from 1e-6 to 1e6, not ", value.Brief());
  }
  return static_cast<float>(number);
}

inline absl::StatusOr<kernels::Activation> ReadActivation(const Json& value,
                                                          std::string_view fallback) {
  ASSIGN_OR_RETURN(const std::string name, value.StringOr(fallback));
  if (name == "silu" || name == "swish") return kernels::Activation::kSilu;
  if (name == "gelu") return kernels::Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return kernels::Activation::kGeluTanh;
  if (name == "relu") return kernels::Activation::kRelu;
  if (name == "relu2") return kernels::Activation::kReluSquared;
  return Unsupported(value.Where(), " = ", value.Brief(),
                     " is not supported; the activations are silu, gelu, gelu_new, "
                     "gelu_pytorch_tanh, relu and relu2");
}

inline float UsualScale(int head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }

// For a model whose heads divide its width and each have their own keys.
inline absl::Status ReadPlainHeads(const Json& heads, int hidden, AttentionConfig& attention) {
  ASSIGN_OR_RETURN(attention.heads, heads.Int(1, kMaxCount));
  attention.kv_heads = attention.heads;
  attention.head_dim = hidden / attention.heads;
  if (hidden % (2 * attention.heads) != 0 || attention.head_dim > kMaxCount) {
    return Invalid(heads.Where(), " (", attention.heads, ") must cut the width (", hidden,
                   ") into heads of an even size up to ", kMaxCount);
  }
  attention.scale = UsualScale(attention.head_dim);
  return absl::OkStatus();
}

// Whether each layer slides, from a `layer_types` that is not null.
inline absl::StatusOr<std::vector<bool>> ReadLayerTypes(const Json& types, size_t layers) {
  std::vector<bool> sliding;
  RETURN_IF_ERROR(types.ForEach([&](const Json& type) {
    const std::string name = type.String().value_or("");
    sliding.push_back(name == "sliding_attention");
    if (sliding.back() || name == "full_attention") return absl::OkStatus();
    return Unsupported(type.Where(), " = ", type.Brief(), " is not supported");
  }));
  if (sliding.size() == layers) return sliding;
  return Invalid(types.Where(), " has ", types.size(), " entries for ", layers, " layers");
}

}  // namespace sardine::model
