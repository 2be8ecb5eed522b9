// Decides what each step computes. It is a deterministic state machine over integers, with no
// thread, clock or tensor.
//
// A sequence has two counters, tokens known and tokens computed, and a step spends its budget on
// closing the gaps. Prefill, chunked prefill, decode, a prefix hit and resuming after preemption
// are all that one case. A third counter marks the first row whose output is still wanted: the last
// known token's when generating or pooling, and an earlier one when scoring.
//
// Sequences belong to requests, and requests to tenants. Tenants get equal work, counted in rows.
// A tenant's requests go in the order of arrival and priority, and a large one goes in turns.
#pragma once

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "engine/cache/sequence_cache.h"
#include "engine/scheduler/drafts.h"
#include "engine/scheduler/step_cost.h"
#include "kernels/batch.h"

namespace sardine::scheduler {

using SequenceId = uint64_t;

struct SchedulerOptions {
  // The pool has room for this many pages of every group. It is 0 for a model that keeps nothing
  // between steps. Each sequence is then computed whole, so it cannot have new tokens, and one that
  // is over the budget is a step by itself.
  int32_t pages = 0;
  int32_t max_sequences = 0;
  bool prefix_cache = true;
  bool speculation = false;
  // The seconds that a step should take while a sequence waits for its next token. 0 for no limit.
  double target_gap = 0;
  // With LongRoPE, a sequence that knows more tokens than this has rope set 1 in all its rows, so
  // one that grows past it is computed again. 0 for a model with one set.
  int32_t short_context = 0;
  cache::CacheLayout layout;
  // Within so many positions, the model that runs the steps can propose drafts itself: see
  // Batch::proposed. Unless it `proposer_lags`, it keeps up with every sequence.
  int32_t proposer_context = 0;
  bool proposer_lags = false;
  // Unless it is 0, so many tokens are proposed whether they pay or not.
  int32_t proposal_size = 0;
  // Whether an inset's positions all see each other. What is left of one is then a chunk by itself,
  // and a step may pass its budget by less than one inset.
  bool whole_insets = false;
};

// Beyond the end of any sequence.
inline constexpr int32_t kNowhere = INT32_MAX;

// Unless it is a single token, it must want something: a new token, a logprob or a vector.
struct SequenceSpec {
  std::vector<int32_t> prompt;  // Not empty. With the new tokens it fits in the pool.
  int32_t max_new_tokens = 0;
  int32_t priority = 0;               // The lower goes first.
  int32_t first_scored = kNowhere;    // The prompt's tokens from here on are outputs. At least 1.
  bool pooled = false;                // Whether it wants a vector, and nothing else.
  int32_t second_segment = kNowhere;  // Where token type 1 starts, if there are no pages.
  // Even with no prefix cache, the sequences of one group share their first `common` tokens.
  uint64_t group = 0;
  int32_t common = 0;
  uint64_t scope = 0;   // In the prefix cache, it finds only pages of its own scope. Below 2^63.
  uint64_t tenant = 0;  // Whose work and pages they are. A scope has one tenant.
  // Below 2^63. Its sequences have one tenant and one priority. By default it has no other.
  std::optional<uint64_t> request;
  // What the output is expected to start with, of any length. It is computed as a draft, in chunks
  // as large as a prompt's, until a token differs.
  std::vector<int32_t> expected;
  bool takes_proposals = true;  // Or else its drafts must be known when their step is planned.
  std::shared_ptr<const kernels::Conditioning> conditioning;  // Null for none.
};

struct Step {
  kernels::Batch batch;
  std::vector<SequenceId> sequences;      // One for each sequence of the batch.
  std::vector<int32_t> drafted;           // Likewise: how many of its last tokens are drafted.
  std::vector<int32_t> cu_outputs = {0};  // [sequences + 1], offsets into the output rows.
  // One for each output row. It scores the next token of the sequence's prompt, or draws one.
  std::vector<SequenceId> outputs;
  std::vector<int32_t> held_pages;  // Until it commits, so that a sequence can go at any moment.
  std::vector<SequenceId> pooled;   // One for each of the batch's pooled runs.

  bool empty() const { return sequences.empty(); }
  // How many drafted tokens of the batch's sequence `index` stand, given each output's token. A
  // failed draw after a drafted token rejects it, so that a request fails only where it would with
  // no draft.
  int32_t Accepted(int index, std::span<const int32_t> tokens) const;
};

struct SchedulerStats {
  int64_t waiting = 0;
  int64_t running = 0;
  int64_t pages = 0;  // Of every group. What is in use is rounded up to such pages.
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
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
};

// What other models on the device need to know.
struct Activity {
  double target_gap = INFINITY;  // If a sequence waits for a token after its first.
  bool has_prompts = false;
};

class Scheduler {
 public:
  // One level of priority is a head start of this many steps. Whatever its priority, a request
  // that has waited long enough is therefore ahead of all that its tenant sends later.
  static constexpr int64_t kStepsPerPriority = 256;
  // In filling a step with whole sequences, this many that do not fit are passed over.
  static constexpr int kLookAhead = 64;
  // Whatever the target gap, prompts get this many tokens of a step, and a third of its time.
  static constexpr int32_t kLeastPromptTokens = 16;
  // A request's turn is one part in this many of the places or pages. It gives up what it holds
  // beyond that to its tenant's other requests.
  static constexpr int32_t kTurns = 8;
  // A tenant that is ahead still fills a step until its rows cost this many times an empty step.
  static constexpr double kEfficientStep = 8;
  // For so many steps after two tenants have met, steps are kept short for the next that comes.
  static constexpr int64_t kSharedSteps = 512;

  explicit Scheduler(SchedulerOptions options);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // The sequence leaves by itself, when the step that gives the last of what it wants commits.
  void Add(SequenceId id, SequenceSpec spec);

  // Removes a sequence in any state, if it is still here. Steps in flight keep its pages alive.
  void Cancel(SequenceId id);

  // A sequence that is held keeps its rank and its pages, and is in no new step.
  void Hold(SequenceId id, bool held) { sequences_.at(id).held = held; }

  // What a constraint makes likely to follow the sequence's tokens, none of which is in flight. It
  // is drafted as far as that pays.
  void OfferForced(SequenceId id, std::vector<int32_t> tokens) {
    Sequence& sequence = sequences_.at(id);
    sequence.forced.Offer(std::move(tokens), sequence.known());
  }

  // A request that is set aside gives up its places, and its pages to whoever needs them. It keeps
  // its rank. This holds while it has sequences here.
  void SetAside(uint64_t id, bool aside);

  // The next step, of at most `budget` tokens. At most one step may be in flight. An empty step is
  // not to be committed, and means that nothing is to run before the next change or Commit. `cost`
  // sizes drafts, and the chunks that keep to the target gap. `shared_gap` is a target for the sake
  // of another model's streams.
  Step Schedule(int32_t budget, const StepCost& cost = {}, double shared_gap = INFINITY);

  // Ends the oldest step in flight, and takes back the drafted tokens that it rejects. `tokens` has
  // one entry for each of its outputs, which is negative if the draw failed. Proposed tokens
  // must have been filled into its batch.
  void Commit(const Step& step, std::span<const int32_t> tokens);

  void ClearPrefixCache(std::optional<uint64_t> tenant = {}) { pool_.ClearCache(tenant); }

  bool Contains(SequenceId id) const { return sequences_.contains(id); }
  // The prompt and the output so far, which may end in placeholders.
  std::span<const int32_t> Tokens(SequenceId id) const { return sequences_.at(id).tokens; }
  // How much of the prompt other sequences have computed for it.
  int32_t CachedTokens(SequenceId id) const { return sequences_.at(id).cached; }

  // How much of a prompt the prefix cache has, or will have.
  int32_t CachedPrefix(uint64_t scope, std::span<const int32_t> prompt,
                       const kernels::Conditioning* conditioning = nullptr) const;
  // Where a request that came now would stand in its tenant's line. The lower goes first.
  int64_t DueOf(int32_t priority) const { return totals_.steps + priority * kStepsPerPriority; }

  const SchedulerOptions& options() const { return options_; }
  Activity CurrentActivity() const;
  SchedulerStats Stats() const;

 private:
  // Within a tenant, the lower is admitted and served first, and preempted last.
  struct Rank {
    int64_t due = 0;
    int64_t arrival = 0;

    auto operator<=>(const Rank&) const = default;
  };
  template <typename T>
  using Line = std::map<Rank, T*>;

  // A sequence that waits has no pages. One that is paused has pages, and no place in the steps.
  enum class State { kWaiting, kRunning, kPaused };
  enum class Resource { kPlaces, kPages };

  struct Holdings {
    int32_t places = 0;
    int32_t residents = 0;  // Sequences with pages.
    int64_t positions = 0;  // Theirs, and what their states are worth. Shared pages count for each.

    int64_t Of(Resource resource) const {
      return resource == Resource::kPlaces ? places : positions;
    }
  };

  struct Request;
  struct Sequence;

  struct Tenant {
    int64_t arrival = 0;
    int32_t requests = 0;
    int64_t work = 0;  // Only the differences among tenants count.
    Holdings holds;
    Line<Request> line;  // Its requests that want a place.
    // These two are for one Schedule.
    int64_t promised = 0;  // Rows that its running sequences are known to need.
    bool passed = false;
  };

  struct Request {
    uint64_t id = 0;
    uint64_t tenant_id = 0;
    Tenant* tenant = nullptr;
    Rank rank;
    int32_t priority = 0;
    int32_t sequences = 0;
    Holdings holds;
    Line<Sequence> waiting;   // The paused too.
    int64_t prompt_rows = 0;  // Of those that have started.
    int32_t turn_rows = 0;    // That its turn has used.
    bool aside = false;
  };

  struct Sequence {
    Sequence(cache::PagePool& pool, cache::SequenceCache::Sharing sharing) : cache(pool, sharing) {}

    cache::SequenceCache cache;
    SequenceId id = 0;
    Request* request = nullptr;
    Rank rank;
    State state = State::kWaiting;
    int64_t counted = 0;       // Its positions in the holdings.
    int64_t earlier_rows = 0;  // Its request's prompt_rows when it started.
    int64_t last_step = 0;
    int32_t spared_until = 0;
    int32_t prompt_length = 0;
    int32_t max_length = 0;
    int32_t rows = 0;  // To compute in all.
    int32_t rope_set = 0;
    int32_t stop = 0;  // Where its rows end, or those that it may compute with this rope set.
    bool pooled = false;
    int32_t second_segment = kNowhere;
    std::shared_ptr<const kernels::Conditioning> conditioning;
    std::vector<int32_t> tokens;
    int32_t computed = 0;  // Steps in flight included.
    int32_t wanted = 0;    // Likewise. Outputs are not cached, so no hit may skip this row.
    int32_t cached = 0;
    int32_t reached = 0;  // Before a preemption. Finding its own pages again is not a hit.
    bool requeued = false;
    bool held = false;
    NgramDrafter drafter;
    ForcedText forced;
    std::optional<ProposalRecord> proposals;  // If it takes any.
    std::vector<int32_t> expected;  // As its spec's, until the output has left that or passed it.

    Tenant& tenant() const { return *request->tenant; }
    bool Holds(Resource resource) const {
      return resource == Resource::kPlaces ? state == State::kRunning : state != State::kWaiting;
    }
    int32_t known() const { return static_cast<int32_t>(tokens.size()); }
    int32_t End() const { return std::min(known(), stop); }
    int32_t Gap() const { return End() - computed; }
    bool InFlight() const { return cache.committed() < computed; }
    cache::SequenceCache::Text text() const { return {tokens, rope_set, conditioning.get()}; }
  };

  // One tenant's part of a step.
  struct Portion {
    Tenant* tenant = nullptr;
    std::vector<Sequence*> decodes;
    std::vector<Sequence*> prefills;
    int32_t rows = 0;  // The most that it may have.
    bool cut = false;  // Whether that is less than it could use.
  };
  struct Allowance;
  enum class Found { kPages, kNone, kAfterStep };

  bool paged() const { return options_.pages > 0; }
  bool recurrent() const { return options_.layout.state_blocks > 0; }

  // A sequence's life.
  Request& RequestFor(SequenceId id, const SequenceSpec& spec);
  void Requeue(Sequence& sequence);
  void ChooseRopeSet(Sequence& sequence) const;
  void CatchUp(Sequence& sequence, int32_t step_rows);
  void SkipCached(Sequence& sequence);
  kernels::Range ChunkSizes(const Sequence& sequence) const;
  static int32_t TakeBack(Sequence& sequence, int32_t end, int32_t next_token);
  static void CheckExpected(Sequence& sequence, int32_t position);

  // Who runs, and with which pages. These are in placing.cc.
  int32_t TurnPlaces() const;
  int64_t PositionsOf(const Sequence& sequence) const;
  void Count(const Sequence& sequence, int sign);
  static void Relist(Request& request);
  void Move(Sequence& sequence, State state);
  void Tally();
  static int64_t StandingOf(const Tenant& tenant);
  Tenant* Neediest();
  bool MayPass(const Request& request, const Request& other) const;
  Sequence& NextOf(const Tenant& tenant) const;
  Sequence* HogBeside(const Request& other, int64_t need, Resource resource) const;
  Sequence* Loser(Resource resource) const;
  Sequence* DisplacedBy(const Sequence& sequence, Resource resource, int64_t lack,
                        int32_t budget) const;
  bool Grow();
  void Preempt(Sequence& sequence);
  int64_t BlocksClaimedBy(const Sequence& sequence) const;
  Found FindPages(Sequence& sequence, int32_t budget, std::optional<int64_t>& claimed);
  int64_t BlocksOf(const Sequence& sequence, int32_t budget) const;
  int64_t BlocksLeftBy(const Sequence& waiting, int32_t budget) const;
  bool Admit(int32_t budget);
  void ResumePaused(int32_t places, int32_t budget);
  int32_t AdmitWhole(int32_t budget, double seconds, const StepCost& cost);
  void Start(Sequence& sequence, int32_t budget);

  // What they compute. These are in packing.cc.
  Step PackRunning(int32_t budget, const StepCost& cost, double shared_gap);
  std::vector<Portion> Portions(int32_t budget) const;
  static void Ration(std::span<Portion> portions, int32_t budget, const StepCost& cost);
  void LimitLags(int32_t budget);
  bool AnyWaitsForPages(std::span<const Portion> portions) const;
  static int32_t SizeExpected(std::span<Sequence* const> decodes, std::span<Draft> drafts,
                              int32_t room);
  Draft DraftFor(const Sequence& sequence, bool cut) const;
  void PackDecode(Sequence& sequence, const Draft& planned, Step& step);
  double GapForNewcomers(const StepCost& cost) const;
  double SecondsForPrompts(const Step& step, const StepCost& cost, double shared_gap) const;
  void PackPrompts(std::span<Portion> portions, Allowance left, const StepCost& cost, Step& step);
  void PackPrefills(std::vector<Sequence*> prefills, Allowance& left, const StepCost& cost,
                    absl::flat_hash_set<int32_t>& taken, Step& step);
  static void FollowLeaders(std::vector<Sequence*>& prefills, const Sequence*& first);
  void Pack(Sequence& sequence, int32_t count, int32_t drafted, Step& step);

  SchedulerOptions options_;
  cache::PagePool pool_;
  absl::node_hash_map<SequenceId, Sequence> sequences_;
  absl::node_hash_map<uint64_t, Request> requests_;
  std::map<uint64_t, Tenant> tenants_;  // Those that have sequences here.
  Line<Sequence> residents_;
  Holdings holds_;
  int64_t level_ = 0;  // The work that a new tenant starts with: the least of those that run.
  int64_t arrivals_ = 0;
  int64_t shared_until_ = 0;  // A step.
  int in_flight_ = 0;
  bool drafts_in_flight_ = false;
  SchedulerStats totals_;
};

}  // namespace sardine::scheduler
