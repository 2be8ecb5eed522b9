#include "engine/tower_source.h"

#include "base/status.h"
#include "engine/node_reads.h"

namespace sardine::engine {

absl::StatusOr<std::unique_ptr<TowerSource>> TowerSource::Survey(const ModelSource& model,
                                                                 const vision::Processor& processor,
                                                                 kernels::Backend& backend,
                                                                 vision::EncoderOptions options) {
  for (const model::Rope& rope : model.config.ropes) {
    if (!rope.axes_fault.empty()) return Invalid(rope.axes_fault);
  }
  std::unique_ptr<TowerSource> tower(
      new TowerSource(model, processor, backend, std::move(options)));
  ASSIGN_OR_RETURN(tower->config_, Json::Load(model.folder / "config.json"));
  ASSIGN_OR_RETURN(tower->needs_,
                   vision::Encoder::Survey(tower->config_, processor, tower->checkpoint_, backend,
                                           tower->options_));
  return tower;
}

absl::StatusOr<std::unique_ptr<vision::Encoder>> TowerSource::Load(kernels::WeightStore& store) {
  return vision::Encoder::Load(config_, processor_, checkpoint_, store, backend_, options_);
}

absl::StatusOr<std::string> TowerSource::Digest(const group::Peers& peers) const {
  ASSIGN_OR_RETURN(const std::string tensors, DigestOnNode(checkpoint_.table(), peers));
  return tensors + processor_.Settings();
}

}  // namespace sardine::engine
