#include "engine/model/layers/scan.h"

#include <algorithm>
#include <vector>

#include "base/portable_math.h"
#include "base/status.h"

namespace sardine::model {
namespace {

// What each of a layer's three input projections is made of.
struct ScanModules {
  Modules inputs;
  Modules gates;  // Of the output.
  Modules steps;  // The scan's gates.
};

ScanModules MambaModules(const kernels::ScanShape& shape, const std::string& prefix,
                         const RecurrentNames& names) {
  const Modules parts =
      Split(Cat(prefix, names.inputs[0]), {shape.values(), shape.inputs(), shape.heads});
  return {{parts[1]}, {parts[0]}, {parts[2]}};
}

ScanModules DeltaModules(const kernels::ScanShape& shape, const std::string& prefix,
                         const RecurrentNames& names) {
  ScanModules modules;
  const std::string inputs = Cat(prefix, names.inputs[0]);
  const int runs = names.fused_by_key_head ? shape.key_heads : 1;
  if (names.inputs[1].empty()) {
    modules.inputs =
        Split(inputs, {shape.keys(), shape.keys(), shape.values(), shape.values()}, runs);
    modules.gates = {modules.inputs.back()};
    modules.inputs.pop_back();
  } else {
    modules = {{{inputs, shape.inputs()}}, {{Cat(prefix, names.inputs[1]), shape.values()}}};
  }
  modules.steps = names.steps[1].empty()
                      ? Split(Cat(prefix, names.steps[0]), {shape.heads, shape.heads}, runs)
                      : ModulesOf(prefix, names.steps, {shape.heads, shape.heads});
  return modules;
}

class ScanMixer final : public Mixer {
 public:
  ScanMixer(const ScanConfig& config, int hidden)
      : shape_(config.shape),
        bias_(config.bias),
        hidden_(hidden),
        convolution_(config.convolution, shape_.inputs()) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const RecurrentNames& names = loader.names.recurrent;
    const ScanModules modules =
        (shape_.delta() ? DeltaModules : MambaModules)(shape_, prefix, names);
    ASSIGN_OR_RETURN(to_inputs_, loader.LoadLinear(modules.inputs, hidden_, {.bias = bias_}));
    ASSIGN_OR_RETURN(to_gates_, loader.LoadLinear(modules.gates, hidden_, {.bias = bias_}));
    ASSIGN_OR_RETURN(to_steps_,
                     loader.LoadLinear(modules.steps, hidden_, {.bias = bias_, .exact = true}));
    ASSIGN_OR_RETURN(output_, loader.LoadLinear({{Cat(prefix, names.output), hidden_}},
                                                shape_.values(), {.bias = bias_}));
    RETURN_IF_ERROR(convolution_.Load(loader, prefix));
    RETURN_IF_ERROR(LoadRates(loader, prefix));
    ASSIGN_OR_RETURN(step_bias_, loader.LoadRow(Cat(prefix, names.step_bias), shape_.heads));
    if (!shape_.delta()) {
      ASSIGN_OR_RETURN(skip_, loader.LoadRow(Cat(prefix, names.skip), shape_.heads));
    }
    return LoadGateNorm(loader, prefix);
  }

  void Reserve(const LayerMemory& memory, int kept_rows) override {
    Activations& activations = memory.activations;
    const int rows = activations.rows();
    convolution_.Reserve(memory);
    state_ = &memory.state;
    place_ = memory.state.Add(shape_.TileLines(), shape_.Tiles());
    convolved_ = activations.Reserve("convolved", rows, shape_.inputs(), DType::kF32);
    steps_ = activations.Reserve("steps", rows, shape_.gates(), DType::kF32);
    scanned_.Reserve(activations, "scanned", kept_rows, shape_.values(), DType::kF32);
    gates_ = activations.Reserve("gates", rows, shape_.values(), DType::kF32);
    gated_ = activations.Reserve("mixed", rows, shape_.values(), activations.operands());
  }

  void Start(const Step& step) const override {
    const kernels::Rows convolved = convolved_->First(step.rows());
    const kernels::Rows steps = steps_->First(step.rows());
    convolution_.Run(step, *to_inputs_, convolved);
    step.backend.Linear(step.hidden, *to_steps_, steps);
    step.backend.Scan(convolved, steps, {shape_, *rate_, *step_bias_, *skip_}, state_->Of(place_),
                      scanned_.Of(step));
  }

  void KeepOutputRows(const Step& step, int count) const override { scanned_.Keep(step, count); }

  void Finish(const Step& step) const override {
    const kernels::Rows gates = gates_->First(step.rows());
    const kernels::Rows gated = gated_->First(step.rows());
    step.backend.Linear(step.hidden, *to_gates_, gates);
    step.backend.Gate(scanned_.Of(step), gates,
                      {.kind = kernels::GateKind::kSilu,
                       .norm = *norm_,
                       .group = NormGroup(),
                       .epsilon = epsilon_,
                       .norm_first = shape_.delta()},
                      gated);
    step.backend.Linear(gated, *output_, step.hidden);
  }

 private:
  int NormGroup() const {
    return shape_.delta() ? shape_.value_dim : shape_.values() / shape_.key_heads;
  }

  // A rate stays finite, since a step may be 0.
  absl::Status LoadRates(const WeightLoader& loader, const std::string& prefix) {
    const RecurrentNames& names = loader.names.recurrent;
    ASSIGN_OR_RETURN(std::vector<float> rates,
                     loader.tensors.Array(Cat(prefix, names.rate), shape_.heads, 1));
    if (names.rate_is_log) {
      for (float& rate : rates) rate = static_cast<float>(-PortableExp(std::min(rate, 88.0F)));
    }
    ASSIGN_OR_RETURN(rate_, kernels::Upload(loader.store, rates));
    return absl::OkStatus();
  }

  // Its weights are never stored as differences from 1.
  absl::Status LoadGateNorm(const WeightLoader& loader, const std::string& prefix) {
    const std::string name = Cat(prefix, loader.names.recurrent.norm, ".weight");
    ASSIGN_OR_RETURN(
        const std::vector<float> stored,
        loader.tensors.Array(name, shape_.delta() ? 1 : shape_.key_heads, NormGroup()));
    std::vector<float> weights(shape_.values());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = stored[i % stored.size()];
    epsilon_ = loader.norms.epsilon;
    ASSIGN_OR_RETURN(norm_, kernels::Upload(loader.store, weights));
    return absl::OkStatus();
  }

  const kernels::ScanShape shape_;
  const bool bias_;
  const int hidden_;

  kernels::Owned<kernels::Matrix> to_inputs_;
  kernels::Owned<kernels::Matrix> to_gates_;
  kernels::Owned<kernels::Matrix> to_steps_;
  Convolution convolution_;
  kernels::Owned<kernels::Rows> rate_;
  kernels::Owned<kernels::Rows> step_bias_;
  kernels::Owned<kernels::Rows> skip_;
  kernels::Owned<kernels::Rows> norm_;
  float epsilon_ = 0;
  kernels::Owned<kernels::Matrix> output_;

  const StateLayout* state_ = nullptr;
  StateLayout::Place place_;
  const kernels::Rows* convolved_ = nullptr;
  const kernels::Rows* steps_ = nullptr;
  CarriedRows scanned_;
  const kernels::Rows* gates_ = nullptr;
  const kernels::Rows* gated_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeMixer(const ScanConfig& config, int hidden) {
  return std::make_unique<ScanMixer>(config, hidden);
}

}  // namespace sardine::model
