#include "engine/model/layers/short_convolution.h"

#include "base/status.h"
#include "engine/model/layers/convolution.h"
#include "engine/model/layers/gathered.h"

namespace sardine::model {
namespace {

class ShortConvolution final : public Mixer {
 public:
  ShortConvolution(const ShortConvolutionConfig& config, int hidden, kernels::GroupPlace place)
      : bias_(config.bias),
        hidden_(hidden),
        mixed_(CutOf(hidden, place)),
        convolution_({config.taps, config.bias, /*silu=*/false}, mixed_.share()),
        output_(hidden, place) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const RecurrentNames& names = loader.names.recurrent;
    const Modules thirds = Split(Cat(prefix, names.inputs[0]), {hidden_, hidden_, hidden_});
    const Share& own = mixed_.share();
    ASSIGN_OR_RETURN(to_inputs_, loader.LoadShare(own.Then(own), {thirds[0], thirds[2]}, hidden_,
                                                  {.bias = bias_, .gated = true}));
    ASSIGN_OR_RETURN(to_gates_, loader.LoadShare(own, {thirds[1]}, hidden_, {.bias = bias_}));
    RETURN_IF_ERROR(
        output_.Load(loader, {{Cat(prefix, names.output), hidden_}}, hidden_, {.bias = bias_}));
    return convolution_.Load(loader, prefix);
  }

  void Reserve(const LayerMemory& memory, int kept_rows) override {
    Activations& activations = memory.activations;
    const int own = mixed_.share().size();
    convolution_.Reserve(memory);
    convolved_.Reserve(activations, "convolved", kept_rows, own, DType::kF32);
    gates_ = activations.Reserve("gates", activations.rows(), own, DType::kF32);
    gated_ = activations.Reserve("mixed", activations.rows(), hidden_, activations.operands());
    mixed_.Reserve(activations, activations.rows(), activations.operands());
    output_.Reserve(activations, activations.operands());
  }

  void Start(const Step& step) const override {
    convolution_.Run(step, *to_inputs_, convolved_.Of(step));
  }

  void KeepOutputRows(const Step& step, int count) const override { convolved_.Keep(step, count); }

  void Finish(const Step& step) const override {
    const kernels::Rows gates = gates_->First(step.rows());
    const kernels::Rows gated = gated_->First(step.rows());
    step.backend.Linear(step.hidden, *to_gates_, gates);
    step.backend.Gate(convolved_.Of(step), gates, {}, mixed_.OwnOf(gated));
    mixed_.Gather(step.backend, gated);
    output_.Run(step.backend, gated, step.hidden);
  }

 private:
  const bool bias_;
  const int hidden_;
  Gathered mixed_;
  kernels::Owned<kernels::Matrix> to_inputs_;
  kernels::Owned<kernels::Matrix> to_gates_;
  Convolution convolution_;
  GatheredProduct output_;
  CarriedRows convolved_;
  const kernels::Rows* gates_ = nullptr;
  const kernels::Rows* gated_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeMixer(const ShortConvolutionConfig& config, int hidden,
                                 kernels::GroupPlace place) {
  return std::make_unique<ShortConvolution>(config, hidden, place);
}

}  // namespace sardine::model
