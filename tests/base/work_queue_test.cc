#include "base/work_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <latch>
#include <string>

namespace sardine {
namespace {

// The order in which one thread runs tasks that were all waiting. Each is a letter.
std::string OrderOf(const std::vector<std::pair<char, TaskOwner>>& tasks,
                    std::chrono::milliseconds time_of_a = {}) {
  std::string order;
  std::promise<void> all_posted;
  std::latch done(std::ssize(tasks));
  WorkQueue queue;
  queue.Post([&] { all_posted.get_future().wait(); }, {.tenant = 0});
  for (const auto& [letter, owner] : tasks) {
    const auto task = [&, letter] {
      order += letter;
      if (letter == 'a') std::this_thread::sleep_for(time_of_a);
      done.count_down();
    };
    queue.Post(task, owner);
  }
  all_posted.set_value();
  done.wait();
  return order;
}

TEST(WorkQueue, ATenantsRequestsTakeTurnsAndKeepTheirOwnOrder) {
  EXPECT_EQ(OrderOf({{'a', {1, 1}}, {'b', {1, 1}}, {'c', {1, 1}}, {'x', {1, 2}}, {'y', {1, 2}}}),
            "axbyc");
}

TEST(WorkQueue, ATenantWithSlowTasksWaitsForOneWithQuickOnes) {
  EXPECT_EQ(OrderOf({{'a', {1, 1}}, {'b', {1, 2}}, {'x', {2, 1}}, {'y', {2, 2}}, {'z', {2, 3}}},
                    std::chrono::milliseconds(500)),
            "axyzb");
}

TEST(WorkQueue, OneTenantCannotTakeEveryThread) {
  std::latch release(1);
  std::latch two_started(2);
  std::atomic<int> started = 0;
  std::promise<int> seen;
  WorkQueue queue({.threads = 3, .threads_per_tenant = 2});
  for (uint64_t request = 0; request < 5; ++request) {
    const auto block = [&] {
      if (++started <= 2) two_started.count_down();
      release.wait();
    };
    queue.Post(block, {1, request});
  }
  two_started.wait();
  queue.Post([&] { seen.set_value(started); }, {2, 0});
  std::future<int> beside = seen.get_future();
  EXPECT_EQ(beside.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  release.count_down();
  EXPECT_EQ(beside.get(), 2);
}

}  // namespace
}  // namespace sardine
