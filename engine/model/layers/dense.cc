#include "engine/model/layers/dense.h"

#include "base/status.h"

namespace sardine::model {

absl::Status Dense::LoadAs(const WeightLoader& loader, const std::string& prefix,
                           std::span<const std::string_view> up, std::string_view down) {
  const int width = config_.intermediate;
  RETURN_IF_ERROR(up_.Load(loader, ModulesOf(prefix, up, {width, config_.gated ? width : 0}),
                           hidden_, {config_.bias, config_.activation, config_.gated}));
  return down_.Load(loader, {{Cat(prefix, down), hidden_}}, width, {.bias = config_.bias});
}

void Dense::ReserveFor(Activations& activations, DType dtype) {
  inner_ =
      activations.Reserve("mlp", activations.rows(), config_.intermediate, activations.operands());
  up_.Reserve(activations, activations.operands());
  down_.Reserve(activations, dtype);
}

void Dense::RunInto(const Step& step, kernels::Rows out) const {
  const kernels::Rows inner = inner_->First(step.rows());
  up_.Run(step.backend, step.hidden, inner);
  down_.Run(step.backend, inner, out);
}

std::unique_ptr<FeedForward> MakeFeedForward(const DenseConfig& config, int hidden,
                                             kernels::GroupPlace place) {
  return std::make_unique<Dense>(config, hidden, place);
}

}  // namespace sardine::model
