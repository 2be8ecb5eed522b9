#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/integers.h"
#include "base/topology.h"

namespace sardine {

// Where share `share` starts, when `count` things are divided into `shares` runs. If there are too
// few for all, those that get one are spread evenly, and the first is among them.
constexpr int64_t ShareStart(int64_t count, int share, int shares) {
  return CeilDiv(count * share, shares);
}

// Persistent threads for the kernels. A step runs hundreds of loops of some microseconds each, so
// the workers spin between loops, and sleep only once no loop has come for a while.
//
// Each thread has its own share of a loop's tasks, and then takes what is left of the others', the
// nearest first. A loop waits for its tasks and not for its threads: a worker that is slow, or that
// the system has put aside, holds up only the task that it is in. One with no share is not woken.
// No cache line is written by more than a few threads.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int task, int thread)>;
  class Seat;

  // Threads with neighbouring numbers.
  struct Group {
    int first = 0;
    int size = 0;

    bool Has(int thread) const { return thread >= first && thread < first + size; }
  };
  struct Node {
    int id = 0;  // The system's.
    Group threads;
  };

  // `threads` counts the caller of a loop, which is thread 0. They may run anywhere.
  explicit ThreadPool(int threads);
  // The workers stay on their teams' processors. The caller does while it holds a Seat.
  explicit ThreadPool(std::vector<Team> teams);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(places_.size()); }
  std::span<const Node> nodes() const { return nodes_; }

  // Each of these returns when all its tasks are done. One caller at a time.

  // Tasks are dealt out in turn, and start roughly in order. So the dearest should come first.
  void ParallelFor(int tasks, Body body);

  // A thread's share is the tasks from its ShareStart on. It goes through them in order, and others
  // take from their end. So it keeps its data from task to task, and from loop to loop.
  void ParallelForInShares(int tasks, Body body);

  // The same, but no task leaves its owner's node, however long that takes.
  void ParallelForOnNodes(int tasks, Body body);

  // Names memory that a later loop will go through in shares: `units` units, of which those of this
  // node's threads start at `part`. From the end of the next loop on, a thread that has to wait
  // fetches the start of its share, `streams` units side by side. That is only a hint, and the
  // memory may be gone by then.
  void ReadAhead(int node, const std::byte* part, int units, int64_t unit_bytes, int streams);

  // The loops so far that had more than one task and thread. Each ends in a barrier.
  int64_t Barriers() const { return static_cast<int64_t>(epoch_.load() / 2); }
  int SleepingWorkers() const { return sleepers_.load(); }

 private:
  // Some processors fetch lines in pairs.
  static constexpr size_t kApart = 128;

  enum class Order : uint8_t { kDealt, kInShares, kOnNodes };

  struct Loop {
    uint64_t epoch = 0;
    int tasks = 0;
    Order order = Order::kDealt;
  };

  // What a thread shares with others. It never changes.
  struct Place {
    int team = 0;
    int node = 0;
    int tally = 0;
    std::vector<int> others;  // Every other thread, the nearest first.
  };

  // Which of a share's tasks are left, and in which epoch. The first to claim one in a new epoch
  // starts it afresh, so the caller of a loop writes to no share but its own.
  struct alignas(kApart) Share {
    std::atomic<uint64_t> left = 0;
  };

  // All the tasks that a few neighbouring workers have ever finished.
  struct alignas(kApart) Tally {
    std::atomic<int64_t> tasks = 0;
  };

  struct alignas(kApart) Bed {
    std::mutex mutex;
    std::condition_variable woken;
    std::atomic<bool> asleep = false;  // It changes under the mutex.
  };

  struct alignas(kApart) Hint {
    std::atomic<const std::byte*> part = nullptr;
    std::atomic<int> units = 0;
    std::atomic<int64_t> unit_bytes = 0;
    std::atomic<int> streams = 1;
  };

  // How far a thread has got with its node's hint. It reads a few units side by side.
  struct Reader {
    const std::byte* part = nullptr;
    int64_t unit_bytes = 0;
    int64_t streams = 1;
    uintptr_t first = 0;  // Of those units.
    int64_t offset = 0;   // Within each.
    int64_t units_left = 0;
    int64_t bytes_left = 0;
  };

  void AddTeam(int team);
  void ListOthers(int thread, Group team);

  void Run(int tasks, Order order, Body body);
  void WakeOwners(const Loop& loop);
  void Wake(int thread);
  bool Finished() const;
  int TasksIn(const Loop& loop, int share) const;
  int RunShare(const Loop& loop, int share, int thread);
  bool Help(const Loop& loop, int thread, size_t visit);
  void FollowHint(int thread, Reader& reader) const;
  static void FetchAhead(Reader& reader);
  static void Pause(Reader& reader);

  void Work(int thread);
  bool SpinForTasks(uint64_t seen, Reader& reader) const;
  void Sleep(int thread, uint64_t seen);
  void Join(uint64_t epoch, int thread, Reader& reader);

  const std::vector<Team> teams_;
  std::vector<Node> nodes_;
  std::vector<Place> places_;  // By thread, as are the shares and the beds.
  std::vector<Share> shares_;
  std::vector<Bed> beds_;
  std::vector<Tally> tallies_;
  std::vector<Hint> hints_;  // By node.
  std::vector<std::thread> workers_;

  // The epoch is odd while a loop runs, and the rest changes only while it is even. A worker may
  // read `body_` once it has claimed a task, since the loop cannot end without that task.
  alignas(kApart) std::atomic<uint64_t> epoch_ = 0;
  std::atomic<int> tasks_ = 0;
  std::atomic<Order> order_ = Order::kDealt;
  std::atomic<bool> stopping_ = false;
  const Body* body_ = nullptr;

  alignas(kApart) std::atomic<int> sleepers_ = 0;

  // These are the caller's alone.
  alignas(kApart) int64_t owed_ =
      0;  // What the tallies will add up to, unless it does more itself.
  Reader reader_;
};

// While it lasts, the thread that made it runs with the pool's first team. It then gets its own
// affinity back, so that no other work of that thread, and no thread that it starts, is confined.
class ThreadPool::Seat {
 public:
  explicit Seat(const ThreadPool& pool);
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;
  ~Seat() { RunOn(before_); }

 private:
  std::vector<int> before_;
};

}  // namespace sardine
