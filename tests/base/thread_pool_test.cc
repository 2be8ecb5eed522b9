#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <array>
#include <barrier>
#include <latch>
#include <numeric>

#include "tests/support/eventually.h"
#include "tests/support/made_up_machines.h"

namespace sardine {
namespace {

constexpr std::array kLoopKinds = {&ThreadPool::ParallelFor, &ThreadPool::ParallelForInShares,
                                   &ThreadPool::ParallelForOnNodes};

int OwnerOf(int task, int tasks, const ThreadPool& pool) {
  return static_cast<int>(int64_t{task} * pool.threads() / tasks);
}

TEST(ThreadPool, RunsEachTaskOnceAndNoTwoOnOneThreadIndex) {
  for (const int threads : {1, 2, 4, 7, 20, 256}) {
    ThreadPool pool(MadeUpTeams(threads, 3));
    std::vector<int> by_thread(threads);  // Not atomic: sharing an index would lose counts.
    int total = 0;
    for (int loop = 0; loop < std::max(21, 6000 / (threads * threads)); ++loop) {
      // Some have more tasks than a share has claims.
      const int tasks = loop % 100 < 3 ? 259 * threads + 1 : loop * 37 % (3 * threads + 2);
      std::vector<int> runs(tasks);
      (pool.*kLoopKinds[loop % 3])(tasks, [&](int task, int thread) {
        ++runs[task];
        ++by_thread[thread];
      });
      ASSERT_EQ(runs, std::vector<int>(tasks, 1)) << threads << " threads, loop " << loop;
      total += tasks;
    }
    EXPECT_EQ(std::accumulate(by_thread.begin(), by_thread.end(), 0), total);
  }
}

// All wait for each other in every task, so none has time to help.
TEST(ThreadPool, GivesAThreadTheSameShareInEveryLoop) {
  for (const int threads : {2, 5, 64}) {
    ThreadPool pool(MadeUpTeams(threads, 2));
    for (int each = 1; each <= 3; ++each) {
      std::barrier together(threads);
      pool.ParallelForInShares(each * threads, [&](int task, int thread) {
        EXPECT_EQ(task / each, thread);
        together.arrive_and_wait();
      });
    }
  }
}

// The caller, or some worker, stays in its first task until all the others are done.
TEST(ThreadPool, AStalledThreadHoldsUpOnlyItsTask) {
  for (const int threads : {2, 3, 33, 256}) {
    ThreadPool pool(MadeUpTeams(threads, 4));
    for (int loop = 0; loop < 4; ++loop) {
      const int tasks = 9 * threads;
      const int slow = loop < 2 ? 0 : threads - 1;
      std::latch stalled(1);
      std::latch others(tasks - 1);
      int taken = 0;
      (pool.*kLoopKinds[loop % 2])(tasks, [&](int /*task*/, int thread) {
        if (thread == slow && ++taken == 1) {
          stalled.count_down();
          others.wait();
        } else {
          stalled.wait();
          others.count_down();
        }
      });
      EXPECT_EQ(taken, 1);
    }
  }
}

// One thread gets past its first task, and finds all the others stalled in theirs.
TEST(ThreadPool, HelpsItsTeamFirstAndThenItsNode) {
  ThreadPool pool(std::vector<Team>{{2, 0}, {2, 0}, {2, 1}, {2, 1}});
  std::latch stalled(8);
  std::latch helped(8);
  std::vector<int> owners;
  pool.ParallelForInShares(16, [&](int task, int thread) {
    if (task % 2 == 0) stalled.arrive_and_wait();
    if (thread != 7) return helped.wait();
    if (task % 2 == 0) return;
    owners.push_back(task / 2);
    helped.count_down();
  });
  EXPECT_EQ(owners, (std::vector{7, 6, 5, 4, 3, 0, 1, 2}));
}

TEST(ThreadPool, KeepsTasksOnTheirOwnersNodesWhenAsked) {
  for (const int threads : {2, 7, 64}) {
    ThreadPool pool(MadeUpTeams(threads, 4));
    for (const int tasks : {2, threads, 5 * threads + 3}) {
      pool.ParallelForOnNodes(tasks, [&](int task, int thread) {
        for (const ThreadPool::Node& node : pool.nodes()) {
          EXPECT_EQ(node.threads.Has(thread), node.threads.Has(OwnerOf(task, tasks, pool)));
        }
      });
    }
  }
}

TEST(ThreadPool, BindsOnlyTeamsThatHaveProcessorsAndTheCallerOnlyForAWhile) {
  const std::vector<int> all = AllowedCpus();
  const std::vector<Team> teams = {{1, 0, {all.front()}}, {1, 1, {all.back()}}, {1, 2}};
  ThreadPool pool(teams);
  pool.ParallelForOnNodes(3, [&](int /*task*/, int thread) {
    EXPECT_EQ(AllowedCpus(), thread < 2 ? teams[thread].cpus : all);
  });
  EXPECT_EQ(AllowedCpus(), all);
}

TEST(ThreadPool, SleepsWhenIdleAndWakesOnlyThoseThatHaveTasks) {
  ThreadPool pool(12);
  for (const int tasks : {12, 3, 2, 12}) {
    ASSERT_TRUE(Eventually([&] { return pool.SleepingWorkers() == 11; }));
    std::latch together(tasks);
    pool.ParallelFor(tasks, [&](int /*task*/, int /*thread*/) {
      EXPECT_GE(pool.SleepingWorkers(), 12 - tasks);
      together.arrive_and_wait();
    });
  }
}

}  // namespace
}  // namespace sardine
