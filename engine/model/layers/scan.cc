#include "engine/model/layers/scan.h"

#include <algorithm>
#include <vector>

#include "base/portable_math.h"
#include "base/status.h"
#include "engine/model/layers/gathered.h"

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

// A shard's part of a scan.
struct ScanShare {
  ScanShare(const kernels::ScanShape& whole, kernels::GroupPlace place)
      : cut((whole.keys_take_turns ? CutOfHeadsInTurns : CutOfHeads)(whole.heads, whole.key_heads,
                                                                     place)),
        shape(whole) {
    shape.heads = heads().size();
    shape.key_heads = cut.groups.size();
  }

  const Share& heads() const { return cut.heads.own; }
  Share Values() const { return heads().Times(shape.value_dim); }
  Share Inputs() const {
    const Share keys = cut.groups.Times(shape.key_dim);
    return shape.delta() ? keys.Then(keys).Then(Values()) : Values().Then(keys).Then(keys);
  }
  Share Steps() const { return shape.delta() ? heads().Then(heads()) : heads(); }
  // The gate and its norm then take all the heads, on every shard.
  bool NormSpansShards() const { return !shape.delta() && cut.splits_groups; }

  HeadCut cut;
  kernels::ScanShape shape;
};

class ScanMixer final : public Mixer {
 public:
  ScanMixer(const ScanConfig& config, int hidden, kernels::GroupPlace place)
      : shape_(config.shape),
        bias_(config.bias),
        hidden_(hidden),
        own_(shape_, place),
        convolution_(config.convolution, own_.Inputs()),
        mixed_(own_.cut.heads.Times(shape_.value_dim)),
        output_(hidden, place) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const RecurrentNames& names = loader.names.recurrent;
    const ScanModules modules =
        (shape_.delta() ? DeltaModules : MambaModules)(shape_, prefix, names);
    ASSIGN_OR_RETURN(to_inputs_,
                     loader.LoadShare(own_.Inputs(), modules.inputs, hidden_, {.bias = bias_}));
    ASSIGN_OR_RETURN(to_gates_,
                     loader.LoadShare(own_.Values(), modules.gates, hidden_, {.bias = bias_}));
    ASSIGN_OR_RETURN(to_steps_, loader.LoadShare(own_.Steps(), modules.steps, hidden_,
                                                 {.bias = bias_, .exact = true}));
    RETURN_IF_ERROR(output_.Load(loader, {{Cat(prefix, names.output), hidden_}}, shape_.values(),
                                 {.bias = bias_}));
    RETURN_IF_ERROR(convolution_.Load(loader, prefix));
    RETURN_IF_ERROR(LoadRates(loader, prefix));
    ASSIGN_OR_RETURN(step_bias_, loader.LoadRow(Cat(prefix, names.step_bias), own_.heads()));
    if (!shape_.delta()) {
      ASSIGN_OR_RETURN(skip_, loader.LoadRow(Cat(prefix, names.skip), own_.heads()));
    }
    return LoadGateNorm(loader, prefix);
  }

  void Reserve(const LayerMemory& memory, int kept_rows) override {
    Activations& activations = memory.activations;
    const int rows = activations.rows();
    convolution_.Reserve(memory);
    state_ = &memory.state;
    const kernels::ScanShape& own = own_.shape;
    place_ = memory.state.Add(own.TileLines(), own.Tiles());
    convolved_ = activations.Reserve("convolved", rows, own.inputs(), DType::kF32);
    steps_ = activations.Reserve("steps", rows, own.gates(), DType::kF32);
    scanned_.Reserve(activations, "scanned", kept_rows, own.values(), DType::kF32);
    const bool spans = own_.NormSpansShards();
    gates_ = activations.Reserve("gates", rows, (spans ? shape_ : own).values(), DType::kF32);
    if (spans)
      all_scanned_ = activations.Reserve("all scanned", rows, shape_.values(), DType::kF32);
    gated_ = activations.Reserve("mixed", rows, shape_.values(), activations.operands());
    mixed_.Reserve(activations, rows, spans ? DType::kF32 : activations.operands());
    output_.Reserve(activations, activations.operands());
  }

  void Start(const Step& step) const override {
    const kernels::Rows convolved = convolved_->First(step.rows());
    const kernels::Rows steps = steps_->First(step.rows());
    convolution_.Run(step, *to_inputs_, convolved);
    step.backend.Linear(step.hidden, *to_steps_, steps);
    step.backend.Scan(convolved, steps, {own_.shape, *rate_, *step_bias_, *skip_},
                      state_->Of(place_), scanned_.Of(step));
  }

  void KeepOutputRows(const Step& step, int count) const override { scanned_.Keep(step, count); }

  void Finish(const Step& step) const override {
    const kernels::Rows gates = gates_->First(step.rows());
    const kernels::Rows gated = gated_->First(step.rows());
    const kernels::GateArgs args = {.kind = kernels::GateKind::kSilu,
                                    .norm = *norm_,
                                    .group = NormGroup(),
                                    .epsilon = epsilon_,
                                    .norm_first = shape_.delta()};
    if (own_.NormSpansShards()) {
      const kernels::Rows scanned = all_scanned_->First(step.rows());
      step.backend.Gather(scanned_.Of(step), mixed_.cut().shares, scanned);
      mixed_.Linear(step.backend, step.hidden, *to_gates_, gates);
      step.backend.Gate(scanned, gates, args, gated);
    } else {
      step.backend.Linear(step.hidden, *to_gates_, gates);
      step.backend.Gate(scanned_.Of(step), gates, args, mixed_.OwnOf(gated));
      mixed_.Gather(step.backend, gated);
    }
    output_.Run(step.backend, gated, step.hidden);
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
    ASSIGN_OR_RETURN(rate_, kernels::Upload(loader.store, own_.heads().Of(rates)));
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
    if (!own_.NormSpansShards()) weights = own_.heads().Of(weights);
    epsilon_ = loader.norms.epsilon;
    ASSIGN_OR_RETURN(norm_, kernels::Upload(loader.store, weights));
    return absl::OkStatus();
  }

  const kernels::ScanShape shape_;  // Of the whole layer.
  const bool bias_;
  const int hidden_;
  const ScanShare own_;

  kernels::Owned<kernels::Matrix> to_inputs_;
  kernels::Owned<kernels::Matrix> to_gates_;
  kernels::Owned<kernels::Matrix> to_steps_;
  Convolution convolution_;
  kernels::Owned<kernels::Rows> rate_;
  kernels::Owned<kernels::Rows> step_bias_;
  kernels::Owned<kernels::Rows> skip_;
  kernels::Owned<kernels::Rows> norm_;
  float epsilon_ = 0;
  Gathered mixed_;
  GatheredProduct output_;

  const StateLayout* state_ = nullptr;
  StateLayout::Place place_;
  const kernels::Rows* convolved_ = nullptr;
  const kernels::Rows* steps_ = nullptr;
  CarriedRows scanned_;
  const kernels::Rows* all_scanned_ = nullptr;
  const kernels::Rows* gates_ = nullptr;
  const kernels::Rows* gated_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeMixer(const ScanConfig& config, int hidden, kernels::GroupPlace place) {
  return std::make_unique<ScanMixer>(config, hidden, place);
}

}  // namespace sardine::model
