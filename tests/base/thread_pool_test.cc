#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>

#include "tests/support/eventually.h"

namespace sardine {
namespace {

TEST(ThreadPool, RunsEachTaskOnceAndNoTwoOnOneThreadIndex) {
  ThreadPool pool(4);
  std::vector<int> by_thread(4);  // Not atomic: sharing an index would lose counts.
  int total = 0;
  for (int loop = 0; loop < 5000; ++loop) {
    std::vector<int> runs(loop % 13);
    const auto run = loop % 2 == 0 ? &ThreadPool::ParallelFor : &ThreadPool::ParallelForInShares;
    (pool.*run)(loop % 13, [&](int task, int thread) {
      ++runs[task];
      ++by_thread[thread];
    });
    ASSERT_EQ(runs, std::vector<int>(loop % 13, 1));
    total += loop % 13;
  }
  EXPECT_EQ(by_thread[0] + by_thread[1] + by_thread[2] + by_thread[3], total);
}

TEST(ThreadPool, SleepsWhenIdleAndAllWakeForWork) {
  ThreadPool pool(3);
  for (int round = 0; round < 5; ++round) {
    ASSERT_TRUE(Eventually([&] { return pool.SleepingWorkers() == 2; }));
    std::latch together(3);
    pool.ParallelFor(3, [&](int, int) { together.arrive_and_wait(); });
  }
}

}  // namespace
}  // namespace sardine
