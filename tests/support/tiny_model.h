#pragma once

#include <memory>

#include "engine/model/model.h"
#include "engine/model/random_weights.h"

namespace sardine {

inline constexpr int kTinyVocabulary = 97;

// Two random layers of odd sizes, with most of a decoder's features. The first slides, unless
// `window` is 0.
inline model::ModelConfig TinyConfig(int window) {
  const model::LayerConfig layer = {model::AttentionConfig{.heads = 3,
                                                           .kv_heads = 1,
                                                           .head_dim = 12,
                                                           .scale = 0.3F,
                                                           .qkv_bias = true,
                                                           .output_bias = true,
                                                           .qk_norm = true},
                                    model::DenseConfig{.intermediate = 27, .bias = true}};
  model::ModelConfig config = {.vocabulary = kTinyVocabulary,
                               .hidden = 20,
                               .layers = {layer, layer},
                               .ropes = {{.frequencies = {1, 0.3F, 0.1F, 0.03F, 0.01F, 0.003F}}},
                               .norms = {.epsilon = 1e-5F},
                               .tied_head = true};
  if (window > 0) config.layers[0].attention().mask = kernels::Band::SlidingWindow(window);
  return config;
}

inline std::unique_ptr<model::Model> TinyModel(
    const model::ModelConfig& config, const model::ModelLimits& limits, kernels::Backend& backend,
    const model::VectorConfig& vectors = {},
    kernels::Quantization quantization = kernels::Quantization::kNone,
    std::span<const kernels::Coding> codings = {}) {
  auto weights = model::RandomWeights(config, DType::kBf16, backend, limits.batch_tokens,
                                      quantization, codings);
  return model::Model::Create(config, std::move(weights).value(), limits, backend, vectors).value();
}

inline std::unique_ptr<model::Model> TinyModel(int window, const model::ModelLimits& limits,
                                               kernels::Backend& backend) {
  return TinyModel(TinyConfig(window), limits, backend);
}

}  // namespace sardine
