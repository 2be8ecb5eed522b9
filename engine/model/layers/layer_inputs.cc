#include "engine/model/layers/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "base/status.h"
#include "engine/model/shares/sources.h"

namespace sardine::model {

// An input is (norm(projection) + sqrt(width) * table) / sqrt(2).
absl::Status LayerInputs::Load(const WeightLoader& loader, int vocabulary, int hidden, int width,
                               const Share& columns) {
  const LayerInputNames& names = loader.names.inputs;
  width_ = width;
  ASSIGN_OR_RETURN(const kernels::MatrixSource table,
                   loader.ReadTable(Cat(loader.base, names.table), vocabulary, columns.whole()));
  ASSIGN_OR_RETURN(table_, loader.store.LoadMatrix(ShareOfColumns(table, columns)));
  ASSIGN_OR_RETURN(
      projection_,
      loader.LoadShare(columns, {{Cat(loader.base, names.projection), columns.whole()}}, hidden));
  ASSIGN_OR_RETURN(const std::vector<float> one,
                   loader.tensors.Vector(Cat(loader.base, names.norm, ".weight"), width));
  std::vector<float> all(columns.whole());
  for (size_t i = 0; i < all.size(); ++i) all[i] = one[i % width] / std::numbers::sqrt2_v<float>;
  norm_.epsilon = loader.norms.epsilon;
  ASSIGN_OR_RETURN(norm_.weight, kernels::Upload(loader.store, all));
  return absl::OkStatus();
}

// The model scales the embedding by the root of its width, and the projection by the inverse.
void LayerInputs::Run(const Step& step, kernels::Rows embedded, const Gathered& columns) const {
  step.backend.Gate(embedded, {}, {}, step.hidden);
  columns.Linear(step.backend, step.hidden, *projection_, step.layer_inputs);
  norm_.RunOnColumns(step.backend, step.layer_inputs, 0, width_);
  const float scale = std::sqrt(static_cast<float>(width_) / 2);
  columns.Embed(step.backend, *table_, {.scale = scale, .add = true}, step.layer_inputs);
}

absl::Status LayerInputGate::Load(const WeightLoader& loader, const std::string& prefix) {
  const LayerInputNames& names = loader.names.inputs;
  ASSIGN_OR_RETURN(to_gates_, loader.LoadLinear({{Cat(prefix, names.gate), config_.width}}, hidden_,
                                                {.activation = config_.activation}));
  ASSIGN_OR_RETURN(output_,
                   loader.LoadLinear({{Cat(prefix, names.output), hidden_}}, config_.width));
  ASSIGN_OR_RETURN(norm_, loader.LoadNorm(Cat(prefix, names.output_norm), hidden_));
  return absl::OkStatus();
}

void LayerInputGate::Reserve(Activations& activations) {
  gated_ =
      activations.Reserve("gated input", activations.rows(), config_.width, activations.operands());
}

void LayerInputGate::Run(const Step& step) const {
  const kernels::Rows gated = gated_->First(step.rows());
  const int first = config_.layer * config_.width;
  Norm().Run(step.backend, step.residual, step.hidden, step.hidden);
  step.backend.Linear(step.hidden, *to_gates_, gated);
  step.backend.Gate(step.layer_inputs, gated,
                    {.columns = {first, first + config_.width}, .shift = -first}, gated);
  step.backend.Linear(gated, *output_, step.hidden);
  norm_.Run(step.backend, {}, step.hidden, step.hidden);
}

}  // namespace sardine::model
