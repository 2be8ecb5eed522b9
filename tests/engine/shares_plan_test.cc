// What each rank of a group holds, and which divisions are refused.
#include <algorithm>
#include <numeric>

#include "base/json_writer.h"
#include "engine/adapters/adapter_files.h"
#include "engine/model/place.h"
#include "engine/model/weight_survey.h"
#include "kernels/reference/reference_backend.h"
#include "kernels/synthetic.h"
#include "tests/arithmetic/recipes.h"
#include "tests/engine/shares_rig.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::model::shares {
namespace {

using testing::HasSubstr;

ModelConfig Placed(ModelConfig config, kernels::GroupPlace place) {
  config.place = place;
  return config;
}

std::vector<kernels::GroupPlace> PlacesOf(kernels::GroupPlace division) {
  std::vector<kernels::GroupPlace> places;
  places.reserve(division.ranks());
  for (int rank = 0; rank < division.ranks(); ++rank) {
    places.push_back(
        {rank % division.shards, division.shards, rank / division.shards, division.stages});
  }
  return places;
}

WeightSurvey SurveyOf(const ModelConfig& config) {
  const Subject subject;
  ListedTensors tensors(subject);
  return SurveyWeights(config, tensors, {}).value();
}

// Of about a real model's size, which a survey never reads.
ModelConfig Large(const std::string& family, std::string_view keys = R"("head_dim": 128)") {
  return golden::ConfigOf({family, Cat(R"("vocab_size": 32000, "hidden_size": 4096,
      "intermediate_size": 14336, "num_hidden_layers": 48, "num_attention_heads": 32,
      "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 8192,)",
                                       keys)})
      .value();
}

TEST(SharesPlanTest, HeadsAreCoveredOnceAndStayWithTheirKeys) {
  for (int groups = 1; groups <= 6; ++groups) {
    for (int heads = groups; heads <= 5 * groups; heads += groups) {
      for (int shards = 2; shards <= heads; ++shards) {
        SCOPED_TRACE(Cat(heads, " heads, ", groups, " groups, ", shards, " shards"));
        int end = 0;
        for (const kernels::GroupPlace place : PlacesOf(Division(shards))) {
          const HeadCut cut = CutOfHeads(heads, groups, place);
          const kernels::Range own = cut.heads.shares.at(place.shard);
          ASSERT_EQ(cut.heads.own, Share(heads, own));
          ASSERT_EQ(own.begin, std::exchange(end, own.end));
          ASSERT_GT(own.size(), 0);
          const int each = heads / groups;
          ASSERT_EQ(cut.groups, Share(groups, {own.begin / each, CeilDiv(own.end, each)}));
          ASSERT_TRUE(cut.groups.size() == 1 || own.size() == cut.groups.size() * each);
        }
        ASSERT_EQ(end, heads);
      }
    }
  }
}

TEST(SharesPlanTest, EachRankHoldsAboutItsPart) {
  const std::unique_ptr<kernels::Backend> backend = kernels::reference::MakeReferenceBackend();
  const auto needs = [&](const ModelConfig& config) {
    const ModelLimits limits = {.batch_tokens = 16, .layout = CacheLayoutOf(config, 8192)};
    const int64_t page = Model::KvPageBytes(config, limits, *backend);
    const int64_t block = page / limits.layout.BlocksPerPage();
    return std::array{SurveyOf(config).counts.bytes(), page,
                      block * Model::StateBlocks(config, limits, *backend)};
  };
  for (const ModelConfig& config :
       {Large("llama"), Large("mixtral", R"("num_local_experts": 4)"),
        Large("gemma3_text", R"("sliding_window": 512, "sliding_window_pattern": 6)"),
        Large("qwen3_5_text")}) {
    const auto whole = needs(config);
    for (const kernels::GroupPlace division :
         {Division(2), Division(8), Division(1, 2), Division(4, 4)}) {
      for (const kernels::GroupPlace place : PlacesOf(division)) {
        SCOPED_TRACE(Cat(config.family, ", rank ", place.rank(), " of ", place.ranks()));
        const auto own = needs(Placed(config, place));
        const auto part = [&](int i) { return static_cast<double>(whole[i]) / place.ranks(); };
        EXPECT_NEAR(own[0], part(0), 0.08 * part(0));
        // A stage's layers need not fill its blocks.
        const double slack = place.stages > 1 ? 0.5 : 0.01;
        EXPECT_NEAR(own[1], part(1), slack * part(1));
        EXPECT_NEAR(own[2], part(2), slack * part(2));
      }
    }
  }
}

TEST(SharesPlanTest, StagesCoverTheLayersAndKeepSharedKeysTogether) {
  ModelConfig config = Large("llama");
  config.layers[20].attention().keys_from = 10;
  config.layers[47].attention().keys_from = 30;
  for (int stages = 1; stages <= 21; ++stages) {
    int end = 0;
    for (const kernels::GroupPlace place : PlacesOf(Division(1, stages))) {
      ASSERT_OK(CheckPlace(Placed(config, place)));
      const kernels::Range own = LayersOfStage(Placed(config, place));
      ASSERT_EQ(own.begin, std::exchange(end, own.end));
      ASSERT_GT(own.size(), 0);
      ASSERT_TRUE(own.begin <= 10 || (own.begin > 20 && own.begin <= 30)) << own.begin;
    }
    ASSERT_EQ(end, 48);
  }
  EXPECT_EQ(ErrorOf(CheckPlace(Placed(config, Division(1, 22)))),
            "pipeline-parallel-size 22 cannot work for this model, since each stage needs a layer, "
            "and layers that share keys stay together; any size from 1 to 21 can");
}

TEST(SharesPlanTest, SizesThatCannotWorkAreRefusedWithThoseThatCan) {
  ModelConfig config = Large("llama");
  EXPECT_OK(CheckPlace(Placed(config, Division(32, 48))));
  EXPECT_EQ(ErrorOf(CheckPlace(Placed(config, Division(33)))),
            "tensor-parallel-size 33 cannot work for this model, since each shard needs an "
            "attention head; any size from 1 to 32 can");
  EXPECT_THAT(ErrorOf(CheckPlace(Placed(config, Division(2, 49)))), HasSubstr("1 to 48 can"));
  config.layers.resize(1);
  EXPECT_THAT(ErrorOf(CheckPlace(Placed(config, Division(2, 2)))), HasSubstr("only 1 can"));
}

constexpr int kAdapterRank = 2;

// Each number of a lora_B is its row in the site's matrix, if that is in the stored order.
void WriteAdapter(std::span<const Site> sites, TempDir& folder) {
  JsonWriter header;
  header.BeginObject();
  std::vector<float> data;
  const auto add = [&](const std::string& name, int64_t rows, int64_t columns, int64_t first) {
    header.Key(Cat("base_model.model.model.", name, ".weight")).BeginObject();
    header.Key("dtype").String("F32").Key("shape").BeginArray().Int(rows).Int(columns).EndArray();
    header.Key("data_offsets").BeginArray().Int(BytesIn(data));
    for (int64_t row = 0; row < rows; ++row) data.resize(data.size() + columns, first + row);
    header.Int(BytesIn(data)).EndArray().EndObject();
  };
  for (const Site& site : sites) {
    int64_t first = 0;
    for (const Tensors::Part& module : site.modules) {
      add(module.name + ".lora_A", kAdapterRank, site.inputs, 0);
      add(module.name + ".lora_B", module.rows, kAdapterRank, first);
      first += module.rows;
    }
  }
  const std::string text = header.EndObject().Take();
  const uint64_t size = text.size();
  folder.Write("adapter_config.json", R"({"r": 2, "lora_alpha": 2})");
  folder.Write("adapter_model.safetensors",
               Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), text,
                   std::string_view(reinterpret_cast<const char*>(data.data()), BytesIn(data))));
}

void ExpectRowsOf(const Site& site, const kernels::AdapterSource::Site& terms) {
  std::vector<float> rows(site.rows());
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> found;
  for (const kernels::AdapterSource::Term& term : terms.terms) {
    EXPECT_EQ(term.first_row, std::ssize(found));
    EXPECT_EQ(term.down.size(), kAdapterRank * site.inputs);
    for (int row = 0; row < term.rows; ++row) found.push_back(term.up.at(row * kAdapterRank));
  }
  EXPECT_EQ(found, site.Held().Of(rows));
  EXPECT_EQ(terms.rows, site.Held().size());
}

TEST(SharesPlanTest, AdapterFilesGiveTheRanksRowsAndOneDigest) {
  const ModelConfig config = Widened(golden::ConfigOf(golden::RecipeOf("llama")).value());
  const adapters::BaseModel whole = {config.names, SurveyOf(config).sites};
  TempDir folder;
  WriteAdapter(whole.sites, folder);
  ASSERT_OK_AND_ASSIGN(const auto all, adapters::AdapterFiles::Open(folder.path(), whole));
  std::vector<int> holders(whole.sites.size());
  for (const kernels::GroupPlace place : PlacesOf(Division(3, 2))) {
    const adapters::BaseModel base = {config.names, SurveyOf(Placed(config, place)).sites};
    ASSERT_OK_AND_ASSIGN(const auto own, adapters::AdapterFiles::Open(folder.path(), base));
    EXPECT_EQ(own.Digest(), all.Digest());
    ASSERT_OK_AND_ASSIGN(const kernels::AdapterSource source, own.Read());
    ASSERT_EQ(source.sites.size(), whole.sites.size());
    for (size_t i = 0; i < source.sites.size(); ++i) {
      ExpectRowsOf(base.sites[i], source.sites[i]);
      EXPECT_EQ(base.sites[i].rows(), whole.sites[i].rows());
      holders[i] += source.sites[i].terms.empty() ? 0 : 1;
    }
    const std::unique_ptr<kernels::Backend> backend = kernels::reference::MakeReferenceBackend();
    ASSERT_OK_AND_ASSIGN(const auto adapter, backend->LoadAdapter(source));
    EXPECT_LE(adapter->bytes, own.most_bytes());
    EXPECT_LT(own.most_bytes(), all.most_bytes() / 2);
  }
  EXPECT_THAT(holders, testing::Each(3));
}

}  // namespace
}  // namespace sardine::model::shares
