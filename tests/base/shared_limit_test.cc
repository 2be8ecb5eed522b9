#include "base/shared_limit.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace sardine {
namespace {

int64_t Fill(SharedLimit& limit, uint64_t tenant) {
  int64_t taken = 0;
  for (; limit.Allows(tenant, 1); ++taken) limit.Add(tenant, 1);
  return taken;
}

TEST(SharedLimit, OneTenantGetsTheLimitAndLeavesRoomForOthers) {
  SharedLimit limit(1000);
  EXPECT_FALSE(limit.Allows(1, 1001));
  EXPECT_EQ(Fill(limit, 1), 1000);
  EXPECT_TRUE(limit.Allows(2, 1000));
  EXPECT_EQ(Fill(limit, 2), 500);
  EXPECT_EQ(Fill(limit, 3), 250);
  limit.Add(1, -1000);
  EXPECT_EQ(Fill(limit, 2), 375);
}

TEST(SharedLimit, TheTotalStaysWithinTwiceTheLimit) {
  std::mt19937 random(1);
  SharedLimit limit(1000);
  std::array<int64_t, 12> held = {};
  int64_t total = 0;
  int64_t most = 0;
  for (int i = 0; i < 20000; ++i) {
    const size_t tenant = random() % held.size();
    const int64_t amount = random() % 8 == 0 ? -held[tenant] : static_cast<int64_t>(random() % 600);
    if (amount > 0 && !limit.Allows(tenant, amount)) continue;
    limit.Add(tenant, amount);
    ASSERT_LE(held[tenant] += amount, 1000);
    most = std::max(most, total += amount);
  }
  EXPECT_GT(most, 1900);
  EXPECT_LE(most, 2000);
}

}  // namespace
}  // namespace sardine
