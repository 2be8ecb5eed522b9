#include "engine/model/layers/dense.h"

#include "base/status.h"

namespace sardine::model {

absl::Status Dense::LoadAs(const WeightLoader& loader, const std::string& prefix,
                           std::span<const std::string_view> up, std::string_view down) {
  const int width = config_.intermediate;
  ASSIGN_OR_RETURN(
      up_, loader.LoadLinear(ModulesOf(prefix, up, {width, config_.gated ? width : 0}), hidden_,
                             {config_.bias, config_.activation, config_.gated}));
  ASSIGN_OR_RETURN(
      down_, loader.LoadLinear({{Cat(prefix, down), hidden_}}, width, {.bias = config_.bias}));
  return absl::OkStatus();
}

void Dense::Reserve(Activations& activations) {
  inner_ =
      activations.Reserve("mlp", activations.rows(), config_.intermediate, activations.operands());
}

void Dense::RunInto(const Step& step, kernels::Rows out) const {
  const kernels::Rows inner = inner_->First(step.rows());
  step.backend.Linear(step.hidden, *up_, inner);
  step.backend.Linear(inner, *down_, out);
}

std::unique_ptr<FeedForward> MakeFeedForward(const DenseConfig& config, int hidden) {
  return std::make_unique<Dense>(config, hidden);
}

}  // namespace sardine::model
