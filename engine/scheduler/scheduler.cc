#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <tuple>

#include "kernels/base/integers.h"
#include "kernels/base/status.h"

namespace sardine {

int32_t Scheduler::Sequence::MissingPages() const {
  return Gap() == 0 ? 0
                    : CeilDiv(computed + Gap(), kPageTokens) - static_cast<int32_t>(pages.size());
}

PagePool::Tokens Scheduler::Sequence::NextPageTokens() const {
  return std::span(tokens).subspan(shared_pages * kPageTokens).first<kPageTokens>();
}

void Scheduler::Add(SequenceId id, SequenceSpec spec) {
  const auto length = static_cast<int32_t>(spec.prompt.size());
  const int64_t max_length = int64_t{length} + spec.max_new_tokens;
  SARDINE_CHECK(length > 0 && spec.first_scored > 0 && !Contains(id));
  SARDINE_CHECK(paged() ? max_length <= int64_t{pool_.capacity()} * kPageTokens
                        : spec.max_new_tokens == 0);
  // A row gives the token after it, so only a vector needs the last token's.
  const int64_t rows = spec.pooled ? max_length : std::max<int64_t>(1, max_length - 1);
  const PrefixId root = options_.prefix_cache ? kEmptyPrefix : PrivateRoot(spec.group);
  const int32_t shareable = options_.prefix_cache ? kNowhere : spec.common;
  Sequence& sequence = sequences_[id];
  sequence = {.id = id,
              .rank = {totals_.steps + spec.priority * kStepsPerPriority, arrivals_++},
              .priority = spec.priority,
              .max_length = static_cast<int32_t>(max_length),
              .rows = static_cast<int32_t>(rows),
              .pooled = spec.pooled,
              .second_segment = spec.second_segment,
              .tokens = std::move(spec.prompt),
              .wanted = std::min(spec.first_scored, length) - 1,
              .root = root,
              .shareable = paged() ? shareable : 0,
              .prefix = root};
  SARDINE_CHECK(sequence.wanted < sequence.rows);
  waiting_[sequence.rank] = &sequence;
}

void Scheduler::Cancel(SequenceId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  pool_.Release(found->second.pages);
  waiting_.erase(found->second.rank);
  running_.erase(found->second.rank);
  sequences_.erase(found);
}

Step Scheduler::Schedule(int32_t budget) {
  SARDINE_CHECK(budget > 0 && in_flight_ <= 1);
  const Growth growth = GrowRunning();
  if (growth == Growth::kMustWait) return {};
  if (!paged()) {
    if (!waiting_.empty()) budget = std::max(budget, waiting_.begin()->second->rows);
    AdmitWhole(budget);
  } else if (growth == Growth::kDone) {
    // With no more sequences than tokens, decodes always leave something for a prefill.
    Admit(std::min(options_.max_sequences, budget));
  }

  Step step;
  std::vector<Sequence*> prefills;
  for (const auto& [rank, sequence] : running_) {
    // Another sequence may have published more of this prompt since the last step.
    if (sequence->Gap() > 1) CountCached(*sequence, ReusePrefix(*sequence));
    if (sequence->Gap() > 1) {
      prefills.push_back(sequence);
    } else if (sequence->Gap() == 1 && step.batch.rows() < budget) {
      Pack(*sequence, 1, step);
    }
  }
  PackPrefills(std::move(prefills), budget - step.batch.rows(), step);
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
      Unload(victim);
      victim.preempted = true;
      waiting_.insert(running_.extract(victim.rank));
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
    const int32_t reused = ReusePrefix(sequence);
    if (sequence.MissingPages() + std::ssize(running_) > pool_.available()) return Unload(sequence);
    while (sequence.MissingPages() > 0) sequence.pages.push_back(pool_.Allocate());
    CountCached(sequence, reused);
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
  if (!sequence.preempted) totals_.prompt_tokens += sequence.known();
  running_.insert(waiting_.extract(sequence.rank));
}

void Scheduler::Unload(Sequence& sequence) {
  pool_.Release(sequence.pages);
  sequence.pages.clear();
  sequence.computed = 0;
  sequence.shared_pages = 0;
  sequence.prefix = sequence.root;
}

// Takes the cache's copy of the sequence's first unshared page, if there is one. The sequence's own
// page can go even if it is written already: the two hold the same bits.
bool Scheduler::AdoptNextPage(Sequence& sequence) {
  const std::optional<int32_t> page = pool_.Find(sequence.prefix, sequence.NextPageTokens());
  if (!page) return false;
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

// Returns the tokens saved.
int32_t Scheduler::ReusePrefix(Sequence& sequence) {
  while ((sequence.shared_pages + 1) * kPageTokens <= sequence.wanted && AdoptNextPage(sequence)) {
  }
  const int32_t saved = std::max(0, sequence.shared_pages * kPageTokens - sequence.computed);
  sequence.computed += saved;
  return saved;
}

// Finding its own pages again after a preemption is not a hit.
void Scheduler::CountCached(Sequence& sequence, int32_t tokens) {
  if (sequence.preempted) return;
  sequence.cached += tokens;
  totals_.cached_tokens += tokens;
}

// The first in rank is sure of half the budget, so it cannot starve. The rest goes to the shortest
// first, so that a long prompt does not hold up a short one.
void Scheduler::PackPrefills(std::vector<Sequence*> prefills, int32_t budget, Step& step) {
  if (prefills.empty()) return;
  const Sequence* first = prefills.front();
  const int32_t promised = std::min(first->Gap(), CeilDiv(budget, 2));
  budget -= promised;
  std::stable_sort(prefills.begin(), prefills.end(), [](const Sequence* a, const Sequence* b) {
    return std::tuple(a->priority, a->Gap()) < std::tuple(b->priority, b->Gap());
  });
  for (Sequence* sequence : prefills) {
    if (sequence == first) budget += promised;
    const int32_t count = std::min(sequence->Gap(), budget);
    if (count > 0) Pack(*sequence, count, step);
    budget -= count;
  }
}

void Scheduler::Pack(Sequence& sequence, int32_t count, Step& step) {
  Batch& batch = step.batch;
  const int32_t start = sequence.computed;
  const int32_t end = start + count;
  const int32_t first_row = batch.rows();
  const auto pages = std::span(sequence.pages).first(paged() ? CeilDiv(end, kPageTokens) : 0);
  for (const int32_t page : pages) pool_.Retain(page);
  batch.Append(std::span(sequence.tokens).subspan(start, count), start, pages);
  if (!paged()) {
    batch.segments.resize(first_row + std::min(sequence.second_segment, count), 0);
    batch.segments.resize(batch.rows(), 1);
  }
  step.sequences.push_back(sequence.id);
  sequence.computed = end;

  for (; sequence.wanted < std::min(end, sequence.max_length - 1); ++sequence.wanted) {
    if (sequence.wanted + 1 == sequence.known()) {
      sequence.tokens.push_back(PlaceholderFor(static_cast<int>(step.outputs.size())));
    }
    batch.output_rows.push_back(first_row + sequence.wanted - start);
    step.outputs.push_back(sequence.id);
  }
  if (sequence.pooled && end == sequence.rows) {
    batch.pooled.push_back({first_row, batch.rows()});
    step.pooled.push_back(sequence.id);
  }
}

void Scheduler::Commit(const Step& step, std::span<const int32_t> tokens) {
  SARDINE_CHECK(in_flight_ > 0 && tokens.size() == step.outputs.size());
  --in_flight_;
  for (int i = 0; i < step.batch.sequences(); ++i) {
    const auto found = sequences_.find(step.sequences[i]);
    if (found == sequences_.end()) continue;

    Sequence& sequence = found->second;
    const int32_t end = step.batch.key_lengths[i];
    while ((sequence.shared_pages + 1) * kPageTokens <= std::min(end, sequence.shareable)) {
      if (AdoptNextPage(sequence)) continue;
      const int32_t page = sequence.pages[sequence.shared_pages];
      pool_.Publish(page, sequence.prefix, sequence.NextPageTokens());
      sequence.prefix = pool_.PrefixOf(page);
      ++sequence.shared_pages;
    }
    if (end == sequence.rows) {
      Cancel(step.sequences[i]);
    } else if (int32_t& next = sequence.tokens[end]; IsPlaceholder(next)) {
      next = tokens[OutputOf(next)];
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

}  // namespace sardine
