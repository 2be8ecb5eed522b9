// A group whose ranks are threads of the test.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/group.h"

namespace sardine {

// It keeps no deadline. A rank that waits for one that has left Run fails the group instead.
class ThreadGroup {
 public:
  // Only the numbers of shards and stages count.
  explicit ThreadGroup(kernels::GroupPlace size) {
    for (size.stage = 0; size.stage < size.stages; ++size.stage) {
      for (size.shard = 0; size.shard < size.shards; ++size.shard) links_.emplace_back(*this, size);
    }
  }

  int ranks() const { return static_cast<int>(links_.size()); }
  kernels::Link& link(int rank) { return links_[rank]; }

  // Calls `body` for all ranks at once, and waits for them.
  void Run(const std::function<void(kernels::Link& link)>& body) {
    left_.assign(links_.size(), false);
    std::vector<std::jthread> threads;
    threads.reserve(links_.size());
    for (ThreadLink& link : links_) {
      threads.emplace_back([&] {
        body(link);
        const std::scoped_lock lock(mutex_);
        left_[link.place().rank()] = true;
        changed_.notify_all();
      });
    }
  }

 private:
  class ThreadLink final : public kernels::Link {
   public:
    ThreadLink(ThreadGroup& group, kernels::GroupPlace place) : group_(group), place_(place) {}

    kernels::GroupPlace place() const override { return place_; }

    absl::Status Send(int rank, std::span<const std::byte> bytes) override {
      const std::scoped_lock lock(group_.mutex_);
      group_.messages_[{place_.rank(), rank}].emplace_back(bytes.begin(), bytes.end());
      group_.changed_.notify_all();
      return group_.status_;
    }

    absl::Status Receive(int rank, std::span<std::byte> bytes) override {
      std::unique_lock lock(group_.mutex_);
      std::deque<std::vector<std::byte>>& queue = group_.messages_[{rank, place_.rank()}];
      group_.changed_.wait(lock, [&] {
        return !queue.empty() || !group_.status_.ok() ||
               (!group_.left_.empty() && group_.left_[rank]);
      });
      if (queue.empty()) group_.Break(Cat("rank ", rank, " has left"));
      RETURN_IF_ERROR(group_.status_);
      SARDINE_CHECK(queue.front().size() == bytes.size());
      std::ranges::copy(queue.front(), bytes.begin());
      queue.pop_front();
      return absl::OkStatus();
    }

    absl::Status status() const override {
      const std::scoped_lock lock(group_.mutex_);
      return group_.status_;
    }

    void Fail(const absl::Status& why) override {
      const std::scoped_lock lock(group_.mutex_);
      group_.Break(why.message());
    }

   private:
    ThreadGroup& group_;
    const kernels::GroupPlace place_;
  };

  // With the mutex held.
  void Break(absl::string_view why) {
    status_.Update(absl::UnavailableError(why));
    changed_.notify_all();
  }

  std::deque<ThreadLink> links_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> messages_;  // By from and to.
  std::vector<bool> left_;                                                      // By rank.
  absl::Status status_;
};

}  // namespace sardine
