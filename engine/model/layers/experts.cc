#include "engine/model/layers/experts.h"

#include "base/status.h"
#include "engine/model/layers/dense.h"

namespace sardine::model {
namespace {

class MixtureOfExperts final : public FeedForward {
 public:
  MixtureOfExperts(const ExpertsConfig& config, int hidden)
      : config_(config),
        hidden_(hidden),
        width_(config.latent > 0 ? config.latent : hidden),
        shared_({config.shared, config.activation, config.gated, config.bias}, hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const ExpertNames& names = loader.names.experts;
    const auto linear = [&](std::string_view module, int outputs, int inputs,
                            const LinearOptions& options) {
      return loader.LoadLinear({{Cat(prefix, module), outputs}}, inputs, options);
    };
    ASSIGN_OR_RETURN(router_, linear(names.router, config_.count, hidden_, {.exact = true}));
    if (config_.routing_bias) {
      ASSIGN_OR_RETURN(bias_, loader.LoadRow(Cat(prefix, names.routing_bias), config_.count));
    }
    if (config_.shared > 0) {
      RETURN_IF_ERROR(shared_.LoadAs(loader, prefix, names.shared_up, names.shared_down));
    }
    if (config_.shared_gate) {
      ASSIGN_OR_RETURN(to_gate_, linear(names.shared_gate, 1, hidden_, {.exact = true}));
    }
    if (config_.latent > 0) {
      ASSIGN_OR_RETURN(to_latent_, linear(names.latent[0], width_, hidden_, {config_.bias}));
      ASSIGN_OR_RETURN(from_latent_, linear(names.latent[1], hidden_, width_, {config_.bias}));
    }
    return LoadRouted(loader, prefix);
  }

  void Reserve(Activations& activations) override {
    const int rows = activations.rows();
    const int slots = rows * config_.routing.chosen;
    const DType operands = activations.operands();
    scores_ = activations.Reserve("scores", rows, config_.count, DType::kF32);
    inputs_ = activations.Reserve("experts' inputs", slots, width_, operands);
    inner_ = activations.Reserve("experts' mlp", slots, config_.intermediate, operands);
    outputs_ = activations.Reserve("experts' outputs", slots, width_, DType::kF32);
    latent_ = activations.Reserve("latent", rows, config_.latent, operands);
    if (config_.shared == 0) return;
    shared_.Reserve(activations);
    shared_out_ = activations.Reserve("shared expert's outputs", rows, hidden_, DType::kF32);
    gate_ = activations.Reserve("shared expert's gate", rows, 1, DType::kF32);
  }

  void Run(const Step& step) const override {
    if (config_.shared == 0) return RunRouted(step);
    const kernels::Rows shared = shared_out_->First(step.rows());
    const kernels::Rows gate = to_gate_ ? gate_->First(step.rows()) : kernels::Rows();
    shared_.RunInto(step, shared);
    if (to_gate_) step.backend.Linear(step.hidden, *to_gate_, gate);
    RunRouted(step);
    step.backend.Gate(shared, gate, {kernels::GateKind::kSigmoid, /*add=*/true}, step.hidden);
  }

 private:
  absl::Status LoadRouted(const WeightLoader& loader, const std::string& prefix) {
    const ExpertNames& names = loader.names.experts;
    kernels::ExpertsSource source = {
        .routing = config_.routing, .bias = *bias_, .max_rows = loader.max_rows};
    const int inner = config_.intermediate;
    const bool stacked = loader.tensors.Has(Cat(prefix, names.stacks[0]));
    const std::span<const std::string_view> parts = stacked ? names.stacks : names.parts;
    for (int i = 0; i < config_.count; ++i) {
      const std::string own = stacked ? prefix : Cat(prefix, names.each, i, ".");
      const auto read = [&](const Modules& modules, int inputs) {
        return stacked ? FromStacks(loader, modules, inputs, i) : loader.Read(modules, inputs);
      };
      ASSIGN_OR_RETURN(source.gate_up.emplace_back(),
                       read(ModulesOf(own, parts, {inner, config_.gated ? inner : 0}), width_));
      source.gate_up.back().gated = config_.gated;
      source.gate_up.back().activation = config_.activation;
      ASSIGN_OR_RETURN(source.down.emplace_back(), read({{Cat(own, parts[2]), width_}}, inner));
    }
    ASSIGN_OR_RETURN(experts_, loader.store.LoadExperts(source));
    return absl::OkStatus();
  }

  // From the tensors that hold these parts for all of a layer's experts.
  absl::StatusOr<kernels::MatrixSource> FromStacks(const WeightLoader& loader, Modules stacks,
                                                   int inputs, int expert) const {
    for (Tensors::Part& stack : stacks) {
      stack.index = expert;
      stack.count = config_.count;
    }
    const Tensors::Part& first = stacks[0];
    const bool transposed = loader.names.experts.may_be_transposed && first.rows != inputs &&
                            loader.tensors.HasShape(first.name, {{first.count, inputs, first.rows}});
    kernels::MatrixSource source;
    ASSIGN_OR_RETURN(source.weights, transposed ? loader.tensors.Transposed(first, inputs)
                                                : loader.tensors.Stack(stacks, inputs));
    source.quantization = loader.quantization_of(first.name, source.weights.dtype);
    return source;
  }

  void RunRouted(const Step& step) const {
    const kernels::Rows scores = scores_->First(step.rows());
    const kernels::Rows rows = to_latent_ ? latent_->First(step.rows()) : step.hidden;
    step.backend.Linear(step.hidden, *router_, scores);
    if (to_latent_) step.backend.Linear(step.hidden, *to_latent_, rows);
    step.backend.MixExperts(rows, scores, *experts_, {*inputs_, *inner_, *outputs_}, rows);
    if (to_latent_) step.backend.Linear(rows, *from_latent_, step.hidden);
  }

  const ExpertsConfig config_;
  const int hidden_;
  const int width_;  // Of a routed expert's input and output.

  kernels::Owned<kernels::Matrix> router_;
  kernels::Owned<kernels::Rows> bias_;
  kernels::Owned<kernels::Experts> experts_;
  kernels::Owned<kernels::Matrix> to_latent_;
  kernels::Owned<kernels::Matrix> from_latent_;
  Dense shared_;
  kernels::Owned<kernels::Matrix> to_gate_;

  const kernels::Rows* scores_ = nullptr;
  const kernels::Rows* inputs_ = nullptr;
  const kernels::Rows* inner_ = nullptr;
  const kernels::Rows* outputs_ = nullptr;
  const kernels::Rows* latent_ = nullptr;
  const kernels::Rows* shared_out_ = nullptr;
  const kernels::Rows* gate_ = nullptr;
};

}  // namespace

std::unique_ptr<FeedForward> MakeFeedForward(const ExpertsConfig& config, int hidden) {
  return std::make_unique<MixtureOfExperts>(config, hidden);
}

}  // namespace sardine::model
