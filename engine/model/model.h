#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/insets.h"
#include "engine/model/layers/gathered.h"
#include "engine/model/layers/shared_attention.h"
#include "engine/model/layers/state_layout.h"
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
  int sequences = 64;         // The most that an encoder gets in a step, or that are pooled in one.
  cache::CacheLayout layout;  // The scheduler's. By default every layer keeps every key.
  bool keeps_hidden = false;  // Whether every row is finished, for a draft head to read.
  bool insets = false;        // Whether sequences may have any.
  bool has_pool = true;       // Or else it is given its KV cache later.
};

// For sequences of up to `context` tokens. Its `state_blocks` are left to Model::StateBlocks.
cache::CacheLayout CacheLayoutOf(const ModelConfig& config, int64_t context);

// The one transformer: decoders and encoders of every family differ only in their config. It
// allocates all that it needs when it is made, and frees it when it is destroyed. The backend must
// outlive it. Each rank of a group has one, for its config's place, and all run the same steps.
class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Create(const ModelConfig& config,
                                                       ModelWeights weights,
                                                       const ModelLimits& limits,
                                                       kernels::Backend& backend,
                                                       const VectorConfig& vectors = {});

  // These three are for the config's place alone.

  // Of one page for all the layers.
  static int64_t KvPageBytes(const ModelConfig& config, const ModelLimits& limits,
                             const kernels::Backend& backend);
  // How many blocks a sequence's recurrent state takes.
  static int32_t StateBlocks(const ModelConfig& config, const ModelLimits& limits,
                             const kernels::Backend& backend);
  // With an encoder's room for one layer's keys and values.
  static int64_t ActivationBytes(const ModelConfig& config, const ModelLimits& limits,
                                 const kernels::Backend& backend);

  // Runs one step, with a draw for each of the batch's output rows. An encoder's sequences are
  // whole, and have no pages. A row that no wanted output depends on stops at the last keys and
  // values that are stored.
  absl::StatusOr<kernels::ModelOutput> Forward(const kernels::Batch& batch,
                                               std::span<const kernels::SamplingRequest> requests) {
    return Start(batch, requests)();
  }
  // The same in two halves, as with Backend::SendStep. The arguments need not outlive the call. Of
  // a group, only the last stage gives draws and vectors, and each rank its own overflowed rows.
  kernels::PendingOutput Start(const kernels::Batch& batch,
                               std::span<const kernels::SamplingRequest> requests);

  KvPoolShape pool_shape() const { return pool_shape_; }
  // As SharedAttention's.
  void UsePool(KvPool pool);
  // For a draft head: whose tables the next steps use.
  void Borrow(const ModelWeights& lender) { weights_.lender = &lender; }

  // Starts with the logits of the last step, if its output rows were within `logit_rows`.
  kernels::Rows logits() const { return *work_.logits; }
  // Starts with the last step's final hidden states, if it wanted all its rows, or keeps them.
  kernels::Rows hidden() const { return *work_.hidden; }
  // For a draft head: where the next step finds the hidden state that goes with each token.
  kernels::Rows given_hidden() const { return *work_.given_hidden; }
  const ModelWeights& weights() const { return weights_; }

 private:
  // All that the model computes in, planned without weights or memory. `layers` then point into it.
  struct Workspace {
    Workspace(const ModelConfig& config, const ModelLimits& limits, const kernels::Backend& backend,
              std::span<Layer> layers);
    void ReserveLayers(const ModelConfig& config, std::span<Layer> layers, int kept);

    Activations activations;
    SharedAttention attention;
    StateLayout state;
    InsetRows insets;
    Gathered token_columns;
    Gathered input_columns;  // Of the layers' inputs.
    Gathered join_columns;
    Gathered logit_columns;
    const kernels::Rows* residual = nullptr;
    const kernels::Rows* hidden = nullptr;
    const kernels::Rows* kept_residual = nullptr;  // For the rest of a narrowed step.
    const kernels::Rows* layer_inputs = nullptr;
    const kernels::Rows* embedded = nullptr;      // What the first stage makes those from.
    const kernels::Rows* kept_inputs = nullptr;   // A later stage keeps them instead.
    const kernels::Rows* given_hidden = nullptr;  // These two are a draft head's.
    const kernels::Rows* joined = nullptr;
    const kernels::Rows* outputs = nullptr;  // These two hold a slice of the output rows at a time.
    const kernels::Rows* logits = nullptr;
  };

  Model(ModelConfig config, ModelWeights weights, const ModelLimits& limits,
        kernels::Backend& backend, const VectorConfig& vectors);

  absl::Status Allocate(const ModelLimits& limits);
  absl::Status AllocateVectors(const ModelLimits& limits);
  const kernels::Batch& Complete(const kernels::Batch& batch);
  bool MayDropRows(const kernels::Batch& batch, std::span<const int32_t> kept) const;
  void Embed(const Step& step);
  void Prepare(const Step& step);
  absl::Status DropUnwantedRows(Step& step, kernels::ModelOutput& output);
  absl::Status EndStep(kernels::ModelOutput& output);
  absl::StatusOr<kernels::PendingStep> Record(const kernels::Batch& batch,
                                              std::span<const kernels::SamplingRequest> requests,
                                              kernels::ModelOutput& output);
  absl::StatusOr<kernels::PendingStep> Conclude(const Step& step, const kernels::Batch& batch,
                                                std::span<const kernels::SamplingRequest> requests,
                                                kernels::ModelOutput& output);
  void Sample(kernels::Rows hidden, std::span<const kernels::SamplingRequest> requests,
              std::span<kernels::SampledToken> sampled);
  void Pool(kernels::Rows hidden, int count);
  std::vector<std::vector<float>> ReadVectors(const kernels::Batch& batch);

  ModelConfig config_;
  int first_layer_;
  ModelWeights weights_;
  kernels::Backend& backend_;
  VectorConfig::Over over_;
  kernels::Pooling pooling_;
  bool keeps_hidden_;
  Workspace work_;
  KvPoolShape pool_shape_;
  std::vector<kernels::Owned<kernels::Rows>> vectors_;  // As they are pooled, and after each stage.
  kernels::Batch completed_;
  kernels::Batch narrowed_;
};

}  // namespace sardine::model
