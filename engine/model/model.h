#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/vector_config.h"
#include "engine/model/weights.h"
#include "kernels/backend.h"

namespace sardine::model {

struct ModelLimits {
  int batch_tokens = 0;  // The most rows in a step.
  int32_t kv_pages = 0;  // An encoder has none.
  DType kv_dtype = DType::kF16;
  // The most rows of logits at once: enough that the head's product is bound by arithmetic, and not
  // by reading its weights again.
  int logit_rows = 48;
  int sequences = 64;  // The most that an encoder gets in a step, or that are pooled in one.
};

// The one transformer: decoders and encoders of every family differ only in their config. It
// allocates all that it needs when it is made. The backend must outlive it.
class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Create(const ModelConfig& config,
                                                       ModelWeights weights,
                                                       const ModelLimits& limits,
                                                       kernels::Backend& backend,
                                                       const VectorConfig& vectors = {});

  static kernels::KvShape KvShapeOf(const ModelConfig& config, DType dtype);
  // With an encoder's room for one layer's keys and values.
  static int64_t ActivationBytes(const ModelConfig& config, const ModelLimits& limits,
                                 const kernels::Backend& backend);

  // Runs one step, with a draw for each of the batch's output rows. An encoder's sequences are
  // whole, and have no pages. A row that no wanted output depends on stops at the last layer's keys
  // and values.
  absl::StatusOr<kernels::ModelOutput> Forward(const kernels::Batch& batch,
                                               std::span<const kernels::SamplingRequest> requests);

  // Starts with the logits of the last step, if its output rows were within `logit_rows`.
  kernels::Rows logits() const { return activations_.logits; }

 private:
  // What the model has no use for is 0 wide.
  struct Activations {
    kernels::Rows residual;
    kernels::Rows hidden;
    std::array<kernels::Rows, 2> angles;  // By rope.
    kernels::Rows qkv;
    kernels::Rows attended;
    kernels::Rows mlp;
    kernels::Rows scores;
    kernels::ExpertRows experts;
    kernels::Rows outputs;  // These two hold a slice of the output rows at a time.
    kernels::Rows logits;
    kernels::Rows
        kept_residual;  // These two hold the rows that go through the rest of the last layer.
    kernels::Rows kept_qkv;

    std::vector<kernels::Rows*> All();
    Activations First(int rows) const;
  };

  Model(ModelConfig config, ModelWeights weights, kernels::Backend& backend)
      : config_(std::move(config)), weights_(std::move(weights)), backend_(backend) {}

  // With their shapes and no memory.
  static Activations ShapesOf(const ModelConfig& config, const ModelLimits& limits, DType operands);

  absl::Status Allocate(const ModelLimits& limits);
  const kernels::Batch& Complete(const kernels::Batch& batch);
  void Embed(const Activations& a);
  void StartLayer(int index, const Activations& a);
  void FinishLayer(int index, const Activations& a);
  absl::Status DropUnwantedRows(Activations& a, kernels::ModelOutput& output);
  absl::Status EndStep(kernels::ModelOutput& output);
  kernels::KvLayer KvOf(int index) const { return {cache_.get(), config_.encoder ? 0 : index}; }
  void Sample(const Activations& a, std::span<const kernels::SamplingRequest> requests,
              std::span<kernels::SampledToken> sampled);
  void Pool(kernels::Rows hidden, int count);

  ModelConfig config_;
  ModelWeights weights_;
  kernels::Backend& backend_;
  VectorConfig::Over over_ = VectorConfig::Over::kLast;
  kernels::Pooling pooling_ = kernels::Pooling::kMean;
  std::vector<kernels::AttentionSpec> attentions_;  // The kinds in use: full, sliding or both.
  std::vector<int> attention_of_layer_;
  std::vector<kernels::Owned<kernels::Rows>>
      frequencies_;  // By rope, with a row for each of a batch's rope sets.
  kernels::Owned<kernels::KvCache> cache_;
  std::vector<kernels::Owned<kernels::Rows>> buffers_;  // For the two below.
  Activations activations_;
  std::vector<kernels::Rows> vectors_;  // As they are pooled, and after each stage.
  kernels::Batch completed_;
  kernels::Batch narrowed_;  // For the rest of the last layer.
};

}  // namespace sardine::model
