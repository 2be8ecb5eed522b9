// The part of the scheduler that shares a step out among the running sequences.
#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/integers.h"
#include "engine/scheduler/scheduler.h"

namespace sardine::scheduler {

// What is left of a step for prompts.
struct Scheduler::Allowance {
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

namespace {

// What a step may add to its decodes. If the target is out of reach, that is a third of the step.
double SpareSeconds(double target_gap, double decodes) {
  return std::max(target_gap - decodes, decodes / 2);
}

// In rows. One stream's drafts hold up the others' tokens, so among several they keep to the
// target.
int32_t DraftRoom(std::span<const Draft> drafts, int32_t budget, double target_gap,
                  double shared_gap, const StepCost& cost) {
  const int32_t room = budget - static_cast<int32_t>(drafts.size());
  const double gap =
      std::min(target_gap > 0 && drafts.size() > 1 ? target_gap : INFINITY, shared_gap);
  if (gap == INFINITY) return room;
  double decodes = cost.OfEmptyStep();
  int32_t deepest = 0;
  for (const Draft& draft : drafts) {
    decodes += cost.OfChunk(draft.position, 1, /*outputs=*/true);
    deepest = std::max(deepest, draft.position);
  }
  return cost.RowsWithin(SpareSeconds(gap, decodes), deepest, room, /*outputs=*/true);
}

}  // namespace

// What each tenant could compute, with the one that has had the least work first. A newcomer goes
// before its equals.
std::vector<Scheduler::Portion> Scheduler::Portions(int32_t budget) const {
  std::vector<Portion> portions;
  absl::flat_hash_map<const Tenant*, size_t> indices;
  for (const auto& [rank, sequence] : residents_) {
    if (sequence->state != State::kRunning || sequence->held || sequence->Gap() <= 0) continue;
    const auto [index, is_new] = indices.try_emplace(&sequence->tenant(), portions.size());
    if (is_new) portions.push_back({.tenant = &sequence->tenant(), .rows = budget});
    Portion& portion = portions[index->second];
    (sequence->Gap() == 1 ? portion.decodes : portion.prefills).push_back(sequence);
  }
  std::ranges::sort(portions, {}, [](const Portion& portion) {
    return std::pair(portion.tenant->work, -portion.tenant->arrival);
  });
  return portions;
}

// A tenant may get a step's budget ahead of the first, and then goes at its pace, which makes steps
// shorter. It still has a row in each step, and fills a step that would be too small to be
// efficient. If its decodes are cut, they take turns, and leave a third for its prompts.
void Scheduler::Ration(std::span<Portion> portions, int32_t budget, const StepCost& cost) {
  const int32_t efficient =
      std::max(kLeastPromptTokens,
               cost.RowsWithin(kEfficientStep * cost.OfEmptyStep(), 0, budget, /*outputs=*/true));
  int64_t given = 0;
  for (Portion& portion : portions) {
    const int64_t lead = portion.tenant->work - portions[0].tenant->work;
    portion.rows = static_cast<int32_t>(std::max({budget - lead, efficient - given, int64_t{1}}));
    int64_t prompt_rows = 0;
    for (const Sequence* sequence : portion.prefills) prompt_rows += sequence->Gap();
    const int64_t wanted = std::ssize(portion.decodes) + prompt_rows;
    given += std::min<int64_t>(wanted, portion.rows);
    portion.cut = lead > 0 && wanted > portion.rows;
    const int64_t decodes = portion.rows - std::min<int64_t>(prompt_rows, portion.rows / 3);
    if (!portion.cut || std::ssize(portion.decodes) <= decodes) continue;
    std::ranges::stable_sort(portion.decodes, {}, &Sequence::last_step);
    portion.decodes.resize(decodes);
  }
}

// A tenant that asks for little would fall behind without end, and could later keep the others out
// for as long.
void Scheduler::LimitLags(int32_t budget) {
  int64_t most = INT64_MIN;
  for (const auto& [id, tenant] : tenants_) {
    if (tenant.holds.places > 0) most = std::max(most, tenant.work);
  }
  level_ = most;
  for (auto& [id, tenant] : tenants_) {
    if (tenant.line.empty()) tenant.work = std::max(tenant.work, most - 2 * int64_t{budget});
    if (tenant.holds.places > 0) level_ = std::min(level_, tenant.work);
  }
}

// While its last token is in flight, the prediction before that shows whether one is to be
// expected. Its own text costs nothing, so it goes before a model that is no likelier to be right.
Draft Scheduler::DraftFor(const Sequence& sequence, bool cut) const {
  const int32_t unread = sequence.known() - sequence.drafter.read();
  const bool predicts = !sequence.expected.empty() ||
                        unread == (kernels::IsPlaceholder(sequence.tokens.back()) ? 1 : 0);
  const int32_t left = cut ? 0 : sequence.stop - sequence.known();
  Draft draft = {
      .drafter = &sequence.drafter, .position = sequence.computed, .most = predicts ? left : 0};
  // One token is less than a model would propose.
  const std::span<const int32_t> forced = sequence.forced.At(sequence.known());
  const bool proposes = sequence.proposals && (options_.proposal_size > 0 || forced.size() == 1);
  if (!forced.empty() && !proposes && sequence.expected.empty()) {
    // Its own text may go on from there, if it starts alike.
    const auto copied = std::span(sequence.tokens).subspan(sequence.drafter.source());
    const bool goes_on = predicts && std::ranges::mismatch(forced, copied).in1 == forced.end();
    draft.most = goes_on ? left : std::min<int32_t>(left, forced.size());
    draft.forced = forced;
    draft.forced_chance = sequence.forced.chance();
    return draft;
  }
  const int32_t within = options_.proposer_context - sequence.known();
  if (!sequence.proposals || !sequence.expected.empty() || within <= 0 ||
      sequence.known() == sequence.prompt_length) {
    return draft;
  }
  draft.fixed = options_.proposal_size > 0;
  if (!draft.fixed && sequence.proposals->chance() <= sequence.drafter.Chance(0)) return draft;
  draft.most = std::min({left, within, draft.fixed ? options_.proposal_size : within});
  draft.proposal_chance = sequence.proposals->chance();
  if (options_.proposer_lags) {
    draft.behind = std::max(0, sequence.computed - sequence.proposals->reached());
  }
  return draft;
}

// Decodes go first, then their drafts, and then prompts. Where the step in flight is about to allow
// a better step, this one is left empty.
Step Scheduler::PackRunning(int32_t budget, const StepCost& cost, double shared_gap) {
  std::vector<Portion> portions = Portions(budget);
  if (paged() && portions.size() > 1) Ration(portions, budget, cost);
  std::vector<Sequence*> decodes;
  std::vector<Draft> drafts;
  bool has_prompts = false;
  for (const Portion& portion : portions) {
    has_prompts |= !portion.prefills.empty();
    for (Sequence* sequence : portion.decodes) {
      if (std::ssize(decodes) == budget) break;
      decodes.push_back(sequence);
      drafts.push_back(DraftFor(*sequence, portion.cut));
    }
  }
  const int32_t room =
      DraftRoom(drafts, budget, options_.target_gap, shared_gap, cost) / (has_prompts ? 2 : 1);
  // A step with expected tokens is as large as it needs to be, and has no use for guesses.
  const bool drafting = SizeExpected(decodes, drafts, room) > 0 ||
                        (options_.speculation && SizeDrafts(drafts, room, cost) > 0);
  if (in_flight_ > 0 && (drafting || AnyWaitsForPages(portions))) return {};

  Step step;
  step.batch.tables.resize(options_.layout.BlocksPerPage());
  for (size_t i = 0; i < decodes.size(); ++i) PackDecode(*decodes[i], drafts[i], step);
  if (!has_prompts) return step;
  const double seconds = SecondsForPrompts(step, cost, shared_gap);
  PackPrompts(portions, {budget - step.batch.rows(), seconds, kLeastPromptTokens}, cost, step);
  return step;
}

// Whether the step in flight may write, for another sequence, what one of these prompts needs next.
bool Scheduler::AnyWaitsForPages(std::span<const Portion> portions) const {
  absl::flat_hash_set<int32_t> needed;
  for (const Portion& portion : portions) {
    for (const Sequence* sequence : portion.prefills) {
      if (sequence->cache.NextFork(sequence->computed) != cache::kNoPage) return true;
      if (!sequence->InFlight()) needed.insert(sequence->cache.Frontier());
    }
  }
  needed.erase(cache::kNoPage);
  return !needed.empty() && std::ranges::any_of(residents_, [&](const auto& entry) {
    const Sequence& sequence = *entry.second;
    return sequence.InFlight() && needed.contains(sequence.cache.Frontier());
  });
}

// Drafts what is left of each decode's expected tokens, the first in line first, and gives the
// rows.
int32_t Scheduler::SizeExpected(std::span<Sequence* const> decodes, std::span<Draft> drafts,
                                int32_t room) {
  int32_t total = 0;
  for (size_t i = 0; i < decodes.size(); ++i) {
    const Sequence& sequence = *decodes[i];
    if (sequence.expected.empty()) continue;
    const int32_t left =
        static_cast<int32_t>(sequence.expected.size()) + sequence.prompt_length - sequence.known();
    const int32_t most = std::exchange(drafts[i].most, 0);  // The drafter has no say.
    drafts[i].size = std::max(0, std::min({left, most, room - total}));
    total += drafts[i].size;
  }
  return total;
}

// A draft takes only pages that nobody holds, and is cut short if there are none. Those that it
// does not keep are back before the next step is planned, so it never causes a preemption.
void Scheduler::PackDecode(Sequence& sequence, const Draft& planned, Step& step) {
  int32_t draft = planned.size;
  if (draft > 0 && !sequence.cache.PrepareDraft()) draft = 0;
  if (draft > 0) draft = sequence.cache.Extend(sequence.known() + draft) - sequence.known();
  const bool proposed = draft > 0 && (planned.fixed || planned.proposal_chance > 0);
  if (proposed) {
    sequence.tokens.resize(sequence.known() + draft);
    step.batch.proposed.resize(step.batch.sequences());
    step.batch.proposed.push_back(draft);
  }
  for (int32_t i = 0; !proposed && i < draft; ++i) {
    const int32_t token = i < std::ssize(planned.forced) ? planned.forced[i]
                          : sequence.expected.empty()
                              ? sequence.tokens[sequence.drafter.source() + i]
                              : sequence.expected[sequence.known() - sequence.prompt_length];
    sequence.tokens.push_back(token);
  }
  Pack(sequence, 1 + draft, draft, step);
  if (draft > 0) drafts_in_flight_ = true;
}

// Given the step's decodes. There is no limit but `shared_gap` unless one of them waits for a
// token after its first.
double Scheduler::SecondsForPrompts(const Step& step, const StepCost& cost,
                                    double shared_gap) const {
  const auto streams = [&](SequenceId id) {
    const Sequence& sequence = sequences_.at(id);
    return sequence.computed > sequence.prompt_length;
  };
  double gap = shared_gap;
  if (options_.target_gap > 0 && std::ranges::any_of(step.sequences, streams)) {
    gap = std::min(gap, options_.target_gap);
  }
  return SpareSeconds(gap, cost.Of(step.batch));
}

// Each tenant in turn takes what is left, but for a row for each later one that has none yet.
void Scheduler::PackPrompts(std::span<Portion> portions, Allowance left, const StepCost& cost,
                            Step& step) {
  const auto lacks_row = [](const Portion& portion) { return portion.decodes.empty(); };
  auto reserved = static_cast<int32_t>(std::ranges::count_if(portions, lacks_row));
  absl::flat_hash_set<int32_t> taken;
  for (Portion& portion : portions) {
    const int32_t own_row = lacks_row(portion) ? 1 : 0;
    reserved -= own_row;
    if (portion.prefills.empty()) continue;
    const int32_t most = std::min(portion.rows - static_cast<int32_t>(portion.decodes.size()),
                                  std::max(left.tokens - reserved, std::min(left.tokens, own_row)));
    Allowance own = {std::max(0, most), left.seconds, std::max(left.least, own_row)};
    const int32_t before = step.batch.rows();
    PackPrefills(std::move(portion.prefills), own, cost, taken, step);
    left.Spend(step.batch.rows() - before, 0);
    left.seconds = own.seconds;
  }
}

// The first in rank is sure of half, so it cannot starve. The rest goes to the shortest first, so
// that a long prompt does not hold up a short one. A request's prompts count as one long one. Of
// those that need the same page next, the first to have its turn computes it for all. A chunk is
// cut short where window pages run out. Only the first in rank may take a whole inset that is more
// than is left.
void Scheduler::PackPrefills(std::vector<Sequence*> prefills, Allowance& left, const StepCost& cost,
                             absl::flat_hash_set<int32_t>& taken, Step& step) {
  const auto scores = [](const Sequence& s) { return s.wanted <= s.computed; };
  const auto fit = [&](const Sequence& s, const Allowance& allowance) {
    const int32_t most = std::min(ChunkSizes(s).end - 1, std::max(0, allowance.tokens));
    const int32_t in_time = cost.RowsWithin(allowance.seconds, s.computed, most, scores(s));
    return std::min(most, std::max(in_time, allowance.least));
  };
  const Sequence* first = prefills.front();
  std::ranges::stable_sort(prefills, {}, [](const Sequence* sequence) {
    return std::pair(sequence->request->priority, sequence->earlier_rows + sequence->Gap());
  });
  if (recurrent()) FollowLeaders(prefills, first);
  int32_t promised = fit(*first, left.Half());
  double promised_time = cost.OfChunk(first->computed, promised, scores(*first));
  left.Spend(promised, promised_time);

  for (Sequence* sequence : prefills) {
    const int32_t frontier = sequence->cache.Frontier();
    const bool shares = frontier != cache::kNoPage;
    const bool leads = sequence == first || (shares && frontier == first->cache.Frontier());
    if (leads) left.Spend(-std::exchange(promised, 0), -std::exchange(promised_time, 0));
    const int32_t least = ChunkSizes(*sequence).begin;
    int32_t count = fit(*sequence, left);
    if (count < least) count = leads && count > 0 ? least : 0;
    if (count == 0 || (shares && !taken.insert(frontier).second)) continue;
    const int32_t end = sequence->cache.ChunkEnd(sequence->computed, sequence->computed + count);
    if (paged()) count = sequence->cache.Extend(end) - sequence->computed;
    if (count < least) continue;
    left.Spend(count, cost.OfChunk(sequence->computed, count, scores(*sequence)));
    Pack(*sequence, count, /*drafted=*/0, step);
  }
}

// Of the prompts that are on their way to one fork, that which is furthest takes the turn of the
// first. The others wait for its snapshot there.
void Scheduler::FollowLeaders(std::vector<Sequence*>& prefills, const Sequence*& first) {
  absl::flat_hash_map<int32_t, size_t> places;  // By fork.
  std::vector<Sequence*> leaders;
  size_t place_of_first = 0;
  for (Sequence* sequence : prefills) {
    const int32_t fork = sequence->cache.NextFork(sequence->computed);
    const size_t place = fork == cache::kNoPage
                             ? leaders.size()
                             : places.try_emplace(fork, leaders.size()).first->second;
    if (place == leaders.size()) leaders.push_back(sequence);
    if (sequence->computed > leaders[place]->computed) leaders[place] = sequence;
    if (sequence == first) place_of_first = place;
  }
  first = leaders[place_of_first];
  prefills = std::move(leaders);
}

void Scheduler::Pack(Sequence& sequence, int32_t count, int32_t drafted, Step& step) {
  kernels::Batch& batch = step.batch;
  const int32_t start = sequence.computed;
  const int32_t end = start + count;
  const int32_t first_row = batch.rows();
  batch.AppendRows(std::span(sequence.tokens).subspan(start, count), start);
  if (paged()) {
    sequence.cache.AddToStep(start, end, drafted, batch, step.held_pages);
  } else {
    batch.segments.resize(first_row + std::min(sequence.second_segment, count), 0);
    batch.segments.resize(batch.rows(), 1);
  }
  if (options_.short_context > 0) batch.rope_sets.resize(batch.rows(), sequence.rope_set);
  if (sequence.conditioning != nullptr || !batch.conditionings.empty()) {
    batch.conditionings.resize(step.sequences.size());
    batch.conditionings.push_back(sequence.conditioning);
  }
  step.sequences.push_back(sequence.id);
  step.drafted.push_back(drafted);
  sequence.computed = end;
  sequence.last_step = totals_.steps;
  sequence.tenant().work += count;

  for (; sequence.wanted < std::min(end, sequence.max_length - 1); ++sequence.wanted) {
    if (sequence.wanted + 1 == sequence.known()) {
      sequence.tokens.push_back(kernels::PlaceholderFor(static_cast<int>(step.outputs.size())));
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
