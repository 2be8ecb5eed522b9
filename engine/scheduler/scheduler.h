// Decides what each step computes. It is a deterministic state machine over integers, with no
// thread, clock or tensor.
//
// A sequence has two counters, tokens known and tokens computed, and a step spends its budget on
// closing the gaps. Prefill, chunked prefill, decode, a prefix hit and resuming after preemption
// are all that one case.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "engine/scheduler/page_pool.h"
#include "kernels/batch.h"

namespace sardine {

using SequenceId = uint64_t;

// A step may be planned while the one before it runs. A token that is still being drawn then stands
// as a placeholder for that step's output `index`.
constexpr int32_t PlaceholderFor(int index) { return ~index; }
constexpr bool IsPlaceholder(int32_t token) { return token < 0; }
constexpr int OutputOf(int32_t placeholder) { return ~placeholder; }

struct SchedulerOptions {
  int32_t pages = 0;
  int32_t max_sequences = 0;
  bool prefix_cache = true;
};

struct Step {
  Batch batch;
  std::vector<SequenceId> sequences;  // One for each sequence of the batch.
  std::vector<SequenceId> outputs;    // One for each output row. Each gets a new token.

  bool empty() const { return sequences.empty(); }
};

struct SchedulerStats {
  int64_t waiting = 0;
  int64_t running = 0;
  int64_t pages = 0;
  int64_t pages_in_use = 0;
  int64_t pages_evictable = 0;
  // Totals since the start.
  int64_t steps = 0;
  int64_t packed_tokens = 0;
  int64_t packed_sequences = 0;
  int64_t padding_avoided = 0;  // Rows that padding each step to its longest sequence would add.
  int64_t preemptions = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
};

class Scheduler {
 public:
  // One level of priority is a head start of this many steps. Whatever its priority, a sequence
  // that has waited long enough is therefore ahead of all that come later.
  static constexpr int64_t kStepsPerPriority = 256;

  explicit Scheduler(SchedulerOptions options) : options_(options), pool_(options.pages) {}

  // The prompt and `max_new_tokens` are not empty, and together they fit in the pool. A lower
  // priority goes first. The sequence leaves by itself when it has that many new tokens.
  void Add(SequenceId id, std::vector<int32_t> prompt, int32_t max_new_tokens, int32_t priority);

  // Removes a sequence in any state, if it is still here. Steps in flight keep its pages alive.
  void Cancel(SequenceId id);

  // The next step, of at most `budget` tokens. At most one step may be in flight. An empty step is
  // not to be committed, and means that nothing can run before the next Add or Commit.
  Step Schedule(int32_t budget);

  // Ends the oldest step in flight. `tokens` has one entry for each of its outputs.
  void Commit(const Step& step, std::span<const int32_t> tokens);

  void ClearPrefixCache() { pool_.ClearCache(); }

  bool Contains(SequenceId id) const { return sequences_.contains(id); }
  // The prompt and the output so far, which may end in placeholders.
  std::span<const int32_t> Tokens(SequenceId id) const { return sequences_.at(id).tokens; }
  // How much of the prompt came from the prefix cache.
  int32_t CachedTokens(SequenceId id) const { return sequences_.at(id).cached; }

  SchedulerStats Stats() const;

 private:
  // The lower is admitted and served first, and preempted last.
  struct Rank {
    int64_t due = 0;
    int64_t arrival = 0;

    auto operator<=>(const Rank&) const = default;
  };

  struct Sequence {
    SequenceId id = 0;
    Rank rank;
    int32_t priority = 0;
    int32_t max_length = 0;
    std::vector<int32_t> tokens;
    int32_t computed = 0;  // Steps in flight included.
    std::vector<int32_t> pages;
    int32_t shared_pages = 0;        // The first pages, which went through the prefix cache.
    PrefixId prefix = kEmptyPrefix;  // Theirs.
    int32_t cached = 0;
    bool preempted = false;

    int32_t known() const { return static_cast<int32_t>(tokens.size()); }
    // The last token of all is drawn and never computed.
    int32_t Gap() const { return known() == max_length ? 0 : known() - computed; }
    int32_t MissingPages() const;
    PagePool::Tokens NextPageTokens() const;
  };

  enum class Growth { kDone, kPreempted, kMustWait };

  Growth GrowRunning();
  void Admit(int32_t max_running);
  void Unload(Sequence& sequence);
  bool AdoptNextPage(Sequence& sequence);
  int32_t ReusePrefix(Sequence& sequence);
  void CountCached(Sequence& sequence, int32_t tokens);
  void PackPrefills(std::vector<Sequence*> prefills, int32_t budget, Step& step);
  void Pack(Sequence& sequence, int32_t count, Step& step);

  SchedulerOptions options_;
  PagePool pool_;
  absl::node_hash_map<SequenceId, Sequence> sequences_;
  std::map<Rank, Sequence*> waiting_;  // These hold no pages.
  std::map<Rank, Sequence*> running_;
  int64_t arrivals_ = 0;
  int in_flight_ = 0;
  SchedulerStats totals_;
};

}  // namespace sardine
