#include "engine/model/weights.h"

#include <algorithm>
#include <functional>

#include "base/status.h"
#include "engine/model/place.h"
#include "engine/model/shares/sources.h"
#include "engine/model/weight_survey.h"

namespace sardine::model {
namespace {

std::string HeadName(const TensorNames& names, const Tensors& tensors) {
  const std::string wrapped = Cat("language_model.", names.head);
  return tensors.Has(wrapped + ".weight") ? wrapped : std::string(names.head);
}

// Where nothing is found, errors name the usual place.
std::string FindBase(const TensorNames& names, const Tensors& tensors) {
  const auto holds_layers = [&](std::string_view base) {
    const std::string first = Cat(base, names.layers, "0.");
    return tensors.Has(Cat(first, names.output, ".weight")) ||
           tensors.Has(Cat(first, names.norms[0], ".weight"));
  };
  for (const std::string_view base : names.bases) {
    if (holds_layers(base)) return std::string(base);
  }
  return holds_layers("") ? "" : std::string(names.bases[0]);
}

// What another stage holds is only surveyed.
class StageLoaders {
 public:
  StageLoaders(const ModelConfig& config, const WeightLoader& own)
      : layers_(LayersOfStage(config)),
        place_(config.place),
        own_(own),
        others_(own.Into(nowhere_)) {}

  bool Holds(int layer) const { return layer >= layers_.begin && layer < layers_.end; }
  const WeightLoader& OfLayer(int layer) const { return Holds(layer) ? own_ : others_; }
  const WeightLoader& first() const { return OfLayer(0); }
  const WeightLoader& last() const { return place_.last_stage() ? own_ : others_; }

 private:
  CountingStore nowhere_;
  kernels::Range layers_;
  kernels::GroupPlace place_;
  WeightLoader own_;
  WeightLoader others_;
};

// No adapter adds anything here to the sites from `first` on.
void DisownSites(std::vector<Site>& sites, size_t first) {
  for (Site& site : std::span(sites).subspan(first)) site.own = Share::None(site.Held().whole());
}

// A tied checkpoint may hold the matrix under either name or both. If the two differ, transformers
// leaves them untied, and so do we.
absl::Status LoadTokensAndHead(const ModelConfig& config, const StageLoaders& loaders,
                               ModelWeights& weights) {
  const WeightLoader& loader = loaders.first();
  Tensors& tensors = loader.tensors;
  const std::string embedding = Cat(loader.base, config.names.embedding);
  const std::string head = HeadName(config.names, tensors);
  const bool has_embedding = tensors.Has(embedding + ".weight");
  const bool has_head = HasOwnHead(config, tensors);
  bool tied = config.tied_head;
  if (tied && has_embedding && has_head) {
    ASSIGN_OR_RETURN(tied, tensors.Equal(embedding + ".weight", head + ".weight"));
  }
  const auto read = [&](const std::string& module) {
    return loader.ReadTable(module, config.vocabulary, config.hidden, config.logit_softcap);
  };
  ASSIGN_OR_RETURN(kernels::MatrixSource table,
                   read(tied && has_head && !has_embedding ? head : embedding));
  ASSIGN_OR_RETURN(weights.embedding,
                   loader.store.LoadMatrix(ShareOfColumns(table, config.TokenCut().own)));
  if (!config.generates()) return absl::OkStatus();
  if (!tied) {
    ASSIGN_OR_RETURN(table, read(head));
  }
  if (!tied || config.place.stages > 1 || weights.embedding->inputs < config.hidden) {
    ASSIGN_OR_RETURN(weights.own_head, loaders.last().store.LoadMatrix(
                                           ShareOfRows(std::move(table), config.LogitCut().own)));
  }
  return tensors.RefuseUnused(head + ".bias");
}

absl::Status LoadOtherTables(const ModelConfig& config, const WeightLoader& loader,
                             ModelWeights& weights) {
  if (config.positions > 0) {
    ASSIGN_OR_RETURN(weights.positions, loader.LoadTable(Cat(loader.base, config.names.positions),
                                                         config.positions, config.hidden));
  }
  if (const int width = config.layers[0].input.width; width > 0) {
    RETURN_IF_ERROR(weights.layer_inputs.Load(loader, config.vocabulary, config.hidden, width,
                                              config.InputCut().own));
  }
  if (config.segments > 0) {
    ASSIGN_OR_RETURN(weights.segments, loader.LoadTable(Cat(loader.base, config.names.segments),
                                                        config.segments, config.hidden));
  }
  if (!config.place.first_stage()) DisownSites(weights.sites, 0);
  return absl::OkStatus();
}

absl::Status LoadLayers(const ModelConfig& config, const StageLoaders& loaders,
                        ModelWeights& weights) {
  const TensorNames& names = config.names;
  const std::string& base = loaders.first().base;
  SARDINE_CHECK(config.residual_multiplier == 1 ||
                (names.embedding_norm.empty() && config.norms.place != NormPlace::kAfter));
  SARDINE_CHECK(config.logit_divisor == 1 || !names.final_norm.empty());
  Norm carried;
  if (!names.embedding_norm.empty()) {
    ASSIGN_OR_RETURN(carried,
                     loaders.first().LoadNorm(Cat(base, names.embedding_norm), config.hidden));
    carried.into_residual = true;
  }
  const auto layers = static_cast<int>(config.layers.size());
  for (int i = 0; i < layers; ++i) {
    const size_t sites = weights.sites.size();
    Layer layer(config.layers[i], config.hidden, config.place);
    RETURN_IF_ERROR(layer.Load(loaders.OfLayer(i), Cat(base, names.layers, i, "."), carried,
                               loaders.OfLayer(std::min(i + 1, layers - 1))));
    if (loaders.Holds(i)) {
      weights.layers.push_back(std::move(layer));
    } else {
      DisownSites(weights.sites, sites);
    }
  }
  weights.final_norm = std::move(carried);
  if (names.final_norm.empty()) return absl::OkStatus();
  const WeightLoader& loader = loaders.last();
  const std::string module = Cat(base, names.final_norm);
  ASSIGN_OR_RETURN(weights.final_norm, loader.LoadResidualNorm(module, config.hidden));
  if (config.generates() && config.logit_divisor != 1) {
    ASSIGN_OR_RETURN(weights.logits_norm,
                     loader.LoadResidualNorm(module, config.hidden, config.logit_divisor));
  }
  return loader.tensors.RefuseUnused(module + ".");
}

absl::Status LoadClassifier(const ModelConfig& config, WeightLoader loader, ModelWeights& weights) {
  loader.sites = nullptr;
  const TensorNames& names = config.names;
  const int hidden = config.hidden;
  const ClassifierConfig& classifier = config.classifier;
  if (!names.classifier_hidden.empty()) {
    const std::string name =
        Cat(names.classifier_hidden_in_base ? loader.base : "", names.classifier_hidden);
    ASSIGN_OR_RETURN(
        weights.stages.emplace_back().matrix,
        loader.LoadLinear({{name, hidden}}, hidden, {classifier.bias, classifier.activation}));
  }
  if (!names.classifier_norm.empty()) {
    ASSIGN_OR_RETURN(weights.stages[0].norm, loader.LoadNorm(Cat(names.classifier_norm), hidden));
  }
  ASSIGN_OR_RETURN(weights.stages.emplace_back().matrix,
                   loader.LoadLinear({{Cat(names.classifier), std::ssize(classifier.labels)}},
                                     hidden, {.bias = classifier.output_bias}));
  RETURN_IF_ERROR(loader.tensors.RefuseUnused(Cat(names.classifier, ".bias")));
  return absl::OkStatus();
}

// The layers' products are as `asked`, and the token embedding and the head have at least 8 bits.
// All else stays as it is.
QuantizationRule RuleFor(kernels::Quantization asked, const ModelConfig& config,
                         const Tensors& tensors) {
  const TensorNames& names = config.names;
  const std::string base = FindBase(names, tensors);
  return [asked, layers = Cat(base, names.layers),
          embedding = Cat(base, names.embedding, ".weight"),
          inputs = Cat(base, names.inputs.table, ".weight"),
          head = HeadName(names, tensors) + ".weight"](const std::string& tensor, DType dtype) {
    if (tensor == embedding || tensor == inputs || tensor == head) {
      // Last hidden states may have huge elements, as GPT-2's do, which would show any rounding of
      // the head. Of the types, only bf16 is nearly exact in int16.
      const bool stays = asked == kernels::Quantization::kInt16 && dtype != DType::kBf16;
      return stays ? kernels::Quantization::kNone : std::min(asked, kernels::Quantization::kInt8);
    }
    return tensor.starts_with(layers) ? asked : kernels::Quantization::kNone;
  };
}

// Of what a pooled vector goes through, which only the last stage holds.
absl::Status AddStage(Modules modules, int inputs, const LinearOptions& options, Tensors& tensors,
                      kernels::WeightStore& store, ModelWeights& weights) {
  const auto never = [](const std::string& /*tensor*/, DType /*dtype*/) {
    return kernels::Quantization::kNone;
  };
  CountingStore nowhere;
  const WeightLoader loader = {.tensors = tensors,
                               .store = weights.place.last_stage() ? store : nowhere,
                               .quantization_of = never};
  ASSIGN_OR_RETURN(weights.stages.emplace_back().matrix,
                   loader.LoadLinear(std::move(modules), inputs, options));
  return absl::OkStatus();
}

struct DraftHeadNames {
  std::string layer;  // What its layer's names start with.
  std::string join;
  std::string token_norm;
  std::string hidden_norm;
  std::string final_norm;
};

// As Qwen, DeepSeek and GGUF files have it. The last two number its layer on from the model's.
std::optional<DraftHeadNames> FindDraftHeadNames(const ModelConfig& config,
                                                 const Tensors& tensors) {
  const std::string next =
      Cat(FindBase(config.names, tensors), config.names.layers, config.layers.size(), ".");
  for (const DraftHeadNames& names : std::initializer_list<DraftHeadNames>{
           {"mtp.layers.0.", "mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden",
            "mtp.norm"},
           {next, next + "eh_proj", next + "enorm", next + "hnorm", next + "shared_head.norm"},
           {next, next + "nextn.eh_proj", next + "nextn.enorm", next + "nextn.hnorm",
            next + "nextn.shared_head_norm"}}) {
    if (tensors.Has(names.join + ".weight")) return names;
  }
  return std::nullopt;
}

// It is like the last layer that attends.
const LayerConfig& DraftLayerOf(const ModelConfig& config) {
  return *std::find_if(config.layers.rbegin(), config.layers.rend(),
                       std::mem_fn(&LayerConfig::attends));
}

}  // namespace

absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, int max_rows, Tensors& tensors,
                                         kernels::WeightStore& store,
                                         kernels::Quantization quantization) {
  RETURN_IF_ERROR(CheckPlace(config));
  ModelWeights weights = {.hidden = config.hidden, .place = config.place};
  const WeightLoader loader = {.tensors = tensors,
                               .store = store,
                               .names = config.names,
                               .norms = config.norms,
                               .quantization_of = RuleFor(quantization, config, tensors),
                               .residual_multiplier = config.residual_multiplier,
                               .max_rows = max_rows,
                               .base = FindBase(config.names, tensors),
                               .sites = &weights.sites};
  const StageLoaders loaders(config, loader);
  RETURN_IF_ERROR(LoadTokensAndHead(config, loaders, weights));
  RETURN_IF_ERROR(LoadOtherTables(config, loaders.first(), weights));
  RETURN_IF_ERROR(LoadLayers(config, loaders, weights));
  if (config.classifies()) RETURN_IF_ERROR(LoadClassifier(config, loaders.last(), weights));
  return weights;
}

absl::Status LoadDense(const VectorConfig::Dense& dense, Tensors& tensors,
                       kernels::WeightStore& store, ModelWeights& weights) {
  const int inputs =
      weights.stages.empty() ? weights.hidden : weights.stages.back().matrix->outputs;
  RETURN_IF_ERROR(AddStage({{dense.module, dense.outputs}}, inputs,
                           {dense.biased, dense.activation}, tensors, store, weights));
  return tensors.RefuseUnused(dense.folder.empty() ? dense.module + "." : "");
}

absl::Status LoadLogitsOf(std::span<const int32_t> tokens, const ModelConfig& config,
                          Tensors& tensors, kernels::WeightStore& store, ModelWeights& weights) {
  const std::string table = HasOwnHead(config, tensors)
                                ? HeadName(config.names, tensors)
                                : Cat(FindBase(config.names, tensors), config.names.embedding);
  Modules rows;
  for (const int32_t token : tokens) {
    rows.push_back({.name = table, .rows = 1, .selection = {config.vocabulary, 1, token, 1}});
  }
  return AddStage(std::move(rows), config.hidden, {}, tensors, store, weights);
}

std::optional<ModelConfig> FindDraftHead(const ModelConfig& config, const Tensors& tensors) {
  const LayerConfig& layer = DraftLayerOf(config);
  const bool plain = !layer.borrows_keys() && layer.input.width == 0 && config.positions == 0 &&
                     config.segments == 0 && config.norms.place != NormPlace::kAfter;
  if (!config.generates() || !plain || !FindDraftHeadNames(config, tensors)) return std::nullopt;
  ModelConfig head = config;
  head.layers = {layer};
  head.joins_hidden = true;
  return head;
}

absl::StatusOr<ModelWeights> LoadDraftHead(const ModelConfig& config, int max_rows,
                                           Tensors& tensors, kernels::WeightStore& store,
                                           kernels::Quantization quantization) {
  const DraftHeadNames names = FindDraftHeadNames(config, tensors).value_or(DraftHeadNames());
  const WeightLoader loader = {
      .tensors = tensors,
      .store = store,
      .names = config.names,
      .norms = config.norms,
      .quantization_of = [quantization](const std::string& /*tensor*/,
                                        DType /*dtype*/) { return quantization; },
      .max_rows = max_rows};
  const int hidden = config.hidden;
  ModelWeights weights = {.hidden = hidden, .place = config.place};
  ASSIGN_OR_RETURN(weights.token_norm, loader.LoadNorm(names.token_norm, hidden));
  ASSIGN_OR_RETURN(weights.hidden_norm, loader.LoadNorm(names.hidden_norm, hidden));
  ASSIGN_OR_RETURN(weights.join, loader.LoadShare(CutOf(hidden, config.place).own,
                                                  {{names.join, hidden}}, 2 * hidden));
  ASSIGN_OR_RETURN(weights.final_norm, loader.LoadNorm(names.final_norm, hidden));
  for (const char* copy : {"embed_tokens.", "shared_head.head.", "nextn."}) {
    tensors.Skip(names.layer + copy);
  }
  Norm none;
  RETURN_IF_ERROR(weights.layers.emplace_back(DraftLayerOf(config), hidden, config.place)
                      .Load(loader, names.layer, none, loader));
  return weights;
}

void ChooseLayerNames(const Tensors& tensors, TensorNames& names) {
  for (const std::string_view base : names.bases) {
    const std::string first = Cat(base, names.other_layers, "0.", names.norms[0], ".weight");
    if (!names.other_layers.empty() && tensors.Has(first)) names.layers = names.other_layers;
  }
}

bool HasOwnHead(const ModelConfig& config, const Tensors& tensors) {
  return tensors.Has(HeadName(config.names, tensors) + ".weight");
}

}  // namespace sardine::model
