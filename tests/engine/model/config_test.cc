// tests/e2e/test_families.py holds what these settings compute to transformers.
#include "engine/model/families/families.h"

#include "engine/model/generation_config.h"
#include "tests/support/status_matchers.h"

namespace sardine::model {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A later key replaces an earlier one.
absl::StatusOr<ModelConfig> Read(std::string_view type, std::string_view members = R"("a": 0)") {
  const std::string text =
      Cat(R"({"model_type": ")", type, R"(", "vocab_size": 50, "hidden_size": 48,
      "intermediate_size": 8, "num_hidden_layers": 6, "num_attention_heads": 4,
      "num_key_value_heads": 2, )",
          members, "}");
  return ReadModelConfig(Json::Parse(text, "config.json").value());
}

TEST(ModelConfig, ThreeSpellingsOfRopeAgree) {
  const Rope old =
      Read("llama", R"("rope_theta": 250000, "rope_scaling": {"type": "linear", "factor": 2})")
          ->ropes[0];
  EXPECT_EQ(old.frequencies[0], 0.5F);
  EXPECT_FLOAT_EQ(old.frequencies[3], 0.001F);
  for (const char* members :
       {R"("rope_theta": 250000.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0})",
        R"("rope_scaling": null,
              "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 250000})"}) {
    EXPECT_EQ(Read("llama", members)->ropes[0].frequencies, old.frequencies);
  }
}

TEST(ModelConfig, HeadDimIsReadAndElseTheFamilys) {
  EXPECT_EQ(Read("llama", R"("head_dim": 16)")->layers[0].attention().head_dim, 16);
  EXPECT_EQ(Read("llama", R"("head_dim": null)")->layers[0].attention().head_dim, 12);
  EXPECT_EQ(Read("llama")->layers[0].attention().head_dim, 12);
  EXPECT_EQ(Read("qwen3")->layers[0].attention().head_dim, 128);
}

// By layer, and 0 for none.
std::vector<int> Windows(std::string_view type, std::string_view members = R"("a": 0)") {
  const ModelConfig config = Read(type, members).value();
  std::vector<int> windows(config.layers.size());
  std::ranges::transform(config.layers, windows.begin(), [](const LayerConfig& layer) {
    return layer.attention().mask.left == kernels::Band::kUnbounded
               ? 0
               : layer.attention().mask.left + 1;
  });
  return windows;
}

TEST(ModelConfig, AWindowThatIsOffOrNullIsFullAttention) {
  EXPECT_THAT(Windows("qwen2", R"("sliding_window": 4, "max_window_layers": 0)"), Each(0));
  EXPECT_THAT(Windows("mistral", R"("sliding_window": null)"), Each(0));
  EXPECT_THAT(Windows("mistral"), Each(4096));
  EXPECT_THAT(Windows("phi3"), Each(0));
}

TEST(ModelConfig, SlidingLayersComeFromAListAPatternOrTheFamily) {
  const auto sliding = [](std::string_view members) {
    return Windows("qwen3", Cat(R"("use_sliding_window": true, "sliding_window": 4, )", members));
  };
  EXPECT_THAT(Windows("gemma3_text", R"("sliding_window": 4, "sliding_window_pattern": 3)"),
              ElementsAre(4, 4, 0, 4, 4, 0));
  EXPECT_THAT(sliding(R"("layer_types": ["sliding_attention", "sliding_attention", "full_attention",
                                       "sliding_attention", "sliding_attention", "full_attention"])"),
              ElementsAre(4, 4, 0, 4, 4, 0));
  EXPECT_THAT(sliding(R"("max_window_layers": 4)"), ElementsAre(0, 0, 0, 0, 4, 4));
  EXPECT_THAT(Windows("gemma2", R"("sliding_window": 4)"), ElementsAre(4, 0, 4, 0, 4, 0));
  EXPECT_THAT(Windows("gemma3_text", R"("sliding_window": 4)"), ElementsAre(4, 4, 4, 4, 4, 0));
  EXPECT_THAT(Windows("modernbert"), ElementsAre(0, 65, 65, 0, 65, 65));
}

TEST(ModelConfig, WhatAnotherFamilyCannotMeanIsRefusedByName) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
      {"gemma3_text", R"("rope_parameters": {"rope_theta": 5})", "rope_parameters.rope_theta"},
      {"gemma2", R"("final_logit_softcapping": -1)", "final_logit_softcapping must be"},
      {"phi3", R"("partial_rotary_factor": 0.25)", "an even part of a head of 12"},
      {"phi3", R"("rope_scaling": {"type": "su", "short_factor": [1]})", "a list of 6 numbers"},
      {"smollm3", R"("no_rope_layers": [1, 0])", "2 entries for 6 layers"},
      {"qwen3_moe", R"("num_experts": 4)", "num_experts_per_tok is 8, and there are only 4"},
      {"qwen3_moe", R"("mlp_only_layers": [6])", "mlp_only_layers[0]"},
      {"qwen3", R"("num_experts": 4)", "num_experts"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"bert", R"("position_embedding_type": "relative_key")", "position_embedding_type"},
      {"bert", R"("is_decoder": true)", "is_decoder"},
      {"bert", R"("num_attention_heads": 5)", "must cut the width (48)"},
      {"bert", R"("architectures": ["BertForQuestionAnswering"])", "architectures[0]"},
      {"bert", R"("architectures": ["BertForSequenceClassification"], "num_labels": 0)",
       "num_labels"},
      {"roberta", R"("max_position_embeddings": 2)", "above pad_token_id + 1"},
  };
  for (const auto& [type, members, message] : cases) {
    EXPECT_THAT(ErrorOf(Read(type, members)), HasSubstr(message));
  }
  EXPECT_OK(Read("modernbert", R"("position_embedding_type": "sans_pos")"));
}

TEST(ModelConfig, WhatWeDoNotImplementIsRefusedByName) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"("model_type": "mamba")", R"(model_type = "mamba" is not supported)"},
      {R"("architectures": ["LlamaForTokenClassification"])", "architectures[0]"},
      {R"("hidden_act": "mish")", R"(hidden_act = "mish" is not supported)"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_interleaved": true)", "rope_interleaved"},
      {R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
      {R"("sliding_window": 4)", "sliding_window"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", R"(rope_scaling.type = "dynamic")"},
      {R"("rope_parameters": {"full_attention": {}})", "rope_parameters.full_attention"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is missing"},
      {R"("rope_scaling": "linear")", "rope_scaling must be an object"},
      {R"("rope_theta": 0)", "rope_theta must be"},
      {R"("layer_types": ["linear_attention"])", "layer_types[0]"},
      {R"("layer_types": ["full_attention"])", "1 entries for 6 layers"},
      {R"("num_key_value_heads": 3)", "num_key_value_heads (3) must divide"},
      {R"("head_dim": 7)", "head_dim must be even"},
      {R"("hidden_size": 4294967344)", "hidden_size must be an integer from 1"},
  };
  for (const auto& [members, message] : cases) {
    EXPECT_THAT(ErrorOf(Read("llama", members)), HasSubstr(message));
  }
  EXPECT_OK(Read("llama", R"("partial_rotary_factor": 1.0, "per_layer_config": null,
                             "hidden_act": "silu", "torch_dtype": "bfloat16", "dtype": "float16")"));
}

TEST(ModelConfig, OnlyAFewOfManyUnknownRopeKeysAreNamed) {
  std::string keys;
  for (int i = 0; i < 1000; ++i) keys += Cat(i == 0 ? "" : ", ", R"("key\n)", i, R"(": 1)");
  const ModelConfig config = Read("llama", Cat(R"("rope_scaling": {)", keys, "}")).value();
  EXPECT_EQ(config.warnings.size(), 8);
  EXPECT_THAT(config.warnings, Each(Not(HasSubstr("\n"))));
}

absl::StatusOr<GenerationConfig> ReadGeneration(std::string_view text) {
  return ReadGenerationConfig(Json::Parse(text, "generation_config.json").value(),
                              Json::Parse(R"({"eos_token_id": 5})", "config.json").value());
}

TEST(GenerationConfig, EosIsAListOrAnIntegerOrTheModels) {
  EXPECT_THAT(ReadGeneration(R"({"eos_token_id": [2, 7]})")->eos_ids, ElementsAre(2, 7));
  EXPECT_THAT(ReadGeneration(R"({"eos_token_id": 2})")->eos_ids, ElementsAre(2));
  EXPECT_THAT(ReadGeneration("{}")->eos_ids, ElementsAre(5));
  EXPECT_THAT(ReadGeneration("null")->eos_ids, ElementsAre(5));
}

TEST(GenerationConfig, MaxLengthCountsThePromptAndYieldsToMaxNewTokens) {
  EXPECT_EQ(ReadGeneration(R"({"max_length": 9})")->MaxTokensAfter(8), 1);
  EXPECT_EQ(ReadGeneration(R"({"max_length": 9})")->MaxTokensAfter(9), std::nullopt);
  EXPECT_EQ(ReadGeneration(R"({"max_length": 20})")->MaxTokensAfter(9), std::nullopt);
  EXPECT_EQ(ReadGeneration(R"({"max_length": 9, "max_new_tokens": 5})")->MaxTokensAfter(8), 5);
}

TEST(GenerationConfig, GivesDefaultsAndRefusesOtherWaysOfDecoding) {
  const kernels::SamplingParams params =
      ReadGeneration(
          R"({"temperature": 0.5, "top_k": 20, "repetition_penalty": 1.5, "num_beams": 1})")
          ->sampling;
  EXPECT_EQ(std::tuple(params.temperature, params.top_k, params.repetition_penalty),
            std::tuple(0.5F, 20, 1.5F));
  EXPECT_TRUE(ReadGeneration(R"({"do_sample": false, "temperature": 0.7})")->sampling.greedy());
  EXPECT_THAT(ErrorOf(ReadGeneration(R"({"num_beams": 4})")), HasSubstr("num_beams = 4 is not"));
  EXPECT_THAT(ErrorOf(ReadGeneration(R"({"top_p": 2})")), HasSubstr("top_p must be from 0 to 1"));
}

}  // namespace
}  // namespace sardine::model
