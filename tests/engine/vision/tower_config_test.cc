#include "engine/vision/tower_config.h"

#include "absl/strings/str_replace.h"
#include "tests/engine/vision/made_up_tower.h"
#include "tests/support/status_matchers.h"

namespace sardine::vision {
namespace {

struct Refusal {
  std::string_view family;
  std::string setting;  // It takes the place of any in the family's vision_config.
  std::string message;
};

TEST(TowerConfig, NamesWhatItRefuses) {
  const std::vector<Refusal> refusals = {
      {"idefics3", R"("num_channels": 4)", "vision_config.num_channels = 4 is not supported"},
      {"idefics3", R"("hidden_act": "mish")", "vision_config.hidden_act"},
      {"idefics3", R"("num_attention_heads": 5)", "vision_config.num_attention_heads (5)"},
      {"idefics3", R"("patch_size": [2, 2])", "vision_config.patch_size must be"},
      {"gemma3", R"("image_size": 18)", "mm_tokens_per_image (16) must cut"},
      {"gemma3", R"("model_type": "clip_vision_model")", "vision_config.model_type"},
      {"qwen2_5_vl", R"("window_size": 3)", "vision_config.window_size (3)"},
      {"qwen2_5_vl", R"("out_hidden_size": 11)", "vision_config.out_hidden_size (11)"},
      {"qwen2_5_vl", R"("rope_parameters": {"rope_type": "yarn"})", "rope_parameters.rope_type"},
      {"qwen3_vl", R"("num_heads": 2)", "their rotation needs a multiple of 4"},
      {"qwen3_vl", R"("num_position_embeddings": 24)", "(24) must be a square"},
      {"qwen3_vl", R"("deepstack_visual_indexes": [1, 0])", "deepstack_visual_indexes must rise"},
      {"qwen3_vl", R"("deepstack_visual_indexes": [2])", "below the depth of 2"},
      {"gemma4", R"("attention_bias": true)", "vision_config.attention_bias = true"},
      {"gemma4", R"("hidden_activation": "silu")", "not supported with use_clipped_linears"},
      {"gemma4", R"("num_key_value_heads": 3)", "vision_config.num_key_value_heads (3)"},
      {"gemma4", R"("partial_rotary_factor": 0.5)", "vision_config.partial_rotary_factor"},
  };
  const std::vector<MadeUpFamily> families = MadeUpFamilies();
  for (const auto& [family, setting, message] : refusals) {
    const std::string plain(std::ranges::find(families, family, &MadeUpFamily::name)->config);
    const std::string text = absl::StrReplaceAll(plain, {{"}}", Cat(", ", setting, "}}")}});
    ASSERT_OK_AND_ASSIGN(const Json json, Json::Parse(text, "config.json"));
    EXPECT_THAT(ErrorOf(ReadTowerConfig(json, kMadeUpHidden)), testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace sardine::vision
