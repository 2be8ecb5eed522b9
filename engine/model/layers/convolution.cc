#include "engine/model/layers/convolution.h"

#include <vector>

#include "base/status.h"

namespace sardine::model {

absl::Status Convolution::Load(const WeightLoader& loader, const std::string& prefix) {
  const std::string module = Cat(prefix, loader.names.recurrent.convolution);
  const int taps = config_.taps;
  const int width = channels_.size();
  ASSIGN_OR_RETURN(const std::vector<float> all,
                   loader.tensors.Array(module + ".weight", channels_.whole(), taps));
  const std::vector<float> stored = channels_.Of(all);
  std::vector<float> by_tap(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) by_tap[i % taps * width + i / taps] = stored[i];
  ASSIGN_OR_RETURN(weights_, loader.store.Allocate(taps, width, DType::kF32));
  loader.store.Write(by_tap, *weights_);
  if (!config_.bias) return absl::OkStatus();
  ASSIGN_OR_RETURN(bias_, loader.LoadRow(module + ".bias", channels_));
  return absl::OkStatus();
}

void Convolution::Reserve(const LayerMemory& memory) {
  inputs_ = memory.activations.Reserve("convolution's inputs", memory.activations.rows(),
                                       channels_.size(), DType::kF32);
  state_ = &memory.state;
  place_ = memory.state.Add(config_.taps - 1, kernels::ConvolutionTiles(channels_.size()));
}

void Convolution::Run(const Step& step, const kernels::Matrix& projection,
                      kernels::Rows out) const {
  const kernels::Rows inputs = inputs_->First(step.rows());
  step.backend.Linear(step.hidden, projection, inputs);
  step.backend.Convolve(inputs, {*weights_, *bias_, config_.silu}, state_->Of(place_), out);
}

}  // namespace sardine::model
