#include "engine/model/families/common/family.h"

#include <array>

#include "engine/model/unsupported_settings.h"

namespace sardine::model {

absl::Status RefuseForAll(const Json& json, bool layers_differ) {
  static constexpr auto kSettings = std::to_array<UnsupportedSetting>({
      {"pruned_heads", ""},
      {"add_cross_attention", "false"},
      {"is_encoder_decoder", "false"},
      // These two send transformers to other files.
      {"configuration_files", ""},
      {"transformers_weights", "\"model.safetensors\""},
  });
  if (!layers_differ) RETURN_IF_ERROR(RefuseSettings(json, {{{"per_layer_config", ""}}}));
  return RefuseSettings(json, kSettings);
}

absl::StatusOr<Json> TextConfigOf(const Json& json, bool layers_differ) {
  Json text = json["text_config"];
  RETURN_IF_ERROR(RefuseForAll(text, layers_differ));
  RETURN_IF_ERROR(RefuseSettings(text, {{{"is_causal", "true"}}}));
  return text;
}

}  // namespace sardine::model
