#include "engine/model/layers/experts.h"

#include "base/status.h"

namespace sardine::model {
namespace {

class MixtureOfExperts final : public FeedForward {
 public:
  MixtureOfExperts(const ExpertsConfig& config, int hidden) : config_(config), hidden_(hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    ASSIGN_OR_RETURN(router_,
                     loader.LoadTable(Cat(prefix, loader.names.router), config_.count, hidden_));
    kernels::ExpertsSource source = {
        .chosen = config_.chosen, .renormalize = config_.renormalize, .max_rows = loader.max_rows};
    const int width = config_.intermediate;
    const std::span<const std::string_view> stacks = loader.names.expert_stacks;
    const bool stacked = loader.tensors.Has(Cat(prefix, stacks[0]));
    for (int i = 0; i < config_.count; ++i) {
      const std::string own = Cat(prefix, loader.names.experts, i, ".");
      ASSIGN_OR_RETURN(
          source.gate_up.emplace_back(),
          stacked ? FromStacks(loader, ModulesOf(prefix, stacks, {width, width}), hidden_, i)
                  : loader.Read({{own + "gate_proj", width}, {own + "up_proj", width}}, hidden_));
      source.gate_up.back().gated = true;
      source.gate_up.back().activation = config_.activation;
      ASSIGN_OR_RETURN(source.down.emplace_back(),
                       stacked ? FromStacks(loader, {{Cat(prefix, stacks[2]), hidden_}}, width, i)
                               : loader.Read({{own + "down_proj", hidden_}}, width));
    }
    ASSIGN_OR_RETURN(experts_, loader.store.LoadExperts(source));
    return absl::OkStatus();
  }

  void Reserve(Activations& activations) override {
    const int slots = activations.rows() * config_.chosen;
    const DType operands = activations.operands();
    scores_ = activations.Reserve("scores", activations.rows(), config_.count, DType::kF32);
    inputs_ = activations.Reserve("experts' inputs", slots, hidden_, operands);
    inner_ = activations.Reserve("experts' mlp", slots, config_.intermediate, operands);
    outputs_ = activations.Reserve("experts' outputs", slots, hidden_, DType::kF32);
  }

  void Run(const Step& step) const override {
    const kernels::Rows scores = scores_->First(step.rows());
    step.backend.Linear(step.hidden, *router_, scores);
    step.backend.MixExperts(step.hidden, scores, *experts_, {*inputs_, *inner_, *outputs_},
                            step.hidden);
  }

 private:
  // From the tensors that hold these parts for all of a layer's experts.
  absl::StatusOr<kernels::MatrixSource> FromStacks(const WeightLoader& loader, Modules stacks,
                                                   int inputs, int expert) const {
    for (Tensors::Part& stack : stacks) {
      stack.index = expert;
      stack.count = config_.count;
    }
    kernels::MatrixSource source;
    ASSIGN_OR_RETURN(source.weights, loader.tensors.Stack(stacks, inputs));
    source.quantization = loader.quantization_of(stacks[0].name, source.weights.dtype);
    return source;
  }

  const ExpertsConfig config_;
  const int hidden_;
  kernels::Owned<kernels::Matrix> router_;
  kernels::Owned<kernels::Experts> experts_;
  const kernels::Rows* scores_ = nullptr;
  const kernels::Rows* inputs_ = nullptr;
  const kernels::Rows* inner_ = nullptr;
  const kernels::Rows* outputs_ = nullptr;
};

}  // namespace

std::unique_ptr<FeedForward> MakeFeedForward(const ExpertsConfig& config, int hidden) {
  return std::make_unique<MixtureOfExperts>(config, hidden);
}

}  // namespace sardine::model
