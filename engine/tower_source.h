#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/group/peers.h"
#include "engine/model_source.h"
#include "engine/vision/encoder.h"

namespace sardine::engine {

// A vision tower whose weights have been surveyed and not yet read.
class TowerSource {
 public:
  // The processor and the backend must outlive it, and what it loads.
  static absl::StatusOr<std::unique_ptr<TowerSource>> Survey(const ModelSource& model,
                                                             const vision::Processor& processor,
                                                             kernels::Backend& backend,
                                                             vision::EncoderOptions options);

  const vision::EncoderNeeds& needs() const { return needs_; }
  const vision::EncoderOptions& options() const { return options_; }

  absl::StatusOr<std::unique_ptr<vision::Encoder>> Load(kernels::WeightStore& store);
  // Of all that a picture's vectors follow from. It reads what has not been loaded.
  absl::StatusOr<std::string> Digest(const group::Peers& peers) const;
  // The language model's tensors have been asked for in it too.
  const model::Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  TowerSource(const ModelSource& model, const vision::Processor& processor,
              kernels::Backend& backend, vision::EncoderOptions options)
      : checkpoint_(*model.checkpoint),
        processor_(processor),
        backend_(backend),
        options_(std::move(options)) {}

  model::Checkpoint checkpoint_;  // A copy, so that a tower that gives way leaves no trace.
  const vision::Processor& processor_;
  kernels::Backend& backend_;
  const vision::EncoderOptions options_;
  Json config_;
  vision::EncoderNeeds needs_;
};

}  // namespace sardine::engine
