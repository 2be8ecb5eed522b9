#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "engine/drafters/drafter.h"
#include "engine/memory_plan.h"
#include "engine/model_source.h"

namespace sardine::engine {

// A drafter whose weights have been surveyed and not yet read.
class DrafterSource {
 public:
  // How the target holds its weights. The drafter does likewise.
  struct Form {
    std::optional<DType> dtype;
    kernels::Quantization quantization = kernels::Quantization::kNone;
  };

  static absl::StatusOr<std::unique_ptr<DrafterSource>> OfModel(const std::filesystem::path& path,
                                                                const ModelSource& target,
                                                                Form form);
  // Null if the target's checkpoint has no draft head.
  static absl::StatusOr<std::unique_ptr<DrafterSource>> OfHead(const ModelSource& target,
                                                               Form form);

  bool is_head() const { return config_.joins_hidden; }
  int64_t reordered_inputs() const { return reordered_inputs_; }  // As CountingStore's.
  int64_t context() const { return config_.context; }

  // `limits` are the target's, in both of these.
  void AddNeeds(const model::ModelLimits& limits, const kernels::Backend& backend,
                MemoryNeeds& needs) const;
  // The result has no KV cache yet.
  absl::StatusOr<std::unique_ptr<drafters::Drafter>> Load(const model::ModelLimits& limits,
                                                          kernels::Backend& backend);
  const model::Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  DrafterSource(model::ModelConfig config, const ModelSource& files, Form form, int32_t vocabulary);

  absl::Status Survey();
  absl::StatusOr<model::ModelWeights> LoadInto(kernels::WeightStore& store, int max_rows);

  model::ModelConfig config_;
  model::ModelConfig files_config_;  // Of the model that the checkpoint is for.
  model::Checkpoint checkpoint_;     // A copy, so that no tensor of a head counts as the target's.
  kernels::Quantization quantization_;
  int32_t vocabulary_;
  int64_t weight_bytes_ = 0;
  int64_t reordered_inputs_ = 0;
};

}  // namespace sardine::engine
