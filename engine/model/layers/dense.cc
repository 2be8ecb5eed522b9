#include "engine/model/layers/dense.h"

#include "base/status.h"

namespace sardine::model {
namespace {

class Dense final : public FeedForward {
 public:
  Dense(const DenseConfig& config, int hidden) : config_(config), hidden_(hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const int width = config_.intermediate;
    ASSIGN_OR_RETURN(
        up_,
        loader.LoadLinear(ModulesOf(prefix, loader.names.up, {width, config_.gated ? width : 0}),
                          hidden_, {config_.bias, config_.activation, config_.gated}));
    ASSIGN_OR_RETURN(down_, loader.LoadLinear({{Cat(prefix, loader.names.down), hidden_}}, width,
                                              {.bias = config_.bias}));
    return absl::OkStatus();
  }

  void Reserve(Activations& activations) override {
    inner_ = activations.Reserve("mlp", activations.rows(), config_.intermediate,
                                 activations.operands());
  }

  void Run(const Step& step) const override {
    const kernels::Rows inner = inner_->First(step.rows());
    step.backend.Linear(step.hidden, *up_, inner);
    step.backend.Linear(inner, *down_, step.hidden);
  }

 private:
  const DenseConfig config_;
  const int hidden_;
  kernels::Owned<kernels::Matrix> up_;  // With its gate, if it has one.
  kernels::Owned<kernels::Matrix> down_;
  const kernels::Rows* inner_ = nullptr;
};

}  // namespace

std::unique_ptr<FeedForward> MakeFeedForward(const DenseConfig& config, int hidden) {
  return std::make_unique<Dense>(config, hidden);
}

}  // namespace sardine::model
