#include "kernels/plan/plan.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "kernels/plan/plan_cache.h"

namespace sardine::kernels::attention {
namespace {

std::string SamplingRequest(Band mask, int queries, int keys) {
  std::string rows;
  for (int i = 0; i < queries; ++i) {
    const Range visible = mask.Visible(i + keys - queries, keys);
    rows += i == 0 ? "" : " ";
    for (int j = 0; j < keys; ++j) rows += j >= visible.begin && j < visible.end ? '1' : '.';
  }
  return rows;
}

TEST(Band, Bands) {
  EXPECT_EQ(SamplingRequest(Band::Causal(), 2, 4), "111. 1111");
  EXPECT_EQ(SamplingRequest(Band::Causal(), 4, 2), ".. .. 1. 11");
  EXPECT_EQ(SamplingRequest(Band::SlidingWindow(2), 5, 5), "1.... 11... .11.. ..11. ...11");
  EXPECT_EQ(SamplingRequest(Band::SlidingWindow(3), 2, 6), "..111. ...111");
  EXPECT_EQ(SamplingRequest({1, 2}, 3, 6), "..1111 ...111 ....11");
  EXPECT_EQ(SamplingRequest({Band::kUnbounded, Band::kUnbounded}, 2, 3), "111 111");
}

plan::PlanKey RandomKey(std::mt19937& random) {
  const auto below = [&](int limit) { return static_cast<int32_t>(random() % limit); };
  plan::PlanKey key = {
      .mask = {below(3) == 0 ? Band::kUnbounded : below(20), below(3) == 0 ? below(9) : 0},
      .tile = {1 + below(6), 1 + below(6)}};
  for (int i = below(4); i >= 0; --i) {
    key.query_lengths.push_back(below(20));
    key.key_lengths.push_back(below(40));
  }
  return key;
}

// By key tile, whether it is full; found by looking at every cell.
std::map<int, bool> TilesByBruteForce(const plan::PlanKey& key, const plan::QueryTile& tile) {
  const int keys = key.key_lengths[tile.sequence];
  std::map<int, int> cells;
  for (int i = tile.queries.begin; i < tile.queries.end; ++i) {
    const int64_t p = i + keys - key.query_lengths[tile.sequence];
    for (int j = 0; j < keys; ++j) {
      if (p - key.mask.left <= j && j <= p + key.mask.right) ++cells[j / key.tile.keys];
    }
  }
  std::map<int, bool> tiles;
  for (const auto& [index, count] : cells) {
    tiles[index] = count == tile.queries.size() * key.tile.keys;
  }
  return tiles;
}

TEST(Plan, ListsExactlyTheTilesWithVisibleCellsDearestFirst) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    const plan::PlanKey key = RandomKey(random);
    const plan::Plan plan = *plan::MakePlan(key);
    std::vector<int32_t> covered(key.query_lengths.size());
    int64_t last_cost = INT64_MAX;
    for (const plan::QueryTile& tile : plan.tiles) {
      std::map<int, bool> listed;
      for (const plan::KeyRun& run : plan.RunsOf(tile)) {
        for (int i = run.tiles.begin; i < run.tiles.end; ++i) listed[i] = run.full;
      }
      ASSERT_EQ(listed, TilesByBruteForce(key, tile)) << "round " << round;
      ASSERT_LE(tile.cost, std::exchange(last_cost, tile.cost));
      covered[tile.sequence] += tile.queries.size();
    }
    ASSERT_EQ(covered, key.query_lengths);
  }
}

TEST(PlanCache, CachedPlansEqualFreshOnes) {
  std::mt19937 random(2);
  // Keys that differ in one field each, so that a field left out of the key would show.
  std::vector<plan::PlanKey> keys(7, {{9, 4}, {30, 4}, Band::SlidingWindow(7), {2, 4}});
  ++keys[1].query_lengths[0];
  ++keys[2].key_lengths[0];
  keys[3].mask.left += 4;
  keys[4].mask.right += 4;
  ++keys[5].tile.queries;
  ++keys[6].tile.keys;
  plan::PlanCache cache({.entries = 4});
  for (int i = 0; i < 500; ++i) {
    const plan::PlanKey& key = keys[random() % keys.size()];
    ASSERT_EQ(*cache.Get(key), *plan::MakePlan(key));
  }
  const PlanCacheStats stats = cache.Stats();
  EXPECT_GT(stats.hits, 200);
  EXPECT_EQ(stats.hits + stats.misses, 500);
  EXPECT_EQ(stats.evictions, stats.misses - 4);
}

plan::PlanKey KeyOf(int32_t length) { return {{length}, {length}}; }

TEST(PlanCache, EvictsTheLeastRecentlyUsed) {
  plan::PlanCache cache({.entries = 2});
  const auto first = cache.Get(KeyOf(1));
  const auto second = cache.Get(KeyOf(2));
  cache.Get(KeyOf(1));
  cache.Get(KeyOf(3));
  EXPECT_EQ(cache.Get(KeyOf(1)), first);
  EXPECT_NE(cache.Get(KeyOf(2)), second);
  cache.Clear();
  EXPECT_EQ(cache.Stats().bytes, 0);
  EXPECT_NE(cache.Get(KeyOf(1)), first);
  EXPECT_EQ(cache.Stats().hits, 2);
}

TEST(PlanCache, IsBoundedInBytesAndCanBeOff) {
  plan::PlanCache cache({.bytes = 4000});
  for (int length = 1; length < 200; ++length) {
    EXPECT_EQ(cache.Get(KeyOf(length))->tiles.size(), length);
    ASSERT_LE(cache.Stats().bytes, 4000);
  }
  plan::PlanCache off({.entries = 0});
  EXPECT_NE(off.Get(KeyOf(5)), off.Get(KeyOf(5)));
}

}  // namespace
}  // namespace sardine::kernels::attention
