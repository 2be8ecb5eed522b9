#include "engine/model/families/families.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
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
});

absl::StatusOr<const Family*> FindFamily(const Json& value) {
  ASSIGN_OR_RETURN(const std::string type, value.String());
  const auto* family = std::ranges::find(kFamilies, type, &Family::type);
  if (family != kFamilies.end()) return *family;
  const auto add_type = [](std::string* out, const Family* known) { out->append(known->type); };
  return Unsupported(value.Where(), " = ", Quote(type), " is not supported; the types are ",
                     absl::StrJoin(kFamilies, ", ", add_type));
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
                       config.encoder ? "masked words or sequence classification" : "generation");
  }));
  if (config.head != Head::kClassifier) return absl::OkStatus();
  const int64_t named = json["id2label"].IsNull() ? 2 : std::ssize(json["id2label"]);
  ASSIGN_OR_RETURN(const int64_t labels, json["num_labels"].IntOr(named, 0, INT32_MAX));
  if (labels == 1) return absl::OkStatus();
  return Unsupported(json["id2label"].Where(), ": a classifier with ", labels,
                     " labels is not supported; a reranker has 1");
}

// States are kept in the blocks of the KV cache, whose size attention sets.
absl::Status CheckAttends(const Json& where, const ModelConfig& config) {
  if (std::ranges::any_of(config.layers, &LayerConfig::attends)) return absl::OkStatus();
  return Unsupported(where.Where(), ": a model with no attention layer is not supported");
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const Json& json) {
  ASSIGN_OR_RETURN(const Family* family, FindFamily(json["model_type"]));
  ModelConfig config = {.family = std::string(family->type), .encoder = family->encoder};
  RETURN_IF_ERROR(ReadHead(json, *family, config));
  RETURN_IF_ERROR(RefuseForAll(json));
  if (!family->ignores_auto_map) RETURN_IF_ERROR(RefuseSettings(json, {{{"auto_map", ""}}}));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"is_causal", config.encoder ? "false" : "true"}}}));
  RETURN_IF_ERROR(family->read(json, config));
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
    const std::vector<std::string> own = absl::StrSplit(std::string(family->gguf_architecture), ' ');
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
