#include "engine/model/families/common/family.h"

#include <array>

#include "engine/model/unsupported_settings.h"

namespace sardine::model {

absl::Status RefuseForAll(const Json& json) {
  static constexpr auto kSettings = std::to_array<UnsupportedSetting>({
      {"per_layer_config", ""},
      {"pruned_heads", ""},
      {"add_cross_attention", "false"},
      {"is_encoder_decoder", "false"},
      // These two send transformers to other files.
      {"configuration_files", ""},
      {"transformers_weights", "\"model.safetensors\""},
  });
  return RefuseSettings(json, kSettings);
}

absl::StatusOr<Json> TextConfigOf(const Json& json) {
  Json text = json["text_config"];
  RETURN_IF_ERROR(RefuseForAll(text));
  RETURN_IF_ERROR(RefuseSettings(text, {{{"is_causal", "true"}}}));
  return text;
}

}  // namespace sardine::model
