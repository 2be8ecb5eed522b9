#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::scheduler {

int32_t Step::Accepted(int index, std::span<const int32_t> tokens) const {
  const auto draft = std::span(batch.tokens).subspan(batch.cu_seqlens[index] + 1);
  const auto drawn = tokens.subspan(cu_outputs[index]);
  int32_t count = 0;
  while (count < drafted[index] && drawn[count] == draft[count] && drawn[count + 1] >= 0) ++count;
  return count;
}

Scheduler::Scheduler(SchedulerOptions options)
    : options_(std::move(options)),
      pool_(options_.layout.groups, options_.pages * options_.layout.BlocksPerPage()) {}

void Scheduler::Add(SequenceId id, SequenceSpec spec) {
  const auto length = static_cast<int32_t>(spec.prompt.size());
  const int64_t max_length = int64_t{length} + spec.max_new_tokens;
  SARDINE_CHECK(length > 0 && spec.first_scored > 0 && !Contains(id));
  SARDINE_CHECK(paged() ? options_.layout.BlocksFor(max_length, /*rows=*/1) <= pool_.capacity()
                        : spec.max_new_tokens == 0);
  // A row gives the token after it, so only a vector needs the last token's.
  const int64_t rows = spec.pooled ? max_length : std::max<int64_t>(1, max_length - 1);
  const cache::SequenceCache::Sharing sharing = {
      .root = cache::PrivateRoot(options_.prefix_cache ? spec.scope : spec.group),
      .tokens = options_.prefix_cache ? kNowhere : spec.common,
      .tenant = spec.tenant};
  Sequence& sequence = sequences_.try_emplace(id, pool_, sharing).first->second;
  sequence.id = id;
  sequence.rank = {totals_.steps + spec.priority * kStepsPerPriority, arrivals_++};
  sequence.priority = spec.priority;
  sequence.prompt_length = length;
  sequence.max_length = static_cast<int32_t>(max_length);
  sequence.rows = static_cast<int32_t>(rows);
  sequence.pooled = spec.pooled;
  sequence.second_segment = spec.second_segment;
  sequence.tokens = std::move(spec.prompt);
  sequence.wanted = std::min(spec.first_scored, length) - 1;
  sequence.drafter = NgramDrafter(length, sequence.max_length);
  SARDINE_CHECK(sequence.wanted < sequence.rows);
  ChooseRopeSet(sequence);
  waiting_[sequence.rank] = &sequence;
}

void Scheduler::ChooseRopeSet(Sequence& sequence) const {
  const int32_t longest = options_.short_context > 0 ? options_.short_context : kNowhere;
  sequence.rope_set = sequence.known() > longest ? 1 : 0;
  sequence.stop = sequence.rope_set == 0 ? std::min(sequence.rows, longest) : sequence.rows;
}

void Scheduler::Cancel(SequenceId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  waiting_.erase(found->second.rank);
  running_.erase(found->second.rank);
  sequences_.erase(found);
}

Step Scheduler::Schedule(int32_t budget, const StepCost& cost) {
  SARDINE_CHECK(budget > 0 && in_flight_ <= 1);
  if (drafts_in_flight_) return {};  // Where their sequences go on is not known yet.
  const Growth growth = GrowRunning();
  if (growth == Growth::kMustWait) return {};
  if (!paged()) {
    if (!waiting_.empty()) budget = std::max(budget, waiting_.begin()->second->rows);
    AdmitWhole(budget);
  } else if (growth == Growth::kDone) {
    Admit(budget);
  }

  Step step = PackRunning(budget, cost);
  if (step.empty()) return step;

  ++in_flight_;
  int64_t longest = 0;
  for (int i = 0; i < step.batch.sequences(); ++i) {
    longest = std::max<int64_t>(longest, step.batch.QueryLength(i));
  }
  ++totals_.steps;
  totals_.packed_tokens += step.batch.rows();
  totals_.packed_sequences += step.batch.sequences();
  totals_.padding_avoided += longest * step.batch.sequences() - step.batch.rows();
  return step;
}

// Gives each running sequence `full` pages for all that it knows, and window pages for its next
// row, at the cost of the last in rank. The first in rank is never preempted, since it fits in the
// pool alone, so work always gets done.
Scheduler::Growth Scheduler::GrowRunning() {
  Growth growth = Growth::kDone;
  for (auto entry = running_.begin(); paged() && entry != running_.end(); ++entry) {
    Sequence& sequence = *entry->second;
    const int32_t next = sequence.computed + 1;
    while (sequence.Gap() > 0 &&
           !(sequence.cache.Reserve(sequence.End()) && sequence.cache.Extend(next) == next)) {
      // The step in flight holds its pages, so preempting now would free nothing.
      if (in_flight_ > 0) return Growth::kMustWait;
      Sequence& victim = *running_.rbegin()->second;
      Requeue(victim);
      ++totals_.preemptions;
      growth = Growth::kPreempted;
      if (&victim == &sequence) return growth;
    }
  }
  return growth;
}

// Strictly by rank, so that small sequences cannot keep a large one out. A sequence gets `full`
// pages for its whole prompt at once. Beside others, it comes only if there is room for its window
// with a whole step's chunk, and for each of them to fill its own window and grow by a page.
void Scheduler::Admit(int32_t budget) {
  // With no more sequences than tokens, decodes always leave something for a prefill.
  const int32_t max_running = std::min(options_.max_sequences, budget);
  if (waiting_.empty()) return;
  const auto claim = [&](const Sequence& sequence) {
    return sequence.cache.BlocksWanted(sequence.End(), 1) + options_.layout.BlocksPerPage();
  };
  int64_t claimed = 0;
  for (const auto& [rank, sequence] : running_) claimed += claim(*sequence);
  while (!waiting_.empty() && std::ssize(running_) < max_running) {
    Sequence& sequence = *waiting_.begin()->second;
    cache::SequenceCache& cache = sequence.cache;
    cache.Reuse(sequence.text(), sequence.wanted);
    const int64_t wanted = cache.BlocksWanted(sequence.End(), running_.empty() ? 1 : budget);
    if (wanted + claimed > pool_.available()) return cache.Clear();
    SkipCached(sequence);
    SARDINE_CHECK(cache.Reserve(sequence.End()));
    cache.PublishAhead(sequence.text(), sequence.wanted);
    SARDINE_CHECK(cache.Extend(sequence.computed + 1) > sequence.computed);
    claimed += claim(sequence);
    Start(sequence);
  }
}

// Admits just what this step can compute whole. The first in rank always fits, so none starves.
void Scheduler::AdmitWhole(int32_t budget) {
  std::vector<Sequence*> chosen;
  int passed = 0;
  const auto full = [&] { return budget == 0 || std::ssize(chosen) == options_.max_sequences; };
  for (const auto& [rank, sequence] : waiting_) {
    if (full()) break;
    if (sequence->rows <= budget) {
      chosen.push_back(sequence);
      budget -= sequence->rows;
    } else if (++passed > kLookAhead) {
      break;
    }
    SARDINE_CHECK(!chosen.empty());
  }
  // While a step runs, a pack with room to spare stays open for those that come meanwhile.
  if (in_flight_ > 0 && passed == 0 && !full()) return;
  for (Sequence* sequence : chosen) Start(*sequence);
}

void Scheduler::Start(Sequence& sequence) {
  if (!sequence.requeued) totals_.prompt_tokens += sequence.known();
  running_.insert(waiting_.extract(sequence.rank));
}

// It keeps its rank, and will be computed from its start.
void Scheduler::Requeue(Sequence& sequence) {
  sequence.cache.Clear();
  sequence.reached = std::max(sequence.reached, std::exchange(sequence.computed, 0));
  sequence.requeued = true;
  waiting_.insert(running_.extract(sequence.rank));
}

// Moves past what a step has computed for others: in pages that the sequence shares with them, or
// in windows that it had found missing from the prefix cache.
void Scheduler::CatchUp(Sequence& sequence, int32_t step_rows) {
  if (sequence.InFlight()) return;
  sequence.cache.SkipWritten();
  const int32_t reach = sequence.computed + step_rows + kernels::kPageTokens;
  sequence.cache.Reuse(sequence.text(), std::min(sequence.wanted, reach));
  SkipCached(sequence);
}

void Scheduler::SkipCached(Sequence& sequence) {
  const int32_t end = sequence.cache.committed();
  const int32_t hits = std::max(0, end - std::max(sequence.computed, sequence.reached));
  sequence.cached += hits;
  totals_.cached_tokens += hits;
  sequence.computed = end;
}

// Forgets the rows from `end` on.
void Scheduler::TakeBack(Sequence& sequence, int32_t end, int32_t next_token) {
  sequence.tokens.resize(end);
  sequence.tokens.push_back(next_token);
  sequence.computed = sequence.wanted = end;
  sequence.cache.RollBack(end);
}

void Scheduler::Commit(const Step& step, std::span<const int32_t> tokens) {
  SARDINE_CHECK(in_flight_ > 0 && tokens.size() == step.outputs.size());
  --in_flight_;
  drafts_in_flight_ = false;
  for (int i = 0; i < step.batch.sequences(); ++i) {
    // One that is gone may have failed, so what it wrote does not count.
    const auto found = sequences_.find(step.sequences[i]);
    if (found == sequences_.end()) continue;

    Sequence& sequence = found->second;
    const int32_t accepted = step.Accepted(i, tokens);
    const int32_t end = step.batch.key_lengths[i] - (step.drafted[i] - accepted);
    totals_.drafted_tokens += step.drafted[i];
    totals_.accepted_tokens += accepted;
    if (accepted < step.drafted[i]) TakeBack(sequence, end, tokens[step.cu_outputs[i] + accepted]);
    if (paged()) sequence.cache.Commit(sequence.text(), end);
    if (end == sequence.rows) {
      Cancel(step.sequences[i]);
      continue;
    }
    int32_t& next = sequence.tokens[end];
    if (IsPlaceholder(next)) next = tokens[OutputOf(next)];
    if (options_.speculation && sequence.rows > sequence.prompt_length) {
      sequence.drafter.Read(std::span(sequence.tokens).first(end + 1));
    }
    if (end == sequence.stop) {  // Nothing was planned past this, so none of it is in flight.
      Requeue(sequence);
      ChooseRopeSet(sequence);
    }
  }
  for (const auto& [rank, sequence] : running_) CatchUp(*sequence, step.batch.rows());
  pool_.Release(step.held_pages);
}

SchedulerStats Scheduler::Stats() const {
  SchedulerStats stats = totals_;
  stats.waiting = std::ssize(waiting_);
  stats.running = std::ssize(running_);
  const int32_t blocks = options_.layout.BlocksPerPage();
  stats.pages = options_.pages;
  stats.pages_in_use = CeilDiv(pool_.in_use(), blocks);
  stats.pages_evictable = pool_.evictable() / blocks;
  return stats;
}

}  // namespace sardine::scheduler
