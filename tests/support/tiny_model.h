#pragma once

#include <memory>

#include "engine/model/model.h"
#include "engine/model/random_weights.h"

namespace sardine {

inline constexpr int kTinyVocabulary = 97;

// Two random layers of odd sizes, with every feature. The first slides, unless `window` is 0.
inline std::unique_ptr<Model> TinyModel(int window, const ModelLimits& limits,
                                            Backend& backend) {
  ModelConfig config = {.vocabulary = kTinyVocabulary,
                          .hidden = 20,
                          .intermediate = 27,
                          .layers = 2,
                          .heads = 3,
                          .kv_heads = 1,
                          .head_dim = 12,
                          .epsilon = 1e-5F,
                          .window = window,
                          .sliding = {window > 0, false},
                          .rope = {.frequencies = {1, 0.3F, 0.1F, 0.03F, 0.01F, 0.003F}}};
  config.tied_head = config.qk_norm = true;
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  return Model::Create(config, RandomWeights(config, DType::kBf16, backend).value(),
                         limits, backend)
      .value();
}

}  // namespace sardine
