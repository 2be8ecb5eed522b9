#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace sardine {
namespace {

// Long enough to bridge the gap between two steps.
constexpr std::chrono::microseconds kSpinTime(500);
// So many workers add to one tally, and a thread visits so many shares without a pause.
constexpr int kNeighbours = 8;
// A visit takes a line from its owner's cache, which is dear when the owner is far. So those visits
// are this many pauses apart, and most loops end before there have been many.
constexpr int kPausesPerFarVisit = 8;
// About what an L2 cache holds.
constexpr int64_t kReadAheadBytes = 512 << 10;
constexpr int64_t kLinesPerPause = 8;

// A share's word. A share of more than kMost tasks is claimed in that many runs. The epoch has 48
// bits, which last for twenty years of the shortest loops.
struct Claims {
  static constexpr int kMost = 255;

  static Claims Of(uint64_t word) {
    return {word >> 16, static_cast<int>(word >> 8 & kMost), static_cast<int>(word & kMost)};
  }
  uint64_t Word() const { return epoch << 16 | next << 8 | end; }

  uint64_t epoch = 0;
  int next = 0;
  int end = 0;
};

// Now and then lets any thread run that is waiting for this core.
void YieldSometimes(int64_t spins) {
  if (spins % 512 == 0) std::this_thread::yield();
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : ThreadPool(std::vector{Team{.threads = std::max(threads, 1)}}) {}

ThreadPool::ThreadPool(std::vector<Team> teams) : teams_(std::move(teams)) {
  for (int team = 0; team < std::ssize(teams_); ++team) AddTeam(team);
  shares_ = std::vector<Share>(threads());
  beds_ = std::vector<Bed>(threads());
  tallies_ = std::vector<Tally>(places_.back().tally + 1);
  hints_ = std::vector<Hint>(nodes_.size());
  Group members;
  for (const Team& team : teams_) {
    members = {members.first + members.size, team.threads};
    for (int i = 0; i < team.threads; ++i) ListOthers(members.first + i, members);
  }
  for (int thread = 1; thread < threads(); ++thread) {
    workers_.emplace_back([this, thread] { Work(thread); });
  }
}

void ThreadPool::AddTeam(int team) {
  const Team& added = teams_[team];
  if (nodes_.empty() || nodes_.back().id != added.node) nodes_.push_back({added.node, {threads()}});
  nodes_.back().threads.size += added.threads;
  const int tally = places_.empty() ? 0 : places_.back().tally + 1;
  for (int i = 0; i < added.threads; ++i) {
    places_.push_back({team, static_cast<int>(nodes_.size()) - 1, tally + i / kNeighbours});
  }
}

// Its team, its node and then all. Each thread starts each ring at another place.
void ThreadPool::ListOthers(int thread, Group team) {
  Place& place = places_[thread];
  Group inner = {thread, 1};
  for (const Group ring : {team, nodes_[place.node].threads, Group{0, threads()}}) {
    for (int i = 0; i < ring.size; ++i) {
      const int other = ring.first + (thread - ring.first + inner.size + i) % ring.size;
      if (!inner.Has(other)) place.others.push_back(other);
    }
    inner = ring;
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (int thread = 1; thread < threads(); ++thread) Wake(thread);
  for (std::thread& worker : workers_) worker.join();
}

ThreadPool::Seat::Seat(const ThreadPool& pool) {
  const std::vector<int>& cpus = pool.teams_.front().cpus;
  if (!cpus.empty()) before_ = AllowedCpus();
  if (!before_.empty()) RunOn(cpus);
}

void ThreadPool::ParallelFor(int tasks, Body body) {
  // Dealt out, a few tasks would all go to the first node.
  Run(tasks, tasks > threads() ? Order::kDealt : Order::kInShares, body);
}

void ThreadPool::ParallelForInShares(int tasks, Body body) { Run(tasks, Order::kInShares, body); }

void ThreadPool::ParallelForOnNodes(int tasks, Body body) {
  const Seat seat(*this);
  Run(tasks, Order::kOnNodes, body);
}

void ThreadPool::ReadAhead(int node, const std::byte* part, int units, int64_t unit_bytes,
                           int streams) {
  Hint& hint = hints_[node];
  hint.units.store(units, std::memory_order_relaxed);
  hint.unit_bytes.store(unit_bytes, std::memory_order_relaxed);
  hint.streams.store(streams, std::memory_order_relaxed);
  hint.part.store(part, std::memory_order_release);
}

void ThreadPool::Run(int tasks, Order order, Body body) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const Loop loop = {epoch_.load(std::memory_order_relaxed) + 1, tasks, order};
  body_ = &body;
  tasks_.store(tasks, std::memory_order_release);
  order_.store(order, std::memory_order_release);
  // Sequentially consistent, as is the sleeper's side: one of the two sees the other.
  epoch_.store(loop.epoch);
  if (sleepers_.load() > 0) WakeOwners(loop);
  owed_ += tasks - RunShare(loop, 0, 0);
  FollowHint(0, reader_);
  size_t visit = 0;
  for (int64_t spins = 1; !Finished(); ++spins) {
    if (visit < places_[0].others.size() &&
        (visit < kNeighbours || spins % kPausesPerFarVisit == 0)) {
      Help(loop, 0, visit++);
    } else {
      Pause(reader_);
      YieldSometimes(spins);
    }
  }
  epoch_.store(loop.epoch + 1, std::memory_order_release);
}

void ThreadPool::WakeOwners(const Loop& loop) {
  for (int thread = 1; thread < threads(); ++thread) {
    if (TasksIn(loop, thread) > 0 && beds_[thread].asleep.load()) Wake(thread);
  }
}

void ThreadPool::Wake(int thread) {
  Bed& bed = beds_[thread];
  {
    const std::scoped_lock lock(bed.mutex);
    if (bed.asleep.exchange(false)) --sleepers_;
  }
  bed.woken.notify_one();
}

// Tallies only grow, so a sum that is read piece by piece is never too high.
bool ThreadPool::Finished() const {
  int64_t finished = 0;
  for (const Tally& tally : tallies_) finished += tally.tasks.load(std::memory_order_acquire);
  return finished == owed_;
}

int ThreadPool::TasksIn(const Loop& loop, int share) const {
  if (loop.order == Order::kDealt) return 1 + (loop.tasks - share - 1) / threads();
  return static_cast<int>(ShareStart(loop.tasks, share + 1, threads()) -
                          ShareStart(loop.tasks, share, threads()));
}

// Runs what is left of a share, and says how many tasks that was. If the loop is over, the share's
// word shows either a later epoch or nothing left.
int ThreadPool::RunShare(const Loop& loop, int share, int thread) {
  const int tasks = TasksIn(loop, share);
  if (tasks == 0) return 0;
  const int runs = std::min(tasks, Claims::kMost);
  const bool dealt = loop.order == Order::kDealt;
  const int64_t first = dealt ? share : ShareStart(loop.tasks, share, threads());
  const int stride = dealt ? threads() : 1;
  std::atomic<uint64_t>& left = shares_[share].left;
  int done = 0;
  while (true) {
    uint64_t word = left.load(std::memory_order_relaxed);
    Claims claims = Claims::Of(word);
    if (claims.epoch < loop.epoch) claims = {loop.epoch, 0, runs};
    if (claims.epoch > loop.epoch || claims.next == claims.end) return done;
    const int run = dealt || share == thread ? claims.next++ : --claims.end;
    if (!left.compare_exchange_weak(word, claims.Word(), std::memory_order_relaxed)) continue;
    const int64_t end = runs == tasks ? run + 1 : ShareStart(tasks, run + 1, runs);
    for (int64_t i = runs == tasks ? run : ShareStart(tasks, run, runs); i < end; ++i, ++done) {
      (*body_)(static_cast<int>(first + i * stride), thread);
    }
  }
}

// Makes a thread's visit of that number. False if it is to make no more.
bool ThreadPool::Help(const Loop& loop, int thread, size_t visit) {
  const Place& place = places_[thread];
  const int share = place.others[visit];
  if (loop.order == Order::kOnNodes && places_[share].node != place.node) return false;
  const int done = RunShare(loop, share, thread);
  if (thread == 0) {
    owed_ -= done;
  } else if (done > 0) {
    tallies_[place.tally].tasks.fetch_add(done, std::memory_order_release);
  }
  return true;
}

void ThreadPool::FollowHint(int thread, Reader& reader) const {
  const int node = places_[thread].node;
  const Hint& hint = hints_[node];
  const std::byte* part = hint.part.load(std::memory_order_acquire);
  if (part == reader.part) return;
  const int units = hint.units.load(std::memory_order_relaxed);
  const int64_t unit_bytes = hint.unit_bytes.load(std::memory_order_relaxed);
  const int64_t first = ShareStart(units, thread, threads());
  const int64_t before = first - ShareStart(units, nodes_[node].threads.first, threads());
  reader = {.part = part,
            .unit_bytes = unit_bytes,
            .streams = hint.streams.load(std::memory_order_relaxed),
            .first = reinterpret_cast<uintptr_t>(part) + before * unit_bytes,
            .units_left = ShareStart(units, thread + 1, threads()) - first,
            .bytes_left = kReadAheadBytes};
}

// Never inlined, so that a profile tells it from idle waiting.
[[gnu::noinline]] void ThreadPool::FetchAhead(Reader& reader) {
  const int64_t units = std::min(reader.streams, reader.units_left);
  for (int64_t lines = 0; lines < kLinesPerPause; lines += units, reader.offset += 64) {
    for (int64_t unit = 0; unit < units; ++unit) {
      const uintptr_t line = reader.first + unit * reader.unit_bytes + reader.offset;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
    reader.bytes_left -= 64 * units;
  }
  if (reader.offset < reader.unit_bytes) return;
  reader.offset = 0;
  reader.first += units * reader.unit_bytes;
  reader.units_left -= units;
}

// Fetches a little, or else lets a sibling hardware thread run.
void ThreadPool::Pause(Reader& reader) {
  if (reader.units_left > 0 && reader.bytes_left > 0) return FetchAhead(reader);
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

void ThreadPool::Work(int thread) {
  RunOn(teams_[places_[thread].team].cpus);
  Reader reader;
  for (uint64_t seen = 0; !stopping_.load(std::memory_order_relaxed);) {
    // Any wake-up starts a new spin, even if its loop is over already: more are on their way.
    if (!SpinForTasks(seen, reader)) Sleep(thread, seen);
    const uint64_t epoch = epoch_.load(std::memory_order_acquire);
    if (std::exchange(seen, epoch) != epoch && epoch % 2 == 1) Join(epoch, thread, reader);
  }
}

// Whether the epoch has moved on in time.
bool ThreadPool::SpinForTasks(uint64_t seen, Reader& reader) const {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int64_t spins = 1; epoch_.load(std::memory_order_relaxed) == seen; ++spins) {
    Pause(reader);
    YieldSometimes(spins);
    if (spins % 64 == 0 && (stopping_ || std::chrono::steady_clock::now() > deadline)) return false;
  }
  return true;
}

void ThreadPool::Sleep(int thread, uint64_t seen) {
  Bed& bed = beds_[thread];
  std::unique_lock lock(bed.mutex);
  bed.asleep = true;
  ++sleepers_;
  if (!stopping_ && epoch_.load() == seen) bed.woken.wait(lock, [&] { return !bed.asleep; });
  if (bed.asleep.exchange(false)) --sleepers_;
}

void ThreadPool::Join(uint64_t epoch, int thread, Reader& reader) {
  const Loop loop = {epoch, tasks_.load(std::memory_order_acquire),
                     order_.load(std::memory_order_acquire)};
  const auto running = [&] { return epoch_.load(std::memory_order_relaxed) == epoch; };
  // Those were this epoch's only if it still lasts.
  if (!running() || TasksIn(loop, thread) == 0) return FollowHint(thread, reader);
  const Place& place = places_[thread];
  const int done = RunShare(loop, thread, thread);
  if (done > 0) tallies_[place.tally].tasks.fetch_add(done, std::memory_order_release);
  FollowHint(thread, reader);
  for (size_t visit = 0; visit < place.others.size() && running(); ++visit) {
    if (!Help(loop, thread, visit)) return;
    for (int i = 0; visit + 1 >= kNeighbours && i < kPausesPerFarVisit && running(); ++i) {
      Pause(reader);
    }
  }
}

}  // namespace sardine
