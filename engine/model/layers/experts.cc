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
    const std::string all = Cat(prefix, loader.names.experts);
    const bool stacked = loader.tensors.Has(all + "gate_up_proj");
    for (int i = 0; i < config_.count; ++i) {
      const std::string own = Cat(all, i, ".");
      ASSIGN_OR_RETURN(
          source.gate_up.emplace_back(),
          stacked ? FromStack(loader, {all + "gate_up_proj", int64_t{2} * width}, hidden_, i)
                  : loader.Read({{own + "gate_proj", width}, {own + "up_proj", width}}, hidden_));
      source.gate_up.back().gated = true;
      source.gate_up.back().activation = config_.activation;
      ASSIGN_OR_RETURN(source.down.emplace_back(),
                       stacked ? FromStack(loader, {all + "down_proj", hidden_}, width, i)
                               : loader.Read({{own + "down_proj", hidden_}}, width));
    }
    ASSIGN_OR_RETURN(experts_, loader.backend.LoadExperts(source));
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
  // From the tensor that holds this matrix for all of a layer's experts.
  absl::StatusOr<kernels::MatrixSource> FromStack(const WeightLoader& loader,
                                                  const Tensors::Part& stack, int inputs,
                                                  int expert) const {
    kernels::MatrixSource source;
    ASSIGN_OR_RETURN(source.weights, loader.tensors.OneOf(stack, inputs, expert, config_.count));
    source.quantization = loader.quantization_of(stack.name, source.weights.dtype);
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
