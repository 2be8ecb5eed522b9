// The part of the scheduler that shares a step out among the running sequences.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/integers.h"
#include "engine/scheduler/scheduler.h"

namespace sardine::scheduler {
namespace {

// What is left of a step for prompts.
struct Allowance {
  int32_t tokens = 0;
  double seconds = 0;
  int32_t least = 0;  // Tokens that need no time.

  Allowance Half() const { return {CeilDiv(tokens, 2), seconds / 2, CeilDiv(least, 2)}; }
  void Spend(int32_t count, double time) {
    tokens -= count;
    least -= count;
    seconds -= time;
  }
};

// What a step may add to its decodes. If the target is out of reach, that is a third of the step.
double SpareSeconds(double target_gap, double decodes) {
  return std::max(target_gap - decodes, decodes / 2);
}

// In rows. One stream's drafts hold up the others' tokens, so among several they keep to the
// target.
int32_t DraftRoom(std::span<const Draft> drafts, int32_t budget, double target_gap,
                  const StepCost& cost) {
  const int32_t room = budget - static_cast<int32_t>(drafts.size());
  if (target_gap == 0 || drafts.size() < 2) return room;
  double decodes = cost.OfEmptyStep();
  int32_t deepest = 0;
  for (const Draft& draft : drafts) {
    decodes += cost.OfChunk(draft.position, 1, /*outputs=*/true);
    deepest = std::max(deepest, draft.position);
  }
  return cost.RowsWithin(SpareSeconds(target_gap, decodes), deepest, room, /*outputs=*/true);
}

}  // namespace

// Decodes go first, then their drafts, and then prompts. Where the step in flight is about to allow
// a better step, this one is left empty.
Step Scheduler::PackRunning(int32_t budget, const StepCost& cost) {
  std::vector<Sequence*> decodes;
  std::vector<Sequence*> prefills;
  std::vector<Draft> drafts;
  for (const auto& [rank, sequence] : running_) {
    if (sequence->held) continue;
    if (sequence->Gap() > 1) prefills.push_back(sequence);
    if (sequence->Gap() != 1 || std::ssize(decodes) == budget) continue;
    // While its last token is in flight, the prediction before that shows whether one is to be
    // expected.
    const int32_t unread = sequence->known() - sequence->drafter.read();
    const bool predicts = unread == (IsPlaceholder(sequence->tokens.back()) ? 1 : 0);
    decodes.push_back(sequence);
    drafts.push_back({.drafter = &sequence->drafter,
                      .position = sequence->computed,
                      .most = predicts ? sequence->stop - sequence->known() : 0});
  }
  const int32_t room = DraftRoom(drafts, budget, options_.target_gap, cost);
  const bool drafting =
      options_.speculation && SizeDrafts(drafts, prefills.empty() ? room : room / 2, cost) > 0;
  if (in_flight_ > 0 && (drafting || AnyWaitsForPages(prefills))) return {};

  Step step;
  step.batch.tables.resize(options_.layout.BlocksPerPage());
  for (size_t i = 0; i < decodes.size(); ++i) PackDecode(*decodes[i], drafts[i].size, step);
  PackPrefills(std::move(prefills), budget - step.batch.rows(), cost, step);
  return step;
}

// Whether the step in flight writes, for another sequence, what one of these needs next.
bool Scheduler::AnyWaitsForPages(std::span<Sequence* const> prefills) const {
  absl::flat_hash_set<int32_t> needed;
  for (const Sequence* sequence : prefills) {
    if (!sequence->InFlight()) needed.insert(sequence->cache.Frontier());
  }
  needed.erase(cache::kNoPage);
  return !needed.empty() && std::ranges::any_of(running_, [&](const auto& entry) {
    const Sequence& sequence = *entry.second;
    return sequence.InFlight() && needed.contains(sequence.cache.Frontier());
  });
}

// A draft takes only pages that nobody holds, and is cut short if there are none. Those that it
// does not keep are back before the next step is planned, so it never causes a preemption.
void Scheduler::PackDecode(Sequence& sequence, int32_t draft, Step& step) {
  if (draft > 0) draft = sequence.cache.Extend(sequence.known() + draft) - sequence.known();
  for (int32_t i = 0; i < draft; ++i) {
    const int32_t token = sequence.tokens[sequence.drafter.source() + i];
    sequence.tokens.push_back(token);
  }
  Pack(sequence, 1 + draft, step);
  step.drafted.back() = draft;
  if (draft > 0) drafts_in_flight_ = true;
}

// Given the step's decodes. There is no limit unless one of them waits for a token after its first.
double Scheduler::SecondsForPrompts(const Step& step, const StepCost& cost) const {
  const auto streams = [&](SequenceId id) {
    const Sequence& sequence = sequences_.at(id);
    return sequence.computed > sequence.prompt_length;
  };
  if (options_.target_gap == 0 || std::ranges::none_of(step.sequences, streams)) return INFINITY;
  return SpareSeconds(options_.target_gap, cost.Of(step.batch));
}

// The first in rank is sure of half, so it cannot starve. The rest goes to the shortest first, so
// that a long prompt does not hold up a short one. Of those that need the same page next, the first
// to have its turn computes it for all. A chunk is cut short where window pages run out.
void Scheduler::PackPrefills(std::vector<Sequence*> prefills, int32_t budget, const StepCost& cost,
                             Step& step) {
  if (prefills.empty()) return;
  const auto scores = [](const Sequence& s) { return s.wanted <= s.computed; };
  const auto fit = [&](const Sequence& s, const Allowance& allowance) {
    const int32_t most = std::min(s.Gap(), allowance.tokens);
    const int32_t in_time = cost.RowsWithin(allowance.seconds, s.computed, most, scores(s));
    return std::min(most, std::max(in_time, allowance.least));
  };
  Allowance left = {budget, SecondsForPrompts(step, cost), kLeastPromptTokens};
  const Sequence* first = prefills.front();
  int32_t promised = fit(*first, left.Half());
  double promised_time = cost.OfChunk(first->computed, promised, scores(*first));
  left.Spend(promised, promised_time);

  std::stable_sort(prefills.begin(), prefills.end(), [](const Sequence* a, const Sequence* b) {
    return std::tuple(a->priority, a->Gap()) < std::tuple(b->priority, b->Gap());
  });
  absl::flat_hash_set<int32_t> taken;
  for (Sequence* sequence : prefills) {
    const int32_t frontier = sequence->cache.Frontier();
    const bool shares = frontier != cache::kNoPage;
    if (sequence == first || (shares && frontier == first->cache.Frontier())) {
      left.Spend(-std::exchange(promised, 0), -std::exchange(promised_time, 0));
    }
    int32_t count = fit(*sequence, left);
    if (count == 0 || (shares && !taken.insert(frontier).second)) continue;
    if (paged()) count = sequence->cache.Extend(sequence->computed + count) - sequence->computed;
    left.Spend(count, cost.OfChunk(sequence->computed, count, scores(*sequence)));
    Pack(*sequence, count, step);
  }
}

void Scheduler::Pack(Sequence& sequence, int32_t count, Step& step) {
  kernels::Batch& batch = step.batch;
  const int32_t start = sequence.computed;
  const int32_t end = start + count;
  const int32_t first_row = batch.rows();
  batch.AppendRows(std::span(sequence.tokens).subspan(start, count), start);
  if (paged()) {
    sequence.cache.AddToStep(start, end, batch, step.held_pages);
  } else {
    batch.segments.resize(first_row + std::min(sequence.second_segment, count), 0);
    batch.segments.resize(batch.rows(), 1);
  }
  if (options_.short_context > 0) batch.rope_sets.resize(batch.rows(), sequence.rope_set);
  step.sequences.push_back(sequence.id);
  step.drafted.push_back(0);
  sequence.computed = end;

  for (; sequence.wanted < std::min(end, sequence.max_length - 1); ++sequence.wanted) {
    if (sequence.wanted + 1 == sequence.known()) {
      sequence.tokens.push_back(PlaceholderFor(static_cast<int>(step.outputs.size())));
    }
    batch.output_rows.push_back(first_row + sequence.wanted - start);
    step.outputs.push_back(sequence.id);
  }
  step.cu_outputs.push_back(static_cast<int32_t>(step.outputs.size()));
  if (sequence.pooled && end == sequence.rows) {
    batch.pooled.push_back({first_row, batch.rows()});
    step.pooled.push_back(sequence.id);
  }
}

}  // namespace sardine::scheduler
