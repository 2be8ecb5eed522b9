// Emulated GPUs that hold a model between them give the bits of one.
#include <array>

#include "tests/arithmetic/recipes.h"
#include "tests/emulator/emulator.h"
#include "tests/engine/shares_rig.h"
#include "tests/kernels/cuda/group/process_group.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::gpu {
namespace {

using model::shares::Division;
using model::shares::Subject;

// The parameter says whether the GPUs are H100s with all their fast paths.
class DividedModels : public testing::TestWithParam<bool> {
 protected:
  DividedModels() {
    emulator::Reset();
    if (GetParam()) emulator::settings().capability = 9;
  }
  ~DividedModels() override { emulator::Reset(); }

  // Two layers, with heads for three shards.
  static Subject SubjectOf(std::string_view family, std::string_view keys = "") {
    golden::Recipe recipe = golden::RecipeOf(family);
    recipe.keys = Cat(recipe.keys, R"(, "num_attention_heads": 6, "num_key_value_heads": 2, )",
                      R"("hidden_size": 72, "moe_intermediate_size": 51)", keys);
    return {.config = golden::ConfigOf(recipe).value(),
            .kv = DType::kScaled16,
            .adapter_rank = 0,
            .picture = false,
            .draft_head = false};
  }

  // Three shards are uneven.
  static void ExpectBitsOfOne(const Subject& subject, const std::vector<GroupPlace>& divisions = {
                                                          Division(3), Division(2, 2)}) {
    const bool fast = GetParam();
    const auto open = [&](GroupPlace place) -> std::shared_ptr<Backend> {
      return OpenShard(place, {.multiprocessors = 2, .paths = {fast, fast, fast, fast}});
    };
    const auto run = [&](GroupPlace size, const std::function<void(Link&)>& body) {
      RunInProcesses(size, [&](Link& link) {
        body(link);
        EXPECT_GT(emulator::counters().graph_launches, 0);
        EXPECT_EQ(emulator::counters().wgmmas > 0, fast);
        EXPECT_EQ(emulator::counters().dependent_launches > 0, fast);
      });
    };
    model::shares::ExpectBitsOfWhole(subject, divisions, open, run);
  }
};

TEST_P(DividedModels, DenseWithAnAdapterAndAPicture) {
  Subject subject = SubjectOf("llama", R"(, "head_dim": 64)");
  subject.adapter_rank = 5;
  subject.picture = true;
  ExpectBitsOfOne(subject, {Division(2), Division(3), Division(1, 2)});
}

TEST_P(DividedModels, Experts) { ExpectBitsOfOne(SubjectOf("qwen3_moe", R"(, "num_experts": 5)")); }

TEST_P(DividedModels, RecurrentLayersAndAnInt8Cache) {
  Subject subject = SubjectOf("qwen3_5_text");
  subject.kv = DType::kInt8;
  ExpectBitsOfOne(subject);
}

TEST_P(DividedModels, LatentAttention) {
  ExpectBitsOfOne(SubjectOf("deepseek_v3", R"(, "qk_rope_head_dim": 64, "head_dim": 64,
                                              "num_key_value_heads": 6, "num_hidden_layers": 1)"),
                  {Division(2)});
}

TEST_P(DividedModels, QuantizedWeights) {
  Subject subject = SubjectOf("qwen3_moe", R"(, "num_experts": 4)");
  subject.codings = {codings::kAwq};
  ExpectBitsOfOne(subject, {Division(3)});
  subject = SubjectOf("llama", R"(, "head_dim": 64)");
  subject.quantization = Quantization::kInt8;
  ExpectBitsOfOne(subject, {Division(2)});
}

// Its products are split along their inputs, and its token table is cut.
TEST_P(DividedModels, WideLayers) {
  ExpectBitsOfOne(SubjectOf("llama", R"(, "hidden_size": 520, "num_hidden_layers": 1)"),
                  {Division(2)});
}

TEST_P(DividedModels, Fp8Weights) {
  Subject subject = SubjectOf("qwen3_moe", R"(, "num_experts": 4, "hidden_size": 144,
                                              "num_hidden_layers": 1)");
  subject.codings = {{.levels = Levels::kE4M3, .zero = 0, .block = kFp8Group, .fp8_inputs = true}};
  ExpectBitsOfOne(subject, {Division(3)});
}

TEST_P(DividedModels, OtherKindsOfLayer) {
  for (const char* family : {"gpt_oss", "olmo2", "gemma4_text", "nemotron_h", "lfm2_moe"}) {
    SCOPED_TRACE(family);
    ExpectBitsOfOne({model::shares::Widened(golden::ConfigOf(golden::RecipeOf(family)).value())},
                    {Division(3, 2)});
  }
}

INSTANTIATE_TEST_SUITE_P(, DividedModels, testing::Bool(),
                         [](const auto& info) { return info.param ? "Hopper" : "Portable"; });

}  // namespace
}  // namespace sardine::kernels::gpu
