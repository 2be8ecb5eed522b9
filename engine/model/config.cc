#include "engine/model/config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "engine/model/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

struct Family {
  std::string_view type;
  std::string_view class_prefix;  // Of its architectures in transformers.
  Naming naming;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", "Llama", Naming::kLlama},
    {"mistral", "Mistral", Naming::kLlama},
    {"qwen2", "Qwen2", Naming::kLlama},
    {"qwen3", "Qwen3", Naming::kLlama},
    {"qwen3_moe", "Qwen3Moe", Naming::kLlama},
    {"smollm3", "SmolLM3", Naming::kLlama},
    {"phi3", "Phi3", Naming::kPhi3},
    {"gemma2", "Gemma2", Naming::kGemma},
    {"gemma3_text", "Gemma3", Naming::kGemma},
    {"gemma3", "Gemma3", Naming::kGemma},
    {"gpt2", "GPT2", Naming::kGpt2},
    {"bert", "Bert", Naming::kBert},
    {"roberta", "Roberta", Naming::kRoberta},
    {"xlm-roberta", "XLMRoberta", Naming::kRoberta},
    {"modernbert", "ModernBert", Naming::kModernBert},
});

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

constexpr auto kUnsupported = std::to_array<UnsupportedSetting>({
    {"quantization_config", ""},
    {"compression_config", ""},
    {"per_layer_config", ""},
    {"pruned_heads", ""},
    {"add_cross_attention", "false"},
    {"is_encoder_decoder", "false"},
    // These two send transformers to other files.
    {"configuration_files", ""},
    {"transformers_weights", "\"model.safetensors\""},
});

absl::StatusOr<const Family*> FindFamily(const Json& value) {
  ASSIGN_OR_RETURN(const std::string type, value.String());
  const auto* family = std::ranges::find(kFamilies, type, &Family::type);
  if (family != kFamilies.end()) return family;
  const auto add_type = [](std::string* out, const Family& known) { out->append(known.type); };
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

absl::Status ReadFamily(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"is_causal", config.encoder ? "false" : "true"}}}));
  if (config.naming == Naming::kGpt2) return ReadGpt2(json, config);
  if (config.naming == Naming::kModernBert) return ReadModernBert(json, config);
  if (config.encoder) return ReadBert(json, config);
  if (config.family != "gemma3") return ReadLlamaLike(json, config);
  // Of a Gemma 3 that also sees images, we run the language model.
  const Json text = json["text_config"];
  RETURN_IF_ERROR(RefuseSettings(text, kUnsupported));
  RETURN_IF_ERROR(RefuseSettings(text, {{{"is_causal", "true"}}}));
  return ReadLlamaLike(text, config);
}

}  // namespace

int32_t ModelConfig::ShortContext() const {
  int32_t longest = 0;
  for (const Rope& rope : ropes) longest = std::max(longest, rope.short_context);
  return longest;
}

absl::StatusOr<ModelConfig> ReadModelConfig(const Json& json) {
  ASSIGN_OR_RETURN(const Family* family, FindFamily(json["model_type"]));
  const Naming naming = family->naming;
  ModelConfig config = {.family = std::string(family->type),
                        .naming = naming,
                        .encoder = naming == Naming::kBert || naming == Naming::kRoberta ||
                                   naming == Naming::kModernBert};
  RETURN_IF_ERROR(ReadHead(json, *family, config));
  RETURN_IF_ERROR(RefuseSettings(json, kUnsupported));
  // Phi-3's checkpoints still carry the code that transformers has since taken in.
  if (naming != Naming::kPhi3) RETURN_IF_ERROR(RefuseSettings(json, {{{"auto_map", ""}}}));
  RETURN_IF_ERROR(ReadFamily(json, config));
  for (const Rope& rope : config.ropes) {
    if (rope.short_context == 0 || rope.short_context == config.ShortContext()) continue;
    return Unsupported(json.Where(), ": LongRoPE with another original_max_position_embeddings ",
                       "for each layer type is not supported");
  }
  return config;
}

}  // namespace sardine::model
