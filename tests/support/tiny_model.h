#pragma once

#include <memory>

#include "engine/model/model.h"
#include "engine/model/random_weights.h"

namespace sardine {

inline constexpr int kTinyVocabulary = 97;

// Two random layers of odd sizes, with most of a decoder's features. The first slides, unless
// `window` is 0.
inline model::ModelConfig TinyConfig(int window) {
  model::ModelConfig config = {
      .vocabulary = kTinyVocabulary,
      .hidden = 20,
      .intermediate = 27,
      .heads = 3,
      .kv_heads = 1,
      .head_dim = 12,
      .layers = {{window > 0 ? kernels::Band::SlidingWindow(window) : kernels::Band::Causal()}, {}},
      .ropes = {{.frequencies = {1, 0.3F, 0.1F, 0.03F, 0.01F, 0.003F}}},
      .epsilon = 1e-5F,
      .attention_scale = 0.3F};
  config.tied_head = config.qk_norm = true;
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  return config;
}

inline std::unique_ptr<model::Model> TinyModel(
    const model::ModelConfig& config, const model::ModelLimits& limits, kernels::Backend& backend,
    const model::VectorConfig& vectors = {},
    kernels::Quantization quantization = kernels::Quantization::kNone) {
  auto weights =
      model::RandomWeights(config, DType::kBf16, backend, limits.batch_tokens, quantization);
  return model::Model::Create(config, std::move(weights).value(), limits, backend, vectors).value();
}

inline std::unique_ptr<model::Model> TinyModel(int window, const model::ModelLimits& limits,
                                               kernels::Backend& backend) {
  return TinyModel(TinyConfig(window), limits, backend);
}

}  // namespace sardine
