// Every division of a model gives the bits of the whole.
#include <array>
#include <latch>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/random_codes.h"
#include "kernels/reference/reference_backend.h"
#include "tests/arithmetic/recipes.h"
#include "tests/engine/shares_rig.h"
#include "tests/support/status_matchers.h"

namespace sardine::model::shares {
namespace {

using kernels::Quantization;

constexpr std::array kDivisions = {Division(2),    Division(3),    Division(4),   Division(8),
                                   Division(1, 2), Division(1, 3), Division(3, 2)};

class SharesTest : public testing::Test {
 protected:
  void OnCpu(const Subject& subject, std::span<const kernels::GroupPlace> divisions) {
    ExpectBitsOfWhole(subject, divisions, [this](kernels::GroupPlace /*place*/) { return Cpu(); });
  }
  std::shared_ptr<kernels::Backend> Cpu() {
    return kernels::cpu::MakeCpuBackend(kernels_, /*threads=*/1, plans_);
  }

  static ModelConfig Of(std::string_view family) {
    return Widened(golden::ConfigOf(golden::RecipeOf(family)).value());
  }
  // Its tables are cut too, and rows end within a block.
  static ModelConfig WithWideTables(std::string_view family) {
    ModelConfig config = golden::ConfigOf(golden::RecipeOf(family)).value();
    config.vocabulary = 53;
    config.hidden = 555;
    for (LayerConfig& layer : config.layers) {
      layer.attention().heads *= 2;
      if (layer.input.width > 0) layer.input.width = 181;
    }
    return config;
  }

 private:
  const kernels::cpu::KernelSet kernels_ = kernels::cpu::SupportedKernelSets().front();
  kernels::plan::PlanCache plans_;
};

class FamilySharesTest : public SharesTest, public testing::WithParamInterface<std::string> {};

TEST_P(FamilySharesTest, GiveTheBitsOfTheWhole) {
  for (const Family* family : golden::AllFamilies()) {
    if (family->type != GetParam()) continue;
    std::vector<golden::Recipe> recipes = {golden::RecipeOf(family->type)};
    if (family->encoder) recipes.push_back(golden::RerankerOf(*family));
    for (const golden::Recipe& recipe : recipes) {
      ASSERT_OK_AND_ASSIGN(const ModelConfig config, golden::ConfigOf(recipe));
      OnCpu({.config = Widened(config),
             .vectors = recipe.vectors,
             .quantization = Quantization::kInt16,
             .kv = DType::kScaled16,
             .picture = !config.encoder},
            kDivisions);
    }
  }
}

std::vector<std::string> FamilyNames() {
  std::vector<std::string> names;
  for (const Family* family : golden::AllFamilies()) names.emplace_back(family->type);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, FamilySharesTest, testing::ValuesIn(FamilyNames()));

TEST_F(SharesTest, WeightsThatAreRoundedAsTheyLoad) {
  for (const bool tied : {false, true}) {
    Subject subject = {WithWideTables("llama")};
    subject.config.tied_head = tied;
    for (const auto& [weights, quantization, kv] :
         {std::tuple{DType::kF32, Quantization::kNone, DType::kF32},
          {DType::kF16, Quantization::kInt16, DType::kF16},
          {DType::kBf16, Quantization::kInt16, DType::kBf16},
          {DType::kBf16, Quantization::kInt8, DType::kInt8},
          {DType::kF16, Quantization::kInt4, DType::kScaled16}}) {
      SCOPED_TRACE(Cat(kernels::NameOf(weights), " as ", NameOf(quantization)));
      subject.weights = weights;
      subject.quantization = quantization;
      subject.kv = kv;
      OnCpu(subject, {{Division(3), Division(2, 2)}});
    }
  }
}

TEST_F(SharesTest, EveryCoding) {
  std::vector<kernels::NamedCoding> codings = kernels::SampleCodings();
  codings.push_back({"blocks that a table's cut crosses", {.bits = 4, .zero = 8, .block = 96}});
  for (const auto& [name, coding] : codings) {
    SCOPED_TRACE(name);
    OnCpu({.config = WithWideTables("llama"), .codings = {coding}}, {{Division(3)}});
  }
}

TEST_F(SharesTest, MatricesInPiecesOfSeveralCodings) {
  Subject subject;
  for (const auto& [name, coding] : kernels::SampleCodings()) subject.codings.push_back(coding);
  for (const char* family : {"olmo2", "qwen3_next", "gpt_oss", "deepseek_v3", "lfm2_moe"}) {
    SCOPED_TRACE(family);
    subject.config = Of(family);
    OnCpu(subject, {{Division(3), Division(4, 2)}});
  }
}

TEST_F(SharesTest, TablesOfLayersInputs) {
  Subject subject = {.config = WithWideTables("gemma4_text"), .quantization = Quantization::kInt16};
  OnCpu(subject, {{Division(2), Division(3)}});
  // The third tensor, which is that table, has an order.
  subject.config.tied_head = false;
  subject.codings = {kernels::codings::kAwq};
  OnCpu(subject, {{Division(2)}});
}

TEST_F(SharesTest, WhatFollowsThePooling) {
  OnCpu({Of("qwen3"), {.logits_of = {7, 150}}}, {{Division(2, 2)}});
  Subject tokens = {.config = Of("bert"), .vectors = {VectorConfig::Over::kEach}, .picture = false};
  tokens.config.head = Head::kTokenClassifier;
  OnCpu(tokens, {{Division(2, 2)}});
}

TEST_F(SharesTest, RandomShapes) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(Cat("seed ", seed));
    const auto division = Division(static_cast<int>(seed % 8) + 1, static_cast<int>(seed % 3) + 1);
    OnCpu({.config = RandomConfig(seed, division),
           .quantization = static_cast<Quantization>(seed / 8 % 4)},
          {&division, 1});
  }
}

TEST_F(SharesTest, OnTheReference) {
  for (uint64_t seed = 200; seed < 206; ++seed) {
    SCOPED_TRACE(Cat("seed ", seed));
    ExpectBitsOfWhole(
        {RandomConfig(seed, Division(3, 2))}, {{Division(3, 2)}},
        [](kernels::GroupPlace /*place*/) { return kernels::reference::MakeReferenceBackend(); });
  }
}

// The others find out in the middle of a step.
TEST_F(SharesTest, ALostRankFailsTheStepsOfThoseThatNeedIt) {
  const Subject subject = {Of("qwen3_moe")};
  for (const int lost : {0, 1, 2}) {
    std::latch joined(Division(3, 2).ranks());
    RunAsThreads(Division(3, 2), [&](kernels::Link& link) {
      ModelConfig config = subject.config;
      config.place = link.place();
      const std::shared_ptr<kernels::Backend> backend = Cpu();
      EXPECT_OK(backend->Join(link));
      joined.arrive_and_wait();
      ListedTensors tensors(subject);
      ASSERT_OK_AND_ASSIGN(ModelWeights weights, LoadWeights(config, 4, tensors, *backend, {}));
      ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Model> model,
                           Model::Create(config, std::move(weights), {4, 1}, *backend));
      if (config.place.rank() == lost) return;
      kernels::Batch batch;
      batch.Append({{1, 2, 3}}, 0, {{0}});
      for (int step = 0; step < 2; ++step) {
        EXPECT_TRUE(absl::IsUnavailable(model->Forward(batch, {}).status()));
      }
    });
  }
}

}  // namespace
}  // namespace sardine::model::shares
