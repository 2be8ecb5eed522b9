#include "engine/scheduler/scheduler.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::scheduler {

int32_t Step::Accepted(int index, std::span<const int32_t> tokens) const {
  const auto guesses = std::span(batch.tokens).subspan(batch.cu_seqlens[index] + 1);
  const auto drawn = tokens.subspan(cu_outputs[index]);
  int32_t count = 0;
  while (count < drafted[index] && drawn[count] == guesses[count] && drawn[count + 1] >= 0) ++count;
  return count;
}

int32_t Scheduler::Sequence::MissingPages() const {
  return Gap() == 0
             ? 0
             : CeilDiv(computed + Gap(), kernels::kPageTokens) - static_cast<int32_t>(pages.size());
}

bool Scheduler::Sequence::MaySkipNextPage() const {
  return (shared_pages + 1) * kernels::kPageTokens <= std::min(wanted, shareable);
}

int32_t Scheduler::Sequence::Frontier() const {
  return committed < shared_pages * kernels::kPageTokens ? pages[committed / kernels::kPageTokens]
                                                         : -1;
}

cache::PagePool::Content Scheduler::Sequence::NextPage() const {
  return {
      std::span(tokens).subspan(shared_pages * kernels::kPageTokens).first<kernels::kPageTokens>(),
      rope_set};
}

void Scheduler::Add(SequenceId id, SequenceSpec spec) {
  const auto length = static_cast<int32_t>(spec.prompt.size());
  const int64_t max_length = int64_t{length} + spec.max_new_tokens;
  SARDINE_CHECK(length > 0 && spec.first_scored > 0 && !Contains(id));
  SARDINE_CHECK(paged() ? max_length <= int64_t{pool_.capacity()} * kernels::kPageTokens
                        : spec.max_new_tokens == 0);
  // A row gives the token after it, so only a vector needs the last token's.
  const int64_t rows = spec.pooled ? max_length : std::max<int64_t>(1, max_length - 1);
  const cache::PrefixId root = cache::PrivateRoot(options_.prefix_cache ? spec.scope : spec.group);
  const int32_t shareable = options_.prefix_cache ? kNowhere : spec.common;
  Sequence& sequence = sequences_[id];
  sequence = {.id = id,
              .rank = {totals_.steps + spec.priority * kStepsPerPriority, arrivals_++},
              .tenant = spec.tenant,
              .priority = spec.priority,
              .prompt_length = length,
              .max_length = static_cast<int32_t>(max_length),
              .rows = static_cast<int32_t>(rows),
              .pooled = spec.pooled,
              .second_segment = spec.second_segment,
              .tokens = std::move(spec.prompt),
              .wanted = std::min(spec.first_scored, length) - 1,
              .root = root,
              .shareable = paged() ? shareable : 0,
              .prefix = root,
              .drafter = NgramDrafter(length, static_cast<int32_t>(max_length))};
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
  pool_.Release(found->second.pages);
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
    // With no more sequences than tokens, decodes always leave something for a prefill.
    Admit(std::min(options_.max_sequences, budget));
  }

  for (const auto& [rank, sequence] : running_) SkipWritten(*sequence);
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

// Gives each running sequence pages for all that it knows, at the cost of the last in rank. The
// first in rank is never preempted, since it fits in the pool alone, so work always gets done.
Scheduler::Growth Scheduler::GrowRunning() {
  Growth growth = Growth::kDone;
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    Sequence& sequence = *entry->second;
    while (sequence.MissingPages() > 0) {
      if (pool_.available() > 0) {
        sequence.pages.push_back(pool_.Allocate());
        continue;
      }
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

// Strictly by rank, so that small sequences cannot keep a large one out. A sequence gets pages for
// its whole prompt at once, and only if that leaves each running one a page to grow into.
void Scheduler::Admit(int32_t max_running) {
  while (!waiting_.empty() && std::ssize(running_) < max_running) {
    Sequence& sequence = *waiting_.begin()->second;
    while (sequence.MaySkipNextPage() && AdoptNextPage(sequence, /*least_written=*/0)) {
    }
    if (sequence.MissingPages() + std::ssize(running_) > pool_.available()) return Unload(sequence);
    while (sequence.MissingPages() > 0) sequence.pages.push_back(pool_.Allocate());
    while (sequence.MaySkipNextPage()) PublishNextPage(sequence);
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

void Scheduler::Unload(Sequence& sequence) {
  pool_.Release(sequence.pages);
  sequence.pages.clear();
  sequence.reached = std::max(sequence.reached, sequence.computed);
  sequence.committed = sequence.computed = 0;
  sequence.shared_pages = 0;
  sequence.prefix = sequence.root;
}

// It keeps its rank, and will be computed from its start.
void Scheduler::Requeue(Sequence& sequence) {
  Unload(sequence);
  sequence.requeued = true;
  waiting_.insert(running_.extract(sequence.rank));
}

// Takes the cache's copy of the sequence's first unshared page, if there is one. The sequence's own
// page can go even if it is written already: the two hold the same bits.
bool Scheduler::AdoptNextPage(Sequence& sequence, int32_t least_written) {
  const std::optional<int32_t> page = pool_.Find(sequence.prefix, sequence.NextPage());
  if (!page || pool_.Written(*page) < least_written) return false;
  pool_.Retain(*page);
  if (sequence.shared_pages < std::ssize(sequence.pages)) {
    int32_t& own = sequence.pages[sequence.shared_pages];
    pool_.Release({&own, 1});
    own = *page;
  } else {
    sequence.pages.push_back(*page);
  }
  sequence.prefix = pool_.PrefixOf(*page);
  ++sequence.shared_pages;
  return true;
}

void Scheduler::PublishNextPage(Sequence& sequence) {
  const int32_t page = sequence.pages[sequence.shared_pages];
  pool_.Publish(page, sequence.prefix, sequence.NextPage(), sequence.tenant);
  sequence.prefix = pool_.PrefixOf(page);
  ++sequence.shared_pages;
}

// Moves past what others have written to its shared pages.
void Scheduler::SkipWritten(Sequence& sequence) {
  int32_t end = sequence.computed;
  for (int32_t i = end / kernels::kPageTokens;
       i < sequence.shared_pages && end >= i * kernels::kPageTokens; ++i) {
    const int32_t written = pool_.Written(sequence.pages[i]);
    end = std::max(end, i * kernels::kPageTokens + written);
  }
  if (end == sequence.computed) return;
  const int32_t hits = std::max(0, end - std::max(sequence.computed, sequence.reached));
  sequence.cached += hits;
  totals_.cached_tokens += hits;
  sequence.committed = sequence.computed = end;
}

// Lets others read the sequence's first `end` positions.
void Scheduler::Settle(Sequence& sequence, int32_t end) {
  if (!paged()) return;
  for (int32_t i = sequence.committed / kernels::kPageTokens; i * kernels::kPageTokens < end; ++i) {
    pool_.SetWritten(sequence.pages[i],
                     std::min(kernels::kPageTokens, end - i * kernels::kPageTokens));
  }
  sequence.committed = end;
  while ((sequence.shared_pages + 1) * kernels::kPageTokens <= std::min(end, sequence.shareable)) {
    if (AdoptNextPage(sequence, /*least_written=*/kernels::kPageTokens)) continue;
    // Others may hold a copy that they have yet to complete. A later step tries again.
    if (pool_.Find(sequence.prefix, sequence.NextPage())) break;
    PublishNextPage(sequence);
  }
}

// Forgets the rows from `end` on. What they left in the last page is overwritten before it is read.
void Scheduler::TakeBack(Sequence& sequence, int32_t end, int32_t next_token) {
  sequence.tokens.resize(end);
  sequence.tokens.push_back(next_token);
  sequence.computed = sequence.wanted = end;
  const int32_t pages = CeilDiv(end, kernels::kPageTokens);
  pool_.Release(std::span(sequence.pages).subspan(pages));
  sequence.pages.resize(pages);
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
    Settle(sequence, end);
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
  pool_.Release(step.batch.pages);
}

SchedulerStats Scheduler::Stats() const {
  SchedulerStats stats = totals_;
  stats.waiting = std::ssize(waiting_);
  stats.running = std::ssize(running_);
  stats.pages = pool_.capacity();
  stats.pages_in_use = pool_.in_use();
  stats.pages_evictable = pool_.evictable();
  return stats;
}

}  // namespace sardine::scheduler
