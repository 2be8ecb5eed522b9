#include "engine/model/layers/layer.h"

#include <utility>
#include <vector>

#include "base/status.h"

namespace sardine::model {

Layer::Layer(const LayerConfig& config, int hidden)
    : hidden_(hidden),
      mixer_(config.attention, hidden),
      feed_forward_(std::visit([hidden](const auto& kind) { return MakeFeedForward(kind, hidden); },
                               config.feed_forward)) {}

absl::Status Layer::Load(const WeightLoader& loader, const std::string& prefix, Norm& carried) {
  const NormPlace place = loader.norms.place;
  std::vector<Norm*> order = {&mixer_norm_, &feed_forward_norm_};
  if (place == NormPlace::kAround) {
    order = {&mixer_norm_, &mixer_result_norm_, &feed_forward_norm_, &feed_forward_result_norm_};
  } else if (place == NormPlace::kAfter) {
    order = {&feed_forward_norm_, &carried};
  }
  mixer_norm_ = std::exchange(carried, {});
  for (size_t i = 0; i < order.size(); ++i) {
    if (!order[i]->empty()) continue;
    const std::string module = Cat(prefix, loader.names.norms[i]);
    const bool of_result =
        order[i] == &mixer_result_norm_ || order[i] == &feed_forward_result_norm_;
    ASSIGN_OR_RETURN(*order[i], of_result ? loader.LoadNorm(module, hidden_)
                                          : loader.LoadResidualNorm(module, hidden_));
    order[i]->into_residual = place == NormPlace::kAfter;
  }
  RETURN_IF_ERROR(mixer_.Load(loader, prefix));
  RETURN_IF_ERROR(feed_forward_->Load(loader, prefix));
  return loader.tensors.RefuseUnused(prefix);
}

void Layer::Reserve(Activations& activations, SharedAttention& shared, int kept_rows) {
  mixer_.Reserve(activations, shared, kept_rows);
  feed_forward_->Reserve(activations);
}

void Layer::Start(const Step& step, kernels::Rows delta) const {
  mixer_norm_.Run(step.backend, step.residual, delta, step.hidden);
  mixer_.Start(step);
}

void Layer::Finish(const Step& step) const {
  const auto norm_result = [&step](const Norm& norm) {
    if (!norm.empty()) norm.Run(step.backend, {}, step.hidden, step.hidden);
  };
  mixer_.Finish(step);
  norm_result(mixer_result_norm_);
  feed_forward_norm_.Run(step.backend, step.residual, step.hidden, step.hidden);
  feed_forward_->Run(step);
  norm_result(feed_forward_result_norm_);
}

}  // namespace sardine::model
