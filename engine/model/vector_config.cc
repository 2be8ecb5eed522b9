#include "engine/model/vector_config.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/file.h"
#include "base/file_name.h"
#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

namespace fs = std::filesystem;
using Over = VectorConfig::Over;

constexpr int64_t kMaxModulesBytes = 1 << 20;
constexpr size_t kMaxModules = 16;
constexpr int64_t kMaxInputTokens = 1 << 20;  // An input may have to fit in one step.

struct PoolingMode {
  std::string_view name;
  std::string_view old_key;  // Of the switch that older files have for it.
  bool supported;
  Over over = Over::kAll;
  kernels::Pooling pooling = kernels::Pooling::kMean;
};

constexpr auto kModes = std::to_array<PoolingMode>({
    {"cls", "pooling_mode_cls_token", true, Over::kFirst},
    {"mean", "pooling_mode_mean_tokens", true},
    {"max", "pooling_mode_max_tokens", true, Over::kAll, kernels::Pooling::kMax},
    {"lasttoken", "pooling_mode_lasttoken", true, Over::kLast},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", false},
    {"weightedmean", "pooling_mode_weightedmean_tokens", false},
});

constexpr auto kPlainModule = std::to_array<UnsupportedSetting>({
    {"module_input_name", "\"sentence_embedding\""},
    {"module_output_name", "\"sentence_embedding\""},
    {"use_residual", "false"},
});

constexpr auto kPlainTransformer = std::to_array<UnsupportedSetting>({
    {"processing_kwargs", ""},
    {"query_length", ""},
    {"document_length", ""},
    {"query_expansion", ""},
    {"tokenizer_name_or_path", ""},
    {"model_args", ""},
    {"model_kwargs", ""},
    {"tokenizer_args", ""},
    {"processor_kwargs", ""},
    {"config_args", ""},
    {"config_kwargs", ""},
});

// "torch.nn.modules.linear.Identity" gives "Identity". Empty for a class from another package.
absl::StatusOr<std::string> ClassOf(const Json& value, std::string_view package) {
  ASSIGN_OR_RETURN(const std::string path, value.String());
  return path.starts_with(Cat(package, ".")) ? path.substr(path.rfind('.') + 1) : "";
}

absl::Status NotSupported(const Json& value, std::string_view hint) {
  return Unsupported(value.Where(), " = ", value.Brief(), " is not supported; ", hint);
}

absl::Status UseMode(const Json& source, std::string_view name, VectorConfig& out) {
  const auto* mode = std::ranges::find(kModes, name, &PoolingMode::name);
  if (mode == kModes.end() || !mode->supported) {
    return Unsupported(source.Where(), ": the pooling ", Quote(name),
                       " is not supported; it must be one of cls, mean, max and lasttoken");
  }
  out.over = mode->over;
  out.pooling = mode->pooling;
  return absl::OkStatus();
}

absl::Status ReadPooling(const Json& json, VectorConfig& out) {
  const Json named = json["pooling_mode"];
  std::string name;
  const auto add = [&](std::string_view mode) { name += Cat(name.empty() ? "" : "+", mode); };
  const auto add_named = [&](const Json& value) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string mode, value.String());
    add(mode);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(named.IsString() ? add_named(named) : named.ForEach(add_named));
  for (const PoolingMode& mode : kModes) {
    ASSIGN_OR_RETURN(const bool on, json[mode.old_key].BoolOr(false));
    if (on && named.IsNull()) add(mode.name);
  }
  RETURN_IF_ERROR(UseMode(json, name.empty() ? "mean" : name, out));
  const bool has_prompt =
      std::ranges::any_of(out.prompts, [](const auto& entry) { return !entry.second.empty(); });
  if (!has_prompt || out.over == Over::kLast) return absl::OkStatus();
  return RefuseSettings(json, {{{"include_prompt", "true"}}});
}

absl::Status ReadDense(const Json& json, const std::string& folder, VectorConfig& out) {
  RETURN_IF_ERROR(RefuseSettings(json, kPlainModule));
  VectorConfig::Dense dense = {.folder = folder, .activation = kernels::Activation::kTanh};
  ASSIGN_OR_RETURN(dense.outputs, json["out_features"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(dense.biased, json["bias"].BoolOr(true));
  if (const Json function = json["activation_function"]; !function.IsNull()) {
    ASSIGN_OR_RETURN(const std::string name, ClassOf(function, "torch"));
    if (name == "Identity") {
      dense.activation = kernels::Activation::kNone;
    } else if (name == "GELU") {
      dense.activation = kernels::Activation::kGelu;
    } else if (name != "Tanh") {
      return NotSupported(function, "it must be Identity, Tanh or GELU");
    }
  }
  out.dimensions = dense.outputs;
  out.dense.push_back(std::move(dense));
  return absl::OkStatus();
}

absl::Status ReadLogitScore(const Json& json, const ModelConfig& config, VectorConfig& out) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"module_input_name", R"("causal_logits")"}}}));
  if (config.logit_softcap != 0 || config.logit_divisor != 1) {
    return Unsupported(json.Where(),
                       ": LogitScore is not supported for logits that are capped or scaled");
  }
  const int64_t last = config.vocabulary - 1;
  ASSIGN_OR_RETURN(out.logits_of.emplace_back(), json["true_token_id"].Int(0, last));
  if (const Json other = json["false_token_id"]; !other.IsNull()) {
    ASSIGN_OR_RETURN(out.logits_of.emplace_back(), other.Int(0, last));
  }
  return absl::OkStatus();
}

// The order is Transformer, Pooling, any Dense, and perhaps Normalize. A classifier has the first,
// and a language model that reranks has LogitScore after that.
absl::Status ReadModules(const fs::path& folder, const ModelConfig& config, VectorConfig& out) {
  const fs::path path = folder / "modules.json";
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxModulesBytes));
  ASSIGN_OR_RETURN(const Json modules, Json::Parse(text, path.string()));
  const bool reranks = out.use != VectorConfig::Use::kEmbedding;
  const bool by_logits = reranks && !config.classifies();
  size_t count = 0;
  std::set<std::string> names;
  RETURN_IF_ERROR(modules.ForEach([&](const Json& module) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string kind, ClassOf(module["type"], "sentence_transformers"));
    ASSIGN_OR_RETURN(const std::string place, module["path"].StringOr(""));
    if (!place.empty() && !StaysInFolder(place)) {
      return Invalid(module["path"].Where(), " leads outside the folder");
    }
    // In sentence-transformers, the later of two with one name would replace the earlier.
    if (!module["name"].IsNull() && !names.insert(module["name"].Compact()).second) {
      return Invalid(module["name"].Where(), " = ", module["name"].Brief(), " is there twice");
    }
    if (++count == 1 && kind == "Transformer") {
      return place.empty() ? absl::OkStatus() : NotSupported(module["path"], "it must be empty");
    }
    const bool goes_on = !reranks && !out.normalize && count <= kMaxModules;
    const fs::path settings = folder / place / "config.json";
    if (by_logits && count == 2 && kind == "LogitScore") {
      ASSIGN_OR_RETURN(const Json json, Json::Load(settings));
      return ReadLogitScore(json, config, out);
    }
    if (goes_on && count > 2 && kind == "Normalize") {
      out.normalize = true;
      ASSIGN_OR_RETURN(const Json json, Json::LoadIfPresent(settings));
      return RefuseSettings(json, kPlainModule);
    }
    if (goes_on && count > 1 && kind == (count == 2 ? "Pooling" : "Dense")) {
      ASSIGN_OR_RETURN(const Json json, Json::Load(settings));
      return count == 2 ? ReadPooling(json, out) : ReadDense(json, place, out);
    }
    return NotSupported(module["type"],
                        reranks ? "a reranker has only its Transformer, and perhaps LogitScore"
                                : "the modules are Transformer, Pooling, any Dense, and Normalize");
  }));
  if (count >= (config.classifies() ? 1 : 2)) return absl::OkStatus();
  return Invalid(path.string(), " must list a Transformer",
                 by_logits ? " and a LogitScore"
                 : reranks ? ""
                           : " and a Pooling");
}

absl::Status ReadPrompts(const Json& settings, const Json& name, VectorConfig& out) {
  RETURN_IF_ERROR(RefuseSettings(settings, {{{"truncate_dim", ""}}}));
  RETURN_IF_ERROR(settings["prompts"].ForEachMember(
      [&](const std::string& key, const Json& prompt) -> absl::Status {
        ASSIGN_OR_RETURN(out.prompts[key], prompt.StringOr(""));
        return absl::OkStatus();
      }));
  ASSIGN_OR_RETURN(out.default_prompt, name.StringOr(""));
  if (name.IsNull() || out.prompts.contains(out.default_prompt)) return absl::OkStatus();
  return Invalid(name.Where(), " = ", name.Brief(), " is not one of the prompts");
}

// The settings of the Transformer module are in the first of these files that is not empty.
absl::StatusOr<Json> LoadTransformerSettings(const fs::path& folder) {
  for (const char* family :
       {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
    ASSIGN_OR_RETURN(Json json,
                     Json::LoadIfPresent(folder / Cat("sentence_", family, "_config.json")));
    if (json.size() > 0) return json;
  }
  return Json();
}

// What a Transformer module hands on.
struct TransformerTask {
  std::string_view name;
  std::string_view method_output;
  std::string_view module_output;
};

constexpr TransformerTask kRowsTask = {R"("feature-extraction")", R"("last_hidden_state")",
                                       R"("token_embeddings")"};
constexpr TransformerTask kScoresTask = {R"("sequence-classification")", R"("logits")",
                                         R"("scores")"};
constexpr TransformerTask kLogitsTask = {R"("text-generation")", R"("logits")",
                                         R"("causal_logits")"};

// Only a reranker's pairs may go through the chat template.
absl::Status ReadTransformer(const Json& json, const TransformerTask& task, VectorConfig& out) {
  RETURN_IF_ERROR(RefuseSettings(json, kPlainTransformer));
  RETURN_IF_ERROR(RefuseSettings(
      json, {{{"transformer_task", task.name}, {"module_output_name", task.module_output}}}));
  const Json modalities = json["modality_config"];
  if (out.use != VectorConfig::Use::kReranking) {
    RETURN_IF_ERROR(RefuseSettings(modalities, {{{"message", ""}}}));
  }
  out.pairs_by_template = modalities["message"].size() > 0;
  return RefuseSettings(modalities[out.pairs_by_template ? "message" : "text"],
                        {{{"method", R"("forward")"},
                          {"method_output_name", task.method_output},
                          {"format", R"("flat")"}}});
}

absl::Status ReadInputLimit(const fs::path& folder, const Json& json, const ModelConfig& config,
                            VectorConfig& out) {
  ASSIGN_OR_RETURN(const Json tokenizer, Json::LoadIfPresent(folder / "tokenizer_config.json"));
  // A tokenizer with no limit of its own says 1e30, or Infinity.
  const Json own = tokenizer[tokenizer.Has("model_max_length") ? "model_max_length" : "max_len"];
  const Json limit = json["max_seq_length"].IsNull() ? own : json["max_seq_length"];
  ASSIGN_OR_RETURN(const double tokens,
                   (limit.Brief() == "Infinity" ? Json() : limit).NumberOr(kMaxInputTokens));
  if (tokens < 1) return Invalid(limit.Where(), " must be at least 1, not ", limit.Brief());
  out.max_tokens =
      static_cast<int32_t>(std::min<double>(tokens, std::min(config.context, kMaxInputTokens)));
  return absl::OkStatus();
}

absl::Status ReadClassifier(const Json& json, const ModelConfig& config, VectorConfig& out) {
  using Scores = VectorConfig::Scores;
  out.dimensions = static_cast<int>(config.classifier.labels.size());
  const Json problem = json["problem_type"];
  ASSIGN_OR_RETURN(const std::string kind, problem.StringOr("single_label_classification"));
  if (kind == "multi_label_classification" || kind == "single_label_classification") {
    out.scores = kind[0] == 'm' || out.dimensions == 1 ? Scores::kSigmoid : Scores::kSoftmax;
  } else if (kind != "regression") {
    return NotSupported(problem, "it must be regression, or single_ or multi_label_classification");
  }
  if (config.head == Head::kTokenClassifier) {
    out.use = VectorConfig::Use::kClassifyingTokens;
    out.over = Over::kEach;
    return absl::OkStatus();
  }
  out.use = out.dimensions == 1 ? VectorConfig::Use::kReranking : VectorConfig::Use::kClassifying;
  if (!config.encoder) {
    const Json text = json.Has("text_config") ? json["text_config"] : json;
    ASSIGN_OR_RETURN(out.padding_id, text["pad_token_id"].IntOr(-1, -1, kMaxWidth));
    return absl::OkStatus();
  }
  const std::string_view key = config.classifier.pooling_key;
  ASSIGN_OR_RETURN(const std::string mode, (key.empty() ? Json() : json[key]).StringOr("cls"));
  return UseMode(json[key], mode, out);
}

// The function of a reranker's score has been kept in three places, the newest first.
absl::Status ReadScoreFunction(const Json& newest, const Json& json, VectorConfig& out) {
  out.sigmoid = true;
  for (const Json& function : {newest, json["sentence_transformers"]["activation_fn"],
                               json["sbert_ce_default_activation_function"]}) {
    if (function.IsNull()) continue;
    ASSIGN_OR_RETURN(const std::string name, ClassOf(function, "torch"));
    out.sigmoid = name == "Sigmoid";
    if (out.sigmoid || name == "Identity") break;
    return NotSupported(function, "it must be Identity or Sigmoid");
  }
  return absl::OkStatus();
}

absl::Status Read(const fs::path& folder, const Json& json, const ModelConfig& config,
                  VectorConfig& out) {
  ASSIGN_OR_RETURN(const Json settings,
                   Json::LoadIfPresent(folder / "config_sentence_transformers.json"));
  ASSIGN_OR_RETURN(const Json transformer, LoadTransformerSettings(folder));
  const bool has_modules = Exists(folder / "modules.json");
  const bool by_logits = has_modules && config.generates() &&
                         transformer["transformer_task"].Brief() == kLogitsTask.name;
  const bool reranks = config.classifies() || by_logits;
  if (config.classifies()) RETURN_IF_ERROR(ReadClassifier(json, config, out));
  if (by_logits) {
    out.use = VectorConfig::Use::kReranking;
    out.dimensions = 1;
  }
  const Json kind = settings["model_type"];
  const std::string own_kind = reranks ? "CrossEncoder" : "SentenceTransformer";
  ASSIGN_OR_RETURN(const std::string saved_as, kind.StringOr("SentenceTransformer"));
  if (has_modules && !kind.IsNull() && saved_as != own_kind) {
    return NotSupported(kind, Cat("with this config.json it must be ", own_kind));
  }
  // Only a model that sentence-transformers saved gets the settings that apply unasked.
  const auto if_saved = [&](const Json& value) {
    if (value.IsNull() || (has_modules && saved_as == own_kind)) return value;
    out.warnings.push_back(Cat(value.Where(), " is ignored, as in sentence-transformers, without ",
                               has_modules ? "a model_type of CrossEncoder" : "modules.json"));
    return Json();
  };
  RETURN_IF_ERROR(ReadTransformer(transformer,
                                  by_logits ? kLogitsTask
                                  : reranks ? kScoresTask
                                            : kRowsTask,
                                  out));
  RETURN_IF_ERROR(ReadPrompts(settings, if_saved(settings["default_prompt_name"]), out));
  RETURN_IF_ERROR(ReadInputLimit(folder, transformer, config, out));
  ASSIGN_OR_RETURN(out.lowercase, if_saved(transformer["do_lower_case"]).BoolOr(false));
  if (out.use == VectorConfig::Use::kReranking) {
    RETURN_IF_ERROR(ReadScoreFunction(if_saved(settings["activation_fn"]), json, out));
  }
  return has_modules ? ReadModules(folder, config, out) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<VectorConfig> ReadVectorConfig(const fs::path& folder, const Json& json,
                                              const ModelConfig& config) {
  VectorConfig vectors = {.over = config.encoder ? Over::kAll : Over::kLast,
                          .dimensions = config.hidden};
  absl::Status status = Read(folder, json, config, vectors);
  if (status.ok()) return vectors;
  if (!config.generates()) return status;
  return VectorConfig{.status = absl::FailedPreconditionError(status.message())};
}

}  // namespace sardine::model
