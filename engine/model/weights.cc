#include "engine/model/weights.h"

#include "base/status.h"
#include "engine/model/tensor_names.h"

namespace sardine::model {
namespace {

using Parts = std::vector<Tensors::Part>;

std::string HeadName(const Tensors& tensors) {
  return tensors.Has("language_model.lm_head.weight") ? "language_model.lm_head" : "lm_head";
}

// Modules that share an input become one matrix.
absl::StatusOr<kernels::MatrixSource> ReadLinear(Tensors& tensors, Parts modules, int inputs,
                                                 bool biased, bool transposed = false) {
  kernels::MatrixSource source;
  for (Tensors::Part& module : modules) {
    if (biased) {
      ASSIGN_OR_RETURN(const std::vector<float> bias,
                       tensors.Vector(module.name + ".bias", module.rows));
      source.bias.insert(source.bias.end(), bias.begin(), bias.end());
    }
    module.name += ".weight";
  }
  ASSIGN_OR_RETURN(source.weights, transposed ? tensors.Transposed(modules[0], inputs)
                                              : tensors.Stack(modules, inputs));
  return source;
}

// A part for each name, or one for them all if there is one name.
Parts PartsOf(const std::string& prefix, std::span<const std::string_view> names,
              std::initializer_list<int> sizes) {
  Parts parts;
  const auto* name = names.data();
  for (const int size : sizes) {
    if (!name->empty()) parts.push_back({Cat(prefix, *name), 0});
    parts.back().rows += size;
    ++name;
  }
  return parts;
}

// Where nothing is found, errors name the usual place.
std::string FindBase(const TensorNames& names, const Tensors& tensors) {
  const auto holds_layers = [&](std::string_view base) {
    return tensors.Has(Cat(base, names.layers, "0.", names.output, ".weight"));
  };
  for (const std::string_view base : names.bases) {
    if (holds_layers(base)) return std::string(base);
  }
  return holds_layers("") ? "" : std::string(names.bases[0]);
}

template <typename View>
absl::StatusOr<const View*> Keep(absl::StatusOr<kernels::Owned<View>> handle,
                                 std::vector<kernels::Owned<View>>& handles) {
  RETURN_IF_ERROR(handle.status());
  return handles.emplace_back(*std::move(handle)).get();
}

class Loader {
 public:
  Loader(const ModelConfig& config, int max_rows, Tensors& tensors, kernels::Backend& backend,
         kernels::Quantization quantization)
      : config_(config),
        max_rows_(max_rows),
        tensors_(tensors),
        backend_(backend),
        names_(NamesOf(config.naming)),
        base_(FindBase(names_, tensors)),
        quantization_of_(RuleFor(quantization, config, tensors)) {}

  absl::StatusOr<ModelWeights> Load() {
    ModelWeights& weights = weights_;
    RETURN_IF_ERROR(LoadTables(weights));
    kernels::Norm carried;  // From before the layer, if it has no first norm of its own.
    if (!names_.embedding_norm.empty()) {
      ASSIGN_OR_RETURN(carried, LoadNorm(Cat(base_, names_.embedding_norm), config_.hidden));
      carried.into_residual = true;
    }
    for (size_t i = 0; i < config_.layers.size(); ++i) {
      const std::string prefix = Cat(base_, names_.layers, i, ".");
      ModelWeights::Layer& layer = weights.layers.emplace_back();
      RETURN_IF_ERROR(LoadNorms(prefix, carried, layer));
      RETURN_IF_ERROR(LoadAttention(prefix, layer));
      RETURN_IF_ERROR(config_.layers[i].experts ? LoadExperts(prefix, layer)
                                                : LoadMlp(prefix, layer));
      RETURN_IF_ERROR(tensors_.RefuseUnused(prefix));
    }
    weights.final_norm = carried;
    if (!names_.final_norm.empty()) {
      ASSIGN_OR_RETURN(weights.final_norm, LoadNorm(Cat(base_, names_.final_norm), config_.hidden));
      RETURN_IF_ERROR(tensors_.RefuseUnused(Cat(base_, names_.final_norm, ".")));
    }
    if (config_.head == Head::kClassifier) RETURN_IF_ERROR(LoadClassifier(weights));
    return std::move(weights_);
  }

 private:
  absl::StatusOr<kernels::MatrixSource> Read(const Parts& modules, int inputs, bool biased = false,
                                             bool transposed = false) {
    ASSIGN_OR_RETURN(kernels::MatrixSource source,
                     ReadLinear(tensors_, modules, inputs, biased, transposed));
    source.quantization = quantization_of_(modules[0].name + ".weight");
    return source;
  }

  // From the tensor that holds this matrix for all of a layer's experts.
  absl::StatusOr<kernels::MatrixSource> ReadExpert(const Tensors::Part& tensor, int inputs,
                                                   int expert) {
    kernels::MatrixSource source = {.quantization = quantization_of_(tensor.name)};
    ASSIGN_OR_RETURN(source.weights, tensors_.OneOf(tensor, inputs, expert, config_.experts));
    return source;
  }

  absl::StatusOr<const kernels::Matrix*> LoadTable(const std::string& name, int rows,
                                                   float cap = 0) {
    ASSIGN_OR_RETURN(kernels::MatrixSource source, Read({{name, rows}}, config_.hidden));
    if (cap > 0) {
      source.activation = kernels::Activation::kTanh;
      source.cap = cap;
    }
    return Keep(backend_.LoadMatrix(source), weights_.matrices);
  }

  // A tied checkpoint may hold the matrix under either name or both. If the two differ,
  // transformers leaves them untied, and so do we.
  absl::Status LoadTables(ModelWeights& weights) {
    const ModelConfig& c = config_;
    const std::string embedding = Cat(base_, names_.embedding);
    const std::string head = HeadName(tensors_);
    const bool has_embedding = tensors_.Has(embedding + ".weight");
    const bool has_head = HasOwnHead(tensors_);
    bool tied = c.tied_head;
    if (tied && has_embedding && has_head) {
      ASSIGN_OR_RETURN(tied, tensors_.Equal(embedding + ".weight", head + ".weight"));
    }
    ASSIGN_OR_RETURN(weights.embedding,
                     LoadTable(tied && has_head && !has_embedding ? head : embedding, c.vocabulary,
                               c.logit_softcap));
    if (c.generates()) {
      ASSIGN_OR_RETURN(weights.head,
                       tied ? weights.embedding : LoadTable(head, c.vocabulary, c.logit_softcap));
      RETURN_IF_ERROR(tensors_.RefuseUnused(head + ".bias"));
    }
    if (c.positions > 0) {
      ASSIGN_OR_RETURN(weights.positions, LoadTable(Cat(base_, names_.positions), c.positions));
    }
    if (c.segments > 0) {
      ASSIGN_OR_RETURN(weights.segments, LoadTable(Cat(base_, names_.segments), c.segments));
    }
    return absl::OkStatus();
  }

  absl::Status LoadNorms(const std::string& prefix, kernels::Norm& carried,
                         ModelWeights::Layer& layer) {
    std::vector<kernels::Norm*> order = {&layer.attention_norm, &layer.mlp_norm};
    if (config_.norm_place == NormPlace::kAround) {
      order = {&layer.attention_norm, &layer.attention_result_norm, &layer.mlp_norm,
               &layer.mlp_result_norm};
    } else if (config_.norm_place == NormPlace::kAfter) {
      order = {&layer.mlp_norm, &carried};
    }
    layer.attention_norm = std::exchange(carried, {});
    for (size_t i = 0; i < order.size(); ++i) {
      if (!order[i]->weight.empty()) continue;
      ASSIGN_OR_RETURN(*order[i], LoadNorm(Cat(prefix, names_.norms[i]), config_.hidden));
      order[i]->into_residual = config_.norm_place == NormPlace::kAfter;
    }
    return absl::OkStatus();
  }

  absl::Status LoadAttention(const std::string& prefix, ModelWeights::Layer& layer) {
    const ModelConfig& c = config_;
    const int queries = c.heads * c.head_dim;
    const int keys = c.kv_heads * c.head_dim;
    ASSIGN_OR_RETURN(layer.qkv, LoadLinear(PartsOf(prefix, names_.qkv, {queries, keys, keys}),
                                           c.hidden, c.qkv_bias));
    if (c.qk_norm) {
      ASSIGN_OR_RETURN(const kernels::Norm q_norm,
                       LoadNorm(prefix + "self_attn.q_norm", c.head_dim));
      ASSIGN_OR_RETURN(const kernels::Norm k_norm,
                       LoadNorm(prefix + "self_attn.k_norm", c.head_dim));
      layer.q_norm = q_norm.weight;
      layer.k_norm = k_norm.weight;
    }
    ASSIGN_OR_RETURN(layer.output,
                     LoadLinear({{Cat(prefix, names_.output), c.hidden}}, queries, c.output_bias));
    return absl::OkStatus();
  }

  absl::Status LoadMlp(const std::string& prefix, ModelWeights::Layer& layer) {
    const ModelConfig& c = config_;
    const Parts up = PartsOf(prefix, names_.up, {c.intermediate, c.gated ? c.intermediate : 0});
    ASSIGN_OR_RETURN(layer.up, LoadLinear(up, c.hidden, c.mlp_bias, c.activation, c.gated));
    ASSIGN_OR_RETURN(
        layer.down, LoadLinear({{Cat(prefix, names_.down), c.hidden}}, c.intermediate, c.mlp_bias));
    return absl::OkStatus();
  }

  absl::Status LoadExperts(const std::string& prefix, ModelWeights::Layer& layer) {
    const ModelConfig& c = config_;
    const int width = c.expert_intermediate;
    ASSIGN_OR_RETURN(layer.router, LoadTable(prefix + "mlp.gate", c.experts));
    kernels::ExpertsSource source = {
        .chosen = c.chosen_experts, .renormalize = c.renormalize_experts, .max_rows = max_rows_};
    const std::string all = prefix + "mlp.experts.";
    const bool fused = tensors_.Has(all + "gate_up_proj");
    for (int i = 0; i < c.experts; ++i) {
      const std::string own = Cat(all, i, ".");
      ASSIGN_OR_RETURN(
          source.gate_up.emplace_back(),
          fused ? ReadExpert({all + "gate_up_proj", int64_t{2} * width}, c.hidden, i)
                : Read({{own + "gate_proj", width}, {own + "up_proj", width}}, c.hidden));
      source.gate_up.back().gated = true;
      source.gate_up.back().activation = c.activation;
      ASSIGN_OR_RETURN(source.down.emplace_back(),
                       fused ? ReadExpert({all + "down_proj", c.hidden}, width, i)
                             : Read({{own + "down_proj", c.hidden}}, width));
    }
    ASSIGN_OR_RETURN(layer.experts, Keep(backend_.LoadExperts(source), weights_.experts));
    return absl::OkStatus();
  }

  absl::Status LoadClassifier(ModelWeights& weights) {
    const ModelConfig& c = config_;
    const std::string name = Cat(c.naming == Naming::kBert ? base_ : "", names_.classifier_hidden);
    ModelWeights::Stage hidden;
    ASSIGN_OR_RETURN(hidden.matrix, LoadLinear({{name, c.hidden}}, c.hidden, c.classifier_bias,
                                               c.classifier_activation));
    if (!names_.classifier_norm.empty()) {
      ASSIGN_OR_RETURN(hidden.norm, LoadNorm(Cat(names_.classifier_norm), c.hidden));
    }
    ASSIGN_OR_RETURN(const kernels::Matrix* score,
                     LoadLinear({{Cat(names_.classifier), 1}}, c.hidden, /*biased=*/true));
    weights.stages = {hidden, {score}};
    return absl::OkStatus();
  }

  absl::StatusOr<kernels::Norm> LoadNorm(const std::string& module, int size) {
    // The oldest checkpoints have TensorFlow's names.
    const bool old = !tensors_.Has(module + ".weight") && tensors_.Has(module + ".gamma");
    kernels::Norm norm = {.epsilon = config_.epsilon, .centered = config_.centered_norm};
    ASSIGN_OR_RETURN(std::vector<float> values,
                     tensors_.Vector(module + (old ? ".gamma" : ".weight"), size));
    if (config_.naming == Naming::kGemma) {
      for (float& value : values) value += 1;  // Gemma stores the difference from 1.
    }
    ASSIGN_OR_RETURN(norm.weight, Upload(values));
    if (!config_.norm_bias) return norm;
    ASSIGN_OR_RETURN(values, tensors_.Vector(module + (old ? ".beta" : ".bias"), size));
    ASSIGN_OR_RETURN(norm.bias, Upload(values));
    return norm;
  }

  absl::StatusOr<const kernels::Matrix*> LoadLinear(
      const Parts& modules, int inputs, bool biased,
      kernels::Activation activation = kernels::Activation::kNone, bool gated = false) {
    ASSIGN_OR_RETURN(kernels::MatrixSource source,
                     Read(modules, inputs, biased, config_.naming == Naming::kGpt2));
    source.gated = gated;
    source.activation = activation;
    return Keep(backend_.LoadMatrix(source), weights_.matrices);
  }

  absl::StatusOr<kernels::Rows> Upload(std::span<const float> values) {
    ASSIGN_OR_RETURN(const kernels::Rows* row,
                     Keep(kernels::Upload(backend_, values), weights_.vectors));
    return *row;
  }

  ModelWeights weights_;
  const ModelConfig& config_;
  const int max_rows_;
  Tensors& tensors_;
  kernels::Backend& backend_;
  const TensorNames names_;
  const std::string base_;
  const QuantizationRule quantization_of_;
};

}  // namespace

QuantizationRule RuleFor(kernels::Quantization asked, const ModelConfig& config,
                         const Tensors& tensors) {
  const TensorNames names = NamesOf(config.naming);
  const std::string base = FindBase(names, tensors);
  return
      [asked, layers = Cat(base, names.layers), embedding = Cat(base, names.embedding, ".weight"),
       head = HeadName(tensors) + ".weight"](const std::string& tensor) {
        if (tensor == embedding || tensor == head)
          return std::min(asked, kernels::Quantization::kInt8);
        const bool router = tensor.ends_with(".mlp.gate.weight");
        return tensor.starts_with(layers) && !router ? asked : kernels::Quantization::kNone;
      };
}

absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, int max_rows, Tensors& tensors,
                                         kernels::Backend& backend,
                                         kernels::Quantization quantization) {
  return Loader(config, max_rows, tensors, backend, quantization).Load();
}

absl::Status LoadDense(const VectorConfig::Dense& dense, Tensors& tensors,
                       kernels::Backend& backend, ModelWeights& weights) {
  const int inputs =
      weights.stages.empty() ? weights.embedding->inputs : weights.stages.back().matrix->outputs;
  ASSIGN_OR_RETURN(kernels::MatrixSource source,
                   ReadLinear(tensors, {{"linear", dense.outputs}}, inputs, dense.biased));
  source.activation = dense.activation;
  ASSIGN_OR_RETURN(weights.stages.emplace_back().matrix,
                   Keep(backend.LoadMatrix(source), weights.matrices));
  return tensors.RefuseUnused("");
}

bool HasOwnHead(const Tensors& tensors) { return tensors.Has(HeadName(tensors) + ".weight"); }

}  // namespace sardine::model
