#include "engine/model/layers/experts.h"

#include <cmath>

#include "base/status.h"
#include "engine/model/layers/dense.h"
#include "engine/model/layers/gathered.h"
#include "engine/model/shares/sources.h"
#include "kernels/pieces.h"

namespace sardine::model {
namespace {

class MixtureOfExperts final : public FeedForward {
 public:
  MixtureOfExperts(const ExpertsConfig& config, int hidden, kernels::GroupPlace place)
      : config_(config),
        hidden_(hidden),
        width_(config.latent > 0 ? config.latent : hidden),
        inner_cut_(CutOf(config.intermediate, place)),
        mixed_(CutOf(width_, place)),
        to_latent_(config.latent, place),
        from_latent_(config.latent > 0 ? hidden : 0, place),
        shared_({config.shared, config.activation, config.gated, config.bias}, hidden, place) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const ExpertNames& names = loader.names.experts;
    const auto linear = [&](std::string_view module, int outputs, int inputs,
                            const LinearOptions& options) {
      return loader.LoadLinear({{Cat(prefix, module), outputs}}, inputs, options);
    };
    ASSIGN_OR_RETURN(router_, linear(names.router, config_.count, hidden_,
                                     {.bias = config_.routed_bias, .exact = true}));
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
      const auto& [to, from] = names.latent;
      RETURN_IF_ERROR(
          to_latent_.Load(loader, {{Cat(prefix, to), width_}}, hidden_, {config_.bias}));
      RETURN_IF_ERROR(
          from_latent_.Load(loader, {{Cat(prefix, from), hidden_}}, width_, {config_.bias}));
    }
    if (config_.beside_mlp) RETURN_IF_ERROR(LoadNormsAndScales(loader, prefix));
    return LoadRouted(loader, prefix);
  }

  void Reserve(Activations& activations) override {
    const int rows = activations.rows();
    const int slots = rows * config_.routing.chosen;
    const DType operands = activations.operands();
    scores_ = activations.Reserve("scores", rows, config_.count, DType::kF32);
    inputs_ = activations.Reserve("experts' inputs", slots, width_, operands);
    inner_ = activations.Reserve("experts' mlp", slots, config_.intermediate, operands);
    own_inner_ = activations.Reserve("share of experts' mlp", inner_cut_.divided() ? slots : 0,
                                     inner_cut_.own.size(), operands);
    outputs_ = activations.Reserve("experts' outputs", slots, mixed_.share().size(), DType::kF32);
    mixed_.Reserve(activations, rows, operands);
    to_latent_.Reserve(activations, operands);
    from_latent_.Reserve(activations, operands);
    latent_ = activations.Reserve("latent", rows, config_.latent, operands);
    if (config_.shared == 0) return;
    shared_.ReserveFor(activations, DType::kF32);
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
    if (config_.beside_mlp) {
      shared_norm_.Run(step.backend, {}, shared, shared);
      result_norm_.Run(step.backend, {}, step.hidden, step.hidden);
    }
    step.backend.Gate(shared, gate, {kernels::GateKind::kSigmoid, /*add=*/true}, step.hidden);
  }

 private:
  absl::Status LoadNormsAndScales(const WeightLoader& loader, const std::string& prefix) {
    const ExpertNames& names = loader.names.experts;
    ASSIGN_OR_RETURN(shared_norm_, loader.LoadNorm(Cat(prefix, names.norms[0]), hidden_));
    ASSIGN_OR_RETURN(input_norm_, loader.LoadResidualNorm(Cat(prefix, names.norms[1]), hidden_));
    ASSIGN_OR_RETURN(result_norm_, loader.LoadNorm(Cat(prefix, names.norms[2]), hidden_));
    ASSIGN_OR_RETURN(std::vector<float> weights,
                     loader.tensors.Vector(Cat(prefix, names.router_scale), hidden_));
    for (float& weight : weights) weight /= std::sqrt(static_cast<float>(hidden_));
    router_norm_.epsilon = input_norm_.epsilon;
    ASSIGN_OR_RETURN(router_norm_.weight, kernels::Upload(loader.store, weights));
    ASSIGN_OR_RETURN(scales_, loader.LoadRow(Cat(prefix, names.scales), config_.count));
    return absl::OkStatus();
  }

  absl::Status LoadRouted(const WeightLoader& loader, const std::string& prefix) {
    const ExpertNames& names = loader.names.experts;
    const int inner = config_.intermediate;
    const auto gate_up = [&](const std::string& start, std::span<const std::string_view> parts) {
      if (names.alternate) return Split(Cat(start, parts[0]), {inner, inner}, inner);
      return ModulesOf(start, parts, {inner, config_.gated ? inner : 0});
    };
    const auto down = [&](const std::string& start, std::span<const std::string_view> parts) {
      return Modules{{Cat(start, parts[2]), width_}};
    };
    kernels::ExpertsSource source = {.routing = config_.routing,
                                     .bias = *bias_,
                                     .max_rows = loader.max_rows,
                                     .scales = *scales_,
                                     .shares = inner_cut_.shares};
    const bool stacked = config_.routed_bias || loader.tensors.Has(Cat(prefix, names.stacks[0]));
    const std::span<const std::string_view> parts = stacked ? names.stacks : names.parts;
    // One of the two stacks may be square, but never both.
    const bool transposed =
        names.may_be_transposed &&
        loader.tensors.HasShape(Cat(prefix, parts[0]), {{config_.count, width_, 2 * inner}}) &&
        loader.tensors.HasShape(Cat(prefix, parts[2]), {{config_.count, inner, width_}});
    for (int i = 0; i < config_.count; ++i) {
      const std::string own = stacked ? prefix : Cat(prefix, names.each, i, ".");
      const auto read = [&](const Modules& modules, int inputs) {
        return stacked ? FromStacks(loader, modules, inputs, i, transposed)
                       : loader.Read(modules, inputs);
      };
      ASSIGN_OR_RETURN(source.gate_up.emplace_back(), read(gate_up(own, parts), width_));
      source.gate_up.back().gated = config_.gated;
      source.gate_up.back().activation = config_.activation;
      source.gate_up.back().cap = config_.cap;
      ASSIGN_OR_RETURN(source.down.emplace_back(), read(down(own, parts), inner));
    }
    if (config_.routed_bias) {
      RETURN_IF_ERROR(AddBiases(loader, gate_up(prefix, names.stack_biases), source.gate_up));
      RETURN_IF_ERROR(AddBiases(loader, down(prefix, names.stack_biases), source.down));
    }
    KeepShare(source);
    ASSIGN_OR_RETURN(experts_, loader.store.LoadExperts(source));
    return absl::OkStatus();
  }

  void KeepShare(kernels::ExpertsSource& source) const {
    const Share& own = inner_cut_.own;
    for (kernels::MatrixSource& matrix : source.gate_up) {
      matrix = ShareOfRows(std::move(matrix), config_.gated ? own.Then(own) : own);
    }
    for (kernels::MatrixSource& matrix : source.down) {
      matrix = ShareOfRows(std::move(matrix), mixed_.share());
    }
  }

  // From the tensors that hold these parts for all of a layer's experts.
  absl::StatusOr<kernels::MatrixSource> FromStacks(const WeightLoader& loader, Modules stacks,
                                                   int inputs, int expert, bool transposed) const {
    for (Tensors::Part& stack : stacks) {
      stack.index = expert;
      stack.count = config_.count;
    }
    kernels::MatrixSource source;
    if (transposed) {
      std::vector<kernels::TensorSource> parts;
      for (const Tensors::Part& stack : stacks) {
        ASSIGN_OR_RETURN(parts.emplace_back(), loader.tensors.Transposed(stack, inputs));
      }
      source.weights = kernels::Stacked(parts);
    } else {
      ASSIGN_OR_RETURN(source.weights, loader.tensors.Stack(stacks, inputs));
    }
    source.quantization = loader.quantization_of(stacks[0].name, source.weights.dtype);
    return source;
  }

  static absl::Status AddBiases(const WeightLoader& loader, const Modules& stacks,
                                std::span<kernels::MatrixSource> experts) {
    for (const Tensors::Part& stack : stacks) {
      ASSIGN_OR_RETURN(const std::vector<float> all,
                       loader.tensors.Array(stack.name, std::ssize(experts), stack.StoredRows()));
      for (size_t i = 0; i < experts.size(); ++i) {
        for (int64_t row = 0; row < stack.rows; ++row) {
          experts[i].bias.push_back(all[i * stack.StoredRows() + stack.StoredRow(row)]);
        }
      }
    }
    return absl::OkStatus();
  }

  void RunRouted(const Step& step) const {
    const kernels::Rows scores = scores_->First(step.rows());
    const kernels::Rows rows = to_latent_ ? latent_->First(step.rows()) : step.hidden;
    if (config_.beside_mlp) router_norm_.Run(step.backend, step.residual, {}, step.hidden);
    step.backend.Linear(step.hidden, *router_, scores);
    if (config_.beside_mlp) input_norm_.Run(step.backend, step.residual, {}, step.hidden);
    if (to_latent_) to_latent_.Run(step.backend, step.hidden, rows);
    step.backend.MixExperts(rows, scores, *experts_, {*inputs_, *inner_, *outputs_, *own_inner_},
                            mixed_.OwnOf(rows));
    mixed_.Gather(step.backend, rows);
    if (to_latent_) from_latent_.Run(step.backend, rows, step.hidden);
  }

  const ExpertsConfig config_;
  const int hidden_;
  const int width_;  // Of a routed expert's input and output.
  const Cut inner_cut_;
  Gathered mixed_;

  kernels::Owned<kernels::Matrix> router_;
  kernels::Owned<kernels::Rows> bias_;
  kernels::Owned<kernels::Rows> scales_;
  kernels::Owned<kernels::Experts> experts_;
  GatheredProduct to_latent_;
  GatheredProduct from_latent_;
  Dense shared_;
  kernels::Owned<kernels::Matrix> to_gate_;
  Norm router_norm_;
  Norm input_norm_;
  Norm result_norm_;
  Norm shared_norm_;

  const kernels::Rows* scores_ = nullptr;
  const kernels::Rows* inputs_ = nullptr;
  const kernels::Rows* inner_ = nullptr;
  const kernels::Rows* own_inner_ = nullptr;
  const kernels::Rows* outputs_ = nullptr;
  const kernels::Rows* latent_ = nullptr;
  const kernels::Rows* shared_out_ = nullptr;
  const kernels::Rows* gate_ = nullptr;
};

}  // namespace

std::unique_ptr<FeedForward> MakeFeedForward(const ExpertsConfig& config, int hidden,
                                             kernels::GroupPlace place) {
  return std::make_unique<MixtureOfExperts>(config, hidden, place);
}

}  // namespace sardine::model
