#include "engine/model/families/families.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/model/families/common/unserved.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

#define SARDINE_ADDRESS_OF(name) &(name),
constexpr std::array kFamilies = {SARDINE_FAMILIES(SARDINE_ADDRESS_OF)};
#undef SARDINE_ADDRESS_OF

// The rest of an architecture's name. An encoder's head for masked words is left unused.
struct Architecture {
  std::string_view suffix;
  bool encoder;
  Head head;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"ForCausalLM", false, Head::kLanguage},
    {"LMHeadModel", false, Head::kLanguage},
    {"ForConditionalGeneration", false, Head::kLanguage},
    {"Model", false, Head::kNone},
    {"TextModel", false, Head::kNone},
    {"Model", true, Head::kNone},
    {"ForMaskedLM", true, Head::kNone},
    {"ForPreTraining", true, Head::kNone},
    {"ForSequenceClassification", true, Head::kClassifier},
    {"ForSequenceClassification", false, Head::kClassifier},
    {"ForTokenClassification", true, Head::kTokenClassifier},
});

absl::StatusOr<const Family*> FindFamily(const Json& json) {
  const Json value = json["model_type"];
  ASSIGN_OR_RETURN(const std::string type, value.String());
  const auto* family = std::ranges::find(kFamilies, type, &Family::type);
  if (family != kFamilies.end()) return *family;
  const auto add_type = [](std::string* out, const Family* known) { out->append(known->type); };
  return Unsupported(
      value.Where(), " = ", Quote(type), " is not supported", WhatIsLacking(json),
      "; docs/models.md describes the types that are: ", absl::StrJoin(kFamilies, ", ", add_type));
}

absl::Status ReadLabels(const Json& json, ClassifierConfig& classifier) {
  constexpr int64_t kMaxLabels = 1 << 16;
  const Json names = json["id2label"];
  ASSIGN_OR_RETURN(const int64_t count,
                   json["num_labels"].IntOr(names.IsNull() ? 2 : std::ssize(names), 1, kMaxLabels));
  if (count < 1 || count > kMaxLabels) {
    return Invalid(names.Where(), " must have from 1 to ", kMaxLabels, " labels");
  }
  classifier.labels.resize(count);
  for (int64_t i = 0; i < count; ++i) classifier.labels[i] = Cat("LABEL_", i);
  if (std::ssize(names) != count) return absl::OkStatus();  // As in transformers.
  return names.ForEachMember([&](const std::string& key, const Json& name) -> absl::Status {
    int64_t id = 0;
    if (!absl::SimpleAtoi(key, &id) || id < 0 || id >= count) {
      return Invalid(name.Where(), ": the ids must be from 0 to ", count - 1);
    }
    ASSIGN_OR_RETURN(classifier.labels[id], name.IsString() ? name.String() : name.Compact());
    return absl::OkStatus();
  });
}

// A decoder's scores come straight from its last token, and a token's from its own row, unless the
// family has a hidden layer with a norm.
void NameClassifier(ModelConfig& config) {
  TensorNames& names = config.names;
  if (config.head == Head::kClassifier && names.classifier.empty()) {
    names.classifier = "score";
    config.classifier.output_bias = false;
  } else if (config.head == Head::kTokenClassifier && names.classifier_norm.empty()) {
    names.classifier_hidden = "";
    names.classifier = "classifier";
  }
}

absl::Status ReadHead(const Json& json, const Family& family, ModelConfig& config) {
  config.head = config.encoder ? Head::kNone : Head::kLanguage;
  RETURN_IF_ERROR(json["architectures"].ForEach([&](const Json& name) {
    for (const auto& [suffix, encoder, head] : kArchitectures) {
      if (encoder != config.encoder) continue;
      // Trainers put words of their own in front, as in FSDPLlamaForCausalLM.
      const std::string usual = Cat(family.class_prefix, suffix);
      if (!absl::EndsWithIgnoreCase(name.String().value_or(""), usual)) continue;
      config.head = head;
      return absl::OkStatus();
    }
    return Unsupported(name.Where(), " = ", name.Brief(), " is not supported; a ", family.type,
                       " model must be a bare one or have a head for ",
                       config.encoder ? "masked words, or sequence or token classification"
                                      : "generation or sequence classification");
  }));
  return config.classifies() ? ReadLabels(json, config.classifier) : absl::OkStatus();
}

// States are kept in the blocks of the KV cache, whose size attention sets.
absl::Status CheckAttends(const Json& where, const ModelConfig& config) {
  if (std::ranges::any_of(config.layers, &LayerConfig::attends)) return absl::OkStatus();
  return Unsupported(where.Where(), ": a model with no attention layer is not supported");
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const Json& json) {
  ASSIGN_OR_RETURN(const Family* family, FindFamily(json));
  ModelConfig config = {.family = std::string(family->type), .encoder = family->encoder};
  RETURN_IF_ERROR(ReadHead(json, *family, config));
  RETURN_IF_ERROR(RefuseForAll(json, family->layers_differ));
  if (!family->ignores_auto_map) RETURN_IF_ERROR(RefuseSettings(json, {{{"auto_map", ""}}}));
  RETURN_IF_ERROR(family->read(json, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"is_causal", config.encoder ? "false" : "true"}}}));
  NameClassifier(config);
  RETURN_IF_ERROR(CheckAttends(json, config));
  for (const Rope& rope : config.ropes) {
    if (rope.short_context == 0 || rope.short_context == config.ShortContext()) continue;
    return Unsupported(json.Where(), ": LongRoPE with another original_max_position_embeddings ",
                       "for each layer type is not supported");
  }
  return config;
}

absl::StatusOr<GgufModel> ReadGgufModel(const Json& metadata, Tensors& tensors) {
  RETURN_IF_ERROR(RefuseSettings(metadata, {{{"general.type", R"("model")"}}}));
  const Json value = metadata["general.architecture"];
  ASSIGN_OR_RETURN(const std::string architecture, value.String());
  std::vector<std::string> known;
  for (const Family* family : kFamilies) {
    if (family->read_gguf == nullptr) continue;
    const std::vector<std::string> own =
        absl::StrSplit(std::string(family->gguf_architecture), ' ');
    known.insert(known.end(), own.begin(), own.end());
    if (std::ranges::count(own, architecture) == 0) continue;
    GgufModel gguf = {.keys = {metadata, architecture},
                      .tensors = tensors,
                      .config = {.family = std::string(family->type), .encoder = family->encoder}};
    RETURN_IF_ERROR(family->read_gguf(gguf));
    RETURN_IF_ERROR(gguf.keys.RefuseUnread());
    RETURN_IF_ERROR(CheckAttends(metadata, gguf.config));
    return gguf;
  }
  return Unsupported(value.Where(), " = ", value.Brief(),
                     " is not supported; the architectures are ", absl::StrJoin(known, ", "));
}

}  // namespace sardine::model
