#include "engine/cache/cache_layout.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <random>

namespace sardine::cache {
namespace {

using kernels::Band;
using ::testing::ElementsAre;

// Every sixth layer sees everything.
std::vector<Band> Gemma3(int layers) {
  std::vector<Band> masks(layers, Band::SlidingWindow(512));
  for (int i = 5; i < layers; i += 6) masks[i] = Band::Causal();
  return masks;
}

int64_t LayersPerBlock(const CacheLayout& layout) {
  int64_t most = 0;
  for (const LayerTable& layer : layout.layers) {
    most = std::max(most, std::ranges::count(layout.layers, layer));
  }
  return most;
}

TEST(CacheLayout, WithNoWindowInEffectAPageIsOneBlock) {
  for (const CacheLayout& layout :
       {LayOutCache(std::vector(18, Band::Causal()), 8192), LayOutCache(Gemma3(18), 512)}) {
    EXPECT_THAT(layout.groups, ElementsAre(CacheGroup()));
    EXPECT_EQ(LayersPerBlock(layout), 18);
  }
  EXPECT_EQ(LayOutCache(Gemma3(18), 513).groups.size(), 2);
}

TEST(CacheLayout, Gemma3OfEverySizeWastesLittleAndNeedsUnderAThird) {
  for (const int layers : {18, 26, 34, 48, 62}) {
    const CacheLayout layout = LayOutCache(Gemma3(layers), 8192);
    EXPECT_LE(layout.BlocksPerPage() * LayersPerBlock(layout), 1.05 * layers) << layers;
    EXPECT_LE(layout.BlocksFor(8192, 512) * LayersPerBlock(layout), 0.3 * 512 * layers) << layers;
  }
}

// In the first, a full layer is half as large as a sliding one. In the second it is twice as large.
TEST(CacheLayout, LayersOfTwoSizesWasteLittle) {
  for (const auto& [layers, sliding, full] : {std::tuple(30, 2, 1), {60, 2, 1}, {18, 1, 2}}) {
    std::vector<int64_t> sizes;
    for (const Band mask : Gemma3(layers)) sizes.push_back(mask == Band::Causal() ? full : sliding);
    const CacheLayout layout = LayOutCache(Gemma3(layers), 8192, sizes);
    std::vector<int64_t> used(layout.BlocksPerPage());
    for (int i = 0; i < layers; ++i) used[layout.layers[i].table] += sizes[i];
    const int64_t block = std::ranges::max(used);
    EXPECT_LE(layout.groups[0].blocks * block, 1.2 * full * layers / 6) << layers;
    EXPECT_LE(layout.groups[1].blocks * block, 1.25 * sliding * layers * 5 / 6) << layers;
  }
}

TEST(CacheLayout, EachLayerHasATableOfItsGroup) {
  std::mt19937 random(3);
  for (int round = 0; round < 500; ++round) {
    std::vector<Band> masks(1 + random() % 80);
    const std::array kinds = {Band::SlidingWindow(8), Band::Causal(), Band::SlidingWindow(100)};
    for (Band& mask : masks) mask = kinds[random() % (1 + round % 3)];
    const CacheLayout layout = LayOutCache(masks, 1000);
    std::vector<std::pair<int32_t, int>> tables;  // The lookback and first table of each's group.
    for (const CacheGroup& group : layout.groups) {
      tables.insert(tables.end(), group.blocks, {group.lookback, tables.size()});
    }
    ASSERT_LE(tables.size(), 16);
    ASSERT_EQ(layout.groups[0].lookback, Band::kUnbounded);
    for (size_t i = 0; i < masks.size(); ++i) {
      const LayerTable& layer = layout.layers[i];
      ASSERT_EQ(tables.at(layer.table), std::pair(masks[i].left, layer.first_of_group));
    }
  }
}

TEST(CacheGroup, MostPagesIsWhatTheWorstPositionHolds) {
  for (const int32_t lookback : {0, 1, 15, 16, 17, 511}) {
    for (const int32_t rows : {1, 2, 16, 17, 512}) {
      const CacheGroup group = {lookback};
      int64_t most = 0;
      for (int32_t start = 0; start < 600; ++start) {
        most = std::max<int64_t>(most, (start + rows + 15) / 16 - group.FirstPage(start));
      }
      EXPECT_EQ(group.MostPages(rows), most) << lookback << " " << rows;
    }
  }
}

}  // namespace
}  // namespace sardine::cache
