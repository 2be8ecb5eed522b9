#include "engine/model/layers/short_convolution.h"

#include "base/status.h"
#include "engine/model/layers/convolution.h"

namespace sardine::model {
namespace {

class ShortConvolution final : public Mixer {
 public:
  ShortConvolution(const ShortConvolutionConfig& config, int hidden)
      : bias_(config.bias),
        hidden_(hidden),
        convolution_({config.taps, config.bias, /*silu=*/false}, hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const RecurrentNames& names = loader.names.recurrent;
    const Modules thirds = Split(Cat(prefix, names.inputs[0]), {hidden_, hidden_, hidden_});
    ASSIGN_OR_RETURN(to_inputs_, loader.LoadLinear({thirds[0], thirds[2]}, hidden_,
                                                   {.bias = bias_, .gated = true}));
    ASSIGN_OR_RETURN(to_gates_, loader.LoadLinear({thirds[1]}, hidden_, {.bias = bias_}));
    ASSIGN_OR_RETURN(output_, loader.LoadLinear({{Cat(prefix, names.output), hidden_}}, hidden_,
                                                {.bias = bias_}));
    return convolution_.Load(loader, prefix);
  }

  void Reserve(const LayerMemory& memory, int kept_rows) override {
    Activations& activations = memory.activations;
    convolution_.Reserve(memory);
    convolved_.Reserve(activations, "convolved", kept_rows, hidden_, DType::kF32);
    gates_ = activations.Reserve("gates", activations.rows(), hidden_, DType::kF32);
    gated_ = activations.Reserve("mixed", activations.rows(), hidden_, activations.operands());
  }

  void Start(const Step& step) const override {
    convolution_.Run(step, *to_inputs_, convolved_.Of(step));
  }

  void KeepOutputRows(const Step& step, int count) const override { convolved_.Keep(step, count); }

  void Finish(const Step& step) const override {
    const kernels::Rows gates = gates_->First(step.rows());
    const kernels::Rows gated = gated_->First(step.rows());
    step.backend.Linear(step.hidden, *to_gates_, gates);
    step.backend.Gate(convolved_.Of(step), gates, {}, gated);
    step.backend.Linear(gated, *output_, step.hidden);
  }

 private:
  const bool bias_;
  const int hidden_;
  kernels::Owned<kernels::Matrix> to_inputs_;
  kernels::Owned<kernels::Matrix> to_gates_;
  Convolution convolution_;
  kernels::Owned<kernels::Matrix> output_;
  CarriedRows convolved_;
  const kernels::Rows* gates_ = nullptr;
  const kernels::Rows* gated_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeMixer(const ShortConvolutionConfig& config, int hidden) {
  return std::make_unique<ShortConvolution>(config, hidden);
}

}  // namespace sardine::model
