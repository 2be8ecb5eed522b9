#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/weights.h"
#include "kernels/backend.h"

namespace sardine {

struct ModelLimits {
  int batch_tokens = 0;  // The most rows in a step.
  int32_t kv_pages = 0;
  DType kv_dtype = DType::kF16;
  // The most rows of logits at once: enough that the head's product is bound by arithmetic, and not
  // by reading its weights again.
  int logit_rows = 48;
};

// The one decoder: Llama, Mistral, Qwen2 and Qwen3 differ only in their config. It allocates all
// that it needs when it is made. The backend must outlive it.
class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Create(const ModelConfig& config,
                                                         ModelWeights weights,
                                                         const ModelLimits& limits,
                                                         Backend& backend);

  static KvShape KvShapeOf(const ModelConfig& config, DType dtype);
  static int64_t ActivationBytes(const ModelConfig& config, const ModelLimits& limits,
                                 DType operands);

  // Runs one step, with a draw for each of the batch's output rows.
  absl::StatusOr<std::vector<Sampled>> Forward(const Batch& batch, std::span<const Draw> draws);

  // Starts with the logits of the last step, if its output rows were within `logit_rows`.
  Rows logits() const { return activations_.logits; }

 private:
  struct Activations {
    Rows residual;
    Rows hidden;
    Rows angles;
    Rows qkv;
    Rows attended;
    Rows mlp;
    Rows outputs;  // These two hold a slice of the output rows at a time.
    Rows logits;
  };

  Model(ModelConfig config, ModelWeights weights, Backend& backend)
      : config_(std::move(config)), weights_(std::move(weights)), backend_(backend) {}

  // With their shapes and no memory.
  static Activations ShapesOf(const ModelConfig& config, const ModelLimits& limits,
                              DType operands);

  ModelConfig config_;
  ModelWeights weights_;
  Backend& backend_;
  std::vector<AttentionSpec> attentions_;  // The kinds in use: full, sliding or both.
  std::vector<int> attention_of_layer_;
  Rows frequencies_;
  const KvCache* cache_ = nullptr;
  Activations activations_;
};

}  // namespace sardine
