#include "engine/model/layers/layer.h"

#include <utility>
#include <vector>

#include "base/status.h"

namespace sardine::model {
namespace {

std::unique_ptr<Mixer> MakeMixer(std::monostate /*none*/, int /*hidden*/,
                                 kernels::GroupPlace /*place*/) {
  return nullptr;
}
std::unique_ptr<FeedForward> MakeFeedForward(std::monostate /*none*/, int /*hidden*/,
                                             kernels::GroupPlace /*place*/) {
  return nullptr;
}

}  // namespace

Layer::Layer(const LayerConfig& config, int hidden, kernels::GroupPlace place)
    : hidden_(hidden),
      mixer_(std::visit([&](const auto& kind) { return MakeMixer(kind, hidden, place); },
                        config.mixer)),
      feed_forward_(
          std::visit([&](const auto& kind) { return MakeFeedForward(kind, hidden, place); },
                     config.feed_forward)),
      input_(config.input, hidden),
      scaled_(config.scaled) {}

absl::Status Layer::Load(const WeightLoader& loader, const std::string& prefix, Norm& carried,
                         const WeightLoader& next) {
  const NormPlace place = loader.norms.place;
  std::vector<Norm*> order = {&input_norm_, &feed_forward_norm_};
  if (place == NormPlace::kAround) {
    order = {&input_norm_, &mixer_result_norm_, &feed_forward_norm_, &feed_forward_result_norm_};
  } else if (place == NormPlace::kAfter) {
    order = {&feed_forward_norm_, &carried};
  } else if (place == NormPlace::kOnResults) {
    order = {&mixer_result_norm_, &feed_forward_result_norm_};
  } else if (!mixer_ || !feed_forward_) {
    order = {&input_norm_};
  }
  input_norm_ = std::exchange(carried, {});
  for (size_t i = 0; i < order.size(); ++i) {
    if (!order[i]->empty()) continue;
    const std::string module = Cat(prefix, loader.names.norms[i]);
    const bool of_result =
        order[i] == &mixer_result_norm_ || order[i] == &feed_forward_result_norm_;
    const WeightLoader& own = order[i] == &carried ? next : loader;
    ASSIGN_OR_RETURN(*order[i], of_result ? own.LoadNorm(module, hidden_)
                                          : own.LoadResidualNorm(module, hidden_));
    order[i]->into_residual = place == NormPlace::kAfter;
  }
  if (mixer_) RETURN_IF_ERROR(mixer_->Load(loader, prefix));
  if (feed_forward_) RETURN_IF_ERROR(feed_forward_->Load(loader, prefix));
  if (!input_.empty()) RETURN_IF_ERROR(input_.Load(loader, prefix));
  if (scaled_) {
    ASSIGN_OR_RETURN(const std::vector<float> scale,
                     loader.tensors.Array(Cat(prefix, loader.names.layer_scale), 1, 1));
    scale_ = scale[0];
  }
  return loader.tensors.RefuseUnused(prefix);
}

void Layer::Reserve(const LayerMemory& memory, int kept_rows) {
  if (mixer_) mixer_->Reserve(memory, kept_rows);
  if (feed_forward_) feed_forward_->Reserve(memory.activations);
  if (!input_.empty()) input_.Reserve(memory.activations);
}

void Layer::Start(const Step& step, kernels::Rows delta) const {
  input_norm_.Run(step.backend, step.residual, delta, step.hidden);
  if (mixer_) mixer_->Start(step);
}

void Layer::KeepOutputRows(const Step& step, int count) const {
  if (mixer_) mixer_->KeepOutputRows(step, count);
}

void Layer::Finish(const Step& step) const {
  const auto norm_result = [&step](const Norm& norm) {
    if (!norm.empty()) norm.Run(step.backend, {}, step.hidden, step.hidden);
  };
  // Only the residual has been kept, and gives the same input again.
  if (step.narrowed && !input_norm_.into_residual) {
    input_norm_.Run(step.backend, step.residual, {}, step.hidden);
  }
  if (mixer_) mixer_->Finish(step);
  norm_result(mixer_result_norm_);
  if (!feed_forward_) return;
  if (mixer_) feed_forward_norm_.Run(step.backend, step.residual, step.hidden, step.hidden);
  feed_forward_->Run(step);
  norm_result(feed_forward_result_norm_);
  if (!input_.empty()) input_.Run(step);
  if (scale_ == 1) return;
  for (const kernels::Rows rows : {step.residual, step.hidden}) {
    step.backend.Gate(rows, {}, {.scale = scale_}, rows);
  }
}

}  // namespace sardine::model
