// To add a family, write a file in this folder that defines its Family, and add a line to the list.
// The build finds the file by itself.
#pragma once

#include "engine/model/families/common/family.h"

// clang-format off
#define SARDINE_FAMILIES(EACH) \
  EACH(kLlama) \
  EACH(kMistral) \
  EACH(kMinistral3) \
  EACH(kMistral3) \
  EACH(kMixtral) \
  EACH(kIdefics3) \
  EACH(kSmolVlm) \
  EACH(kQwen2) \
  EACH(kQwen25Vl) \
  EACH(kQwen3) \
  EACH(kQwen3Moe) \
  EACH(kQwen3Vl) \
  EACH(kQwen3VlMoe) \
  EACH(kQwen3Next) \
  EACH(kQwen35) \
  EACH(kQwen35Text) \
  EACH(kQwen35Moe) \
  EACH(kQwen35MoeText) \
  EACH(kSmolLm3) \
  EACH(kPhi3) \
  EACH(kGemma2) \
  EACH(kGemma3Text) \
  EACH(kGemma3) \
  EACH(kGemma4Text) \
  EACH(kGemma4) \
  EACH(kGranite) \
  EACH(kGraniteHybrid) \
  EACH(kLfm2) \
  EACH(kLfm2Moe) \
  EACH(kNemotronH) \
  EACH(kGptOss) \
  EACH(kOlmo2) \
  EACH(kOlmo3) \
  EACH(kGlm4) \
  EACH(kGlm4Moe) \
  EACH(kMiniMaxM2) \
  EACH(kDeepSeekV2) \
  EACH(kDeepSeekV3) \
  EACH(kGlm4MoeLite) \
  EACH(kKimiK2) \
  EACH(kKimiK25) \
  EACH(kGpt2) \
  EACH(kBert) \
  EACH(kRoberta) \
  EACH(kXlmRoberta) \
  EACH(kMpNet) \
  EACH(kDistilBert) \
  EACH(kNomicBert) \
  EACH(kModernBert)
// clang-format on

namespace sardine::model {

#define SARDINE_DECLARE_FAMILY(name) extern const Family name;
SARDINE_FAMILIES(SARDINE_DECLARE_FAMILY)
#undef SARDINE_DECLARE_FAMILY

// Reads a config.json as transformers would. A setting that would change the answer and that we do
// not implement is refused by name.
absl::StatusOr<ModelConfig> ReadModelConfig(const Json& json);

// The same for a GGUF file's metadata, and the tensors that it has.
absl::StatusOr<GgufModel> ReadGgufModel(const Json& metadata, Tensors& tensors);

}  // namespace sardine::model
