#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/conditioning.h"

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
      pool_(options_.layout.groups, options_.pages * options_.layout.BlocksPerPage(),
            options_.layout.state_blocks) {
  SARDINE_CHECK(!recurrent() || options_.layout.groups.size() == 1);
}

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
      .tenant = spec.tenant,
      .prompt = length};
  Sequence& sequence = sequences_.try_emplace(id, pool_, sharing).first->second;
  sequence.id = id;
  sequence.request = &RequestFor(id, spec);
  ++sequence.request->sequences;
  sequence.rank = {DueOf(spec.priority), arrivals_++};
  sequence.prompt_length = length;
  sequence.max_length = static_cast<int32_t>(max_length);
  sequence.rows = static_cast<int32_t>(rows);
  sequence.pooled = spec.pooled;
  sequence.second_segment = spec.second_segment;
  sequence.conditioning = std::move(spec.conditioning);
  sequence.tokens = std::move(spec.prompt);
  sequence.expected = std::move(spec.expected);
  sequence.wanted = std::min(spec.first_scored, length) - 1;
  sequence.drafter = NgramDrafter(length, sequence.max_length);
  if (spec.takes_proposals && options_.proposer_context > 0) sequence.proposals.emplace();
  SARDINE_CHECK(sequence.wanted < sequence.rows);
  ChooseRopeSet(sequence);
  Move(sequence, State::kWaiting);
}

// A tenant earns nothing while it is away.
Scheduler::Request& Scheduler::RequestFor(SequenceId id, const SequenceSpec& spec) {
  const auto [found, is_new] = requests_.try_emplace(spec.request.value_or(~id));
  Request& request = found->second;
  if (!is_new) return request;
  Tenant& tenant = tenants_[spec.tenant];
  if (tenant.requests++ == 0) {
    tenant.arrival = arrivals_;
    tenant.work = level_;
  }
  request.id = found->first;
  request.tenant_id = spec.tenant;
  request.tenant = &tenant;
  request.rank = {DueOf(spec.priority), arrivals_++};
  request.priority = spec.priority;
  return request;
}

void Scheduler::ChooseRopeSet(Sequence& sequence) const {
  const int32_t longest = options_.short_context > 0 ? options_.short_context : kNowhere;
  sequence.rope_set = sequence.known() > longest ? 1 : 0;
  sequence.stop = sequence.rope_set == 0 ? std::min(sequence.rows, longest) : sequence.rows;
}

void Scheduler::Cancel(SequenceId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  Request& request = *sequence.request;
  Count(sequence, -1);
  residents_.erase(sequence.rank);
  request.waiting.erase(sequence.rank);
  Relist(request);
  sequences_.erase(found);
  if (--request.sequences > 0) return;
  if (--request.tenant->requests == 0) tenants_.erase(request.tenant_id);
  requests_.erase(uint64_t{request.id});
}

Step Scheduler::Schedule(int32_t budget, const StepCost& cost, double shared_gap) {
  SARDINE_CHECK(budget > 0 && in_flight_ <= 1);
  if (drafts_in_flight_) return {};  // Where their sequences go on is not known yet.
  Tally();
  if (tenants_.size() > 1) shared_until_ = totals_.steps + kSharedSteps;
  shared_gap = std::min(shared_gap, GapForNewcomers(cost));
  if (paged() && !(Grow() && Admit(budget))) return {};
  Step step = paged() ? PackRunning(budget, cost, shared_gap)
                      : PackRunning(AdmitWhole(budget, shared_gap, cost), cost, INFINITY);
  if (step.empty()) return step;

  LimitLags(budget);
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

// A request waits for the step that is running when it comes. Unlike a stream, it is not worth
// making steps inefficient.
double Scheduler::GapForNewcomers(const StepCost& cost) const {
  if (totals_.steps >= shared_until_ || options_.target_gap == 0) return INFINITY;
  return std::max(options_.target_gap, (1 + kEfficientStep) * cost.OfEmptyStep());
}

// It keeps its rank, and will be computed from its start.
void Scheduler::Requeue(Sequence& sequence) {
  sequence.cache.Clear();
  sequence.reached = std::max(sequence.reached, std::exchange(sequence.computed, 0));
  sequence.requeued = true;
  if (sequence.proposals) sequence.proposals.emplace();
  Move(sequence, State::kWaiting);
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

// The numbers of rows that its next chunk may have.
kernels::Range Scheduler::ChunkSizes(const Sequence& sequence) const {
  const int32_t gap = sequence.Gap();
  if (!options_.whole_insets || sequence.conditioning == nullptr) return {1, gap + 1};
  const kernels::Inset* inset = sequence.conditioning->InsetFrom(sequence.computed);
  if (inset == nullptr) return {1, gap + 1};
  const kernels::Range ahead = inset->positions().From(sequence.computed);
  if (ahead.begin > 0) return {1, std::min(ahead.begin, gap) + 1};
  return {std::min(ahead.end, gap), std::min(ahead.end, gap) + 1};
}

// Forgets the rows from `end` on, and gives how many stay computed. With recurrent layers, the
// drafted tokens that stand are computed again.
int32_t Scheduler::TakeBack(Sequence& sequence, int32_t end, int32_t next_token) {
  sequence.tokens.resize(end);
  sequence.tokens.push_back(next_token);
  sequence.wanted = end;
  sequence.computed = sequence.cache.RollBack(end);
  if (sequence.computed < end) sequence.reached = std::max(sequence.reached, end);
  return sequence.computed;
}

// Forgets what was expected, unless the token at `position` is as expected and more is to come.
void Scheduler::CheckExpected(Sequence& sequence, int32_t position) {
  const int32_t index = position - sequence.prompt_length;
  if (index < 0) return;
  const bool goes_on = index + 1 < std::ssize(sequence.expected) &&
                       sequence.expected[index] == sequence.tokens[position];
  if (!goes_on) sequence.expected = std::vector<int32_t>();
}

void Scheduler::Commit(const Step& step, std::span<const int32_t> tokens) {
  SARDINE_CHECK(in_flight_ > 0 && tokens.size() == step.outputs.size());
  --in_flight_;
  drafts_in_flight_ = false;
  // Their tables are in no cache, so all are fetched together and read afterwards.
  std::vector<std::pair<NgramDrafter*, std::span<const int32_t>>> to_read;
  to_read.reserve(step.sequences.size());
  for (int i = 0; i < step.batch.sequences(); ++i) {
    // One that is gone may have failed, so what it wrote does not count.
    const auto found = sequences_.find(step.sequences[i]);
    if (found == sequences_.end()) continue;

    Sequence& sequence = found->second;
    const int32_t accepted = step.Accepted(i, tokens);
    const int32_t end = step.batch.key_lengths[i] - (step.drafted[i] - accepted);
    const int32_t proposed = step.batch.ProposedOf(i);
    std::copy_n(step.batch.tokens.begin() + step.batch.cu_seqlens[i + 1] - proposed, proposed,
                sequence.tokens.begin() + step.batch.key_lengths[i] - proposed);
    if (sequence.proposals) sequence.proposals->Note(proposed, accepted, end);
    totals_.drafted_tokens += step.drafted[i];
    totals_.accepted_tokens += accepted;
    const int32_t kept = accepted < step.drafted[i]
                             ? TakeBack(sequence, end, tokens[step.cu_outputs[i] + accepted])
                             : end;
    if (paged()) sequence.cache.Commit(sequence.text(), kept);
    if (end == sequence.rows) {
      Cancel(step.sequences[i]);
      continue;
    }
    int32_t& next = sequence.tokens[end];
    if (kernels::IsPlaceholder(next)) next = tokens[kernels::OutputOf(next)];
    CheckExpected(sequence, end);
    sequence.forced.Judge(std::span(sequence.tokens).first(end + 1));
    if (options_.speculation && sequence.rows > sequence.prompt_length) {
      to_read.emplace_back(&sequence.drafter, std::span(sequence.tokens).first(end + 1));
      sequence.drafter.Prefetch(to_read.back().second);
    }
    if (end == sequence.stop) {  // Nothing was planned past this, so none of it is in flight.
      Requeue(sequence);
      ChooseRopeSet(sequence);
    }
  }
  for (const auto& [drafter, text] : to_read) drafter->Read(text);
  for (const auto& [rank, sequence] : residents_) CatchUp(*sequence, step.batch.rows());
  pool_.Release(step.held_pages);
}

int32_t Scheduler::CachedPrefix(uint64_t scope, std::span<const int32_t> prompt,
                                const kernels::Conditioning* conditioning) const {
  const bool is_long = options_.short_context > 0 && std::ssize(prompt) > options_.short_context;
  const cache::SequenceCache::Text text = {prompt, is_long ? 1 : 0, conditioning};
  cache::PrefixId prefix = cache::PrivateRoot(scope);
  int32_t usable = 0;
  for (int32_t end = 0; end + kernels::kPageTokens <= std::ssize(prompt);
       end += kernels::kPageTokens) {
    const std::optional<int32_t> page = pool_.Find(prefix, text.PageAt(end / kernels::kPageTokens));
    if (!page) break;
    prefix = pool_.PrefixOf(*page);
    const bool coming = pool_.Written(*page) < kernels::kPageTokens;
    if (!recurrent() || coming || pool_.SnapshotOf(*page) != cache::kNoPage) {
      usable = end + kernels::kPageTokens;
    }
  }
  return usable;
}

Activity Scheduler::CurrentActivity() const {
  Activity activity = {.has_prompts = std::ssize(sequences_) > holds_.residents || !paged()};
  if (sequences_.empty()) return {};
  for (const auto& [rank, sequence] : residents_) {
    if (sequence->state != State::kRunning) continue;
    activity.has_prompts |= sequence->Gap() > 1;
    if (options_.target_gap > 0 && sequence->known() > sequence->prompt_length) {
      activity.target_gap = options_.target_gap;
    }
  }
  return activity;
}

SchedulerStats Scheduler::Stats() const {
  SchedulerStats stats = totals_;
  stats.waiting = std::ssize(sequences_) - holds_.places;
  stats.running = holds_.places;
  const int32_t blocks = options_.layout.BlocksPerPage();
  stats.pages = options_.pages;
  stats.pages_in_use = CeilDiv(pool_.in_use(), blocks);
  stats.pages_evictable = pool_.evictable() / blocks;
  return stats;
}

}  // namespace sardine::scheduler
