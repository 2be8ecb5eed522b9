// The scheduler against a model made of integers. The model keeps a hash of each prefix in the KV
// pages and reads all of them back, so a page that is lost, stale, shared by mistake or read before
// it is written changes an output, as does an output that is skipped or repeated. A failed step
// leaves rubbish in its pages. A sliding layer reads just its window, so a page that it has let go
// too soon, or skipped to without its content, changes an output too. So does a recurrent state
// that is of another position, or that shares a block with anything.
#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <utility>

#include "engine/scheduler/scheduler.h"
#include "kernels/conditioning.h"

namespace sardine::scheduler {
namespace {

constexpr int kPages = 24;
constexpr int kMaxSequences = 12;
constexpr int kLongestPrompt = 320;
constexpr int kLongestInset = 36;
constexpr int32_t kEos = 0;

uint64_t Mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15;
  return state ^ (state >> 29);
}

// A key and a state each end in a byte that is the last token.
uint64_t KeyOf(uint64_t state, int32_t token, int32_t segment) {
  return Mix(state + 1 + segment, token) << 8 | (token & 0xFF);
}

uint64_t StateAfter(uint64_t state, uint64_t key) { return Mix(state, key) << 8 | (key & 0xFF); }

// What the weights and a picture add to a position's key.
int32_t GivenAt(const kernels::Conditioning* conditioning, int32_t position) {
  if (conditioning == nullptr) return 0;
  const kernels::Inset* inset = conditioning->InsetFrom(position);
  const int32_t picture = inset != nullptr && inset->start <= position ? inset->key[0] : 0;
  return 4 * (static_cast<int32_t>(conditioning->variant) + 4 * picture);
}

// Mostly it counts round from 1 to 5, so that drafts are often right.
int32_t TokenAfter(uint64_t state) {
  const uint64_t dice = (state >> 20) % 200;
  return static_cast<int32_t>(dice < 25 ? dice : (state & 0xFF) % 5 + 1);
}

// The states of the rows that a sequence wants, in order. Its rope set goes into every key.
std::deque<uint64_t> SoloOutputs(const SequenceSpec& spec, int32_t short_context) {
  std::deque<uint64_t> outputs;
  std::array<uint64_t, 2> states = {1, 1};  // By rope set.
  int32_t position = 0;
  const auto add = [&](int32_t token, int32_t segment) {
    segment += GivenAt(spec.conditioning.get(), position++);
    for (const int set : {0, 1}) {
      states[set] = StateAfter(states[set], KeyOf(states[set], token, segment + 2 * set));
    }
  };
  int64_t length = std::ssize(spec.prompt);
  const auto state = [&] { return states[short_context > 0 && length > short_context ? 1 : 0]; };
  for (int i = 0; i < length; ++i) {
    if (i >= spec.first_scored) outputs.push_back(state());
    add(spec.prompt[i], i >= spec.second_segment ? 1 : 0);
  }
  if (spec.pooled) outputs.push_back(state());
  for (int i = 0; i < spec.max_new_tokens; ++i, ++length) {
    outputs.push_back(state());
    if (TokenAfter(state()) == kEos) break;
    add(TokenAfter(state()), 0);
  }
  return outputs;
}

const kernels::Conditioning* ConditioningOf(const kernels::Batch& batch, int sequence) {
  return batch.conditionings.empty() ? nullptr : batch.conditionings.at(sequence).get();
}

// Whether each chunk has no position of an inset, or just all that is left of one.
bool InsetsAreWhole(const kernels::Batch& batch) {
  for (int i = 0; i < batch.sequences(); ++i) {
    const int32_t end = batch.key_lengths[i];
    const int32_t start = end - batch.QueryLength(i);
    const kernels::Conditioning* conditioning = ConditioningOf(batch, i);
    const kernels::Inset* inset =
        conditioning == nullptr ? nullptr : conditioning->InsetFrom(start);
    if (inset == nullptr || inset->start >= end) continue;
    if (inset->start > start || inset->positions().end != end) return false;
  }
  return true;
}

class IntegerModel {
 public:
  IntegerModel(const cache::CacheLayout& layout, int pages)
      : slots_(pages * layout.BlocksPerPage() * kernels::kPageTokens),
        state_blocks_(layout.state_blocks) {
    for (const cache::CacheGroup& group : layout.groups) {
      lookbacks_.insert(lookbacks_.end(), group.blocks, group.lookback);
    }
  }

  // The state of each row. As a real backend does, it stores for every sequence before any reads.
  std::vector<uint64_t> Run(const kernels::Batch& batch, bool fails) {
    unpaged_.assign(batch.rows(), {});
    for (int i = 0; i < batch.sequences(); ++i) {
      const int32_t start = batch.positions[batch.cu_seqlens[i]];
      uint64_t state = start == 0 ? 1 : SlotOf(batch, i, 0, start - 1).after;
      if (state_blocks_ > 0) state = ReadState(batch, batch.states.SourceOf(i));
      for (int row = batch.cu_seqlens[i]; row < batch.cu_seqlens[i + 1]; ++row) {
        const int32_t token = batch.tokens[row];
        const int32_t segment = slots_.empty()
                                    ? batch.segments.at(row)
                                    : GivenAt(ConditioningOf(batch, i), batch.positions[row]);
        const int32_t set = batch.rope_sets.empty() ? 0 : batch.rope_sets.at(row);
        const uint64_t key = KeyOf(
            state, kernels::IsPlaceholder(token) ? drawn_.at(kernels::OutputOf(token)) : token,
            segment + 2 * set);
        const uint64_t before = std::exchange(state, StateAfter(state, key + (fails ? 256 : 0)));
        for (const auto& [end, to] : batch.states.SavesOf(i)) {
          if (end == row + 1) WriteState(batch, to, state);
        }
        if (!batch.stored.empty() && batch.positions[row] < batch.stored[i]) continue;
        for (int table = 0; table < std::ssize(lookbacks_); ++table) {
          SlotOf(batch, i, table, batch.positions[row]) = {table, before, state};
        }
      }
    }
    std::vector<uint64_t> states;
    for (int i = 0; i < batch.sequences(); ++i) {
      const uint64_t fault = ReadsRight(batch, i) ? 0 : 256;
      for (int row = batch.cu_seqlens[i]; row < batch.cu_seqlens[i + 1]; ++row) {
        states.push_back(SlotOf(batch, i, 0, batch.positions[row]).after + fault);
      }
    }
    drawn_.clear();
    for (const int row : batch.output_rows) drawn_.push_back(TokenAfter(states[row]));
    return states;
  }

  const std::vector<int32_t>& drawn() const { return drawn_; }

 private:
  // The states on both sides of a position.
  struct Slot {
    int table = -1;
    uint64_t before = 0;
    uint64_t after = 0;
  };

  Slot& SlotOf(const kernels::Batch& batch, int sequence, int table, int position) {
    if (slots_.empty()) return unpaged_.at(batch.cu_seqlens[sequence] + position);
    const int32_t page = batch.PageTable(sequence, table)[position / kernels::kPageTokens];
    return slots_.at(page * kernels::kPageTokens + position % kernels::kPageTokens);
  }

  // A state fills every slot of its blocks, each of which knows its place.
  std::span<Slot> BlockOf(const kernels::Batch& batch, int32_t state, int index) {
    return std::span(&slots_.at(batch.states.blocks.at(state + index) * kernels::kPageTokens),
                     kernels::kPageTokens);
  }

  void WriteState(const kernels::Batch& batch, int32_t state, uint64_t value) {
    for (int i = 0; i < state_blocks_; ++i) {
      std::ranges::fill(BlockOf(batch, state, i), Slot{-2 - i, 0, value});
    }
  }

  uint64_t ReadState(const kernels::Batch& batch, int32_t state) {
    if (state == kernels::kZeroState) return 1;
    const uint64_t value = BlockOf(batch, state, 0)[0].after;
    for (int i = 0; i < state_blocks_; ++i) {
      for (const Slot& slot : BlockOf(batch, state, i)) {
        if (slot.table != -2 - i || slot.after != value) return 0;
      }
    }
    return value;
  }

  // Whether, in every table, all that the sequence's rows see is one chain that ends in its state.
  bool ReadsRight(const kernels::Batch& batch, int sequence) {
    const int32_t start = batch.positions[batch.cu_seqlens[sequence]];
    const int32_t last = batch.key_lengths[sequence] - 1;
    for (int table = 0; table < std::ssize(lookbacks_); ++table) {
      uint64_t state = SlotOf(batch, sequence, 0, last).after;
      for (int32_t at = last; at >= std::max(0, start - lookbacks_[table]); --at) {
        const Slot& slot = SlotOf(batch, sequence, table, at);
        if (slot.table != table || slot.after != state) return false;
        state = slot.before;
      }
    }
    return true;
  }

  std::vector<int32_t> lookbacks_;  // By table.
  std::vector<Slot> slots_;
  int state_blocks_;
  std::vector<Slot> unpaged_;
  std::vector<int32_t> drawn_;
};

// Two rows that store to one place would race, even with the same bits.
bool EachPageHasOneWriter(const kernels::Batch& batch) {
  std::set<int32_t> pages;
  for (int table = 0; table < std::ssize(batch.tables); ++table) {
    for (int i = 0; i < std::ssize(batch.tables[table].origins); ++i) {
      int32_t start = batch.key_lengths[i] - batch.QueryLength(i);
      if (!batch.stored.empty()) start = batch.stored[i];
      if (start >= batch.key_lengths[i]) continue;
      for (const int32_t page : batch.PageTable(i, table).subspan(start / kernels::kPageTokens)) {
        if (!pages.insert(page).second) return false;
      }
    }
  }
  return true;
}

struct Setting {
  const char* name;
  int requests = 0;
  bool plan_ahead = true;
  bool prefix_cache = true;
  int pages = kPages;
  bool paced = false;  // With speculation and a target gap.
  int32_t short_context = 0;
  cache::CacheLayout layout;
  // Sequences then come in requests of several, which are now and then set aside.
  int tenants = 0;
  bool expects = false;  // Whether most sequences come with an output, which may be wrong.
  bool conditioned =
      false;  // Whether sequences with the same tokens differ in weights and pictures.
  bool whole_insets = false;
};

class Simulation : public testing::TestWithParam<Setting> {
 protected:
  struct Expected {
    std::deque<uint64_t> outputs;  // Those still to come.
    bool generates = false;
  };

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }

  // Prompts are starts of a few texts, half of them with an ending of their own.
  void Arrive() {
    const int text = Below(5);
    SequenceSpec spec = {.prompt = std::vector<int32_t>(1 + Below(Below(20) == 0 ? 300 : 70)),
                         .priority = Below(8) == 0 ? Below(3) - 1 : 0};
    std::vector<int32_t>& prompt = spec.prompt;
    for (size_t i = 0; i < prompt.size(); ++i) prompt[i] = TokenAfter(Mix(text + 1, i));
    if (Below(2) == 0) {
      spec.group = 1 + text;
      spec.common = static_cast<int32_t>(prompt.size());
    }
    for (int own = Below(2) * Below(20); own > 0; --own) prompt.push_back(Below(200));

    const int kind = Below(8);
    if (setting_.pages == 0) spec.second_segment = Below(prompt.size() + 2);
    if (setting_.pages == 0 || kind == 0) {
      spec.pooled = true;
    } else {
      const bool scores = kind <= 3 && prompt.size() > 1;
      if (scores) spec.first_scored = 1 + Below(prompt.size() - 1);
      if (!scores || kind == 3) spec.max_new_tokens = 1 + Below(64);
      // Drafts end requests sooner, and a change of rope set frees pages, so it takes longer
      // requests to run out of them.
      if ((setting_.paced || setting_.expects) && kind > 5) spec.max_new_tokens = 64;
      if (setting_.short_context > 0 && kind > 3) spec.max_new_tokens = 64;
      // So it does with windows, in which a sequence soon stops growing.
      if (setting_.layout.groups.size() > 1 && kind > 3) spec.max_new_tokens = 160;
      if (setting_.layout.state_blocks > 0 && kind > 3) spec.max_new_tokens = 120;
    }
    if (setting_.tenants > 0) JoinRequest(spec);
    if (setting_.conditioned && Below(20) > 0) Condition(text, spec);
    expected_[arrived_] = {SoloOutputs(spec, setting_.short_context), spec.max_new_tokens > 0};
    if (setting_.expects && spec.max_new_tokens > 0 && Below(4) > 0) Expect(spec);
    scheduler_.Add(arrived_++, std::move(spec));
  }

  // A text has its pictures in the same places, some of them on one page.
  void Condition(int text, SequenceSpec& spec) {
    kernels::Conditioning conditioning = {.variant = Below(15) == 0 ? 2U : 1U};
    kernels::Inset inset = {.start = 4 * text, .rows = 1 + text % 2, .columns = 2 + 4 * text};
    for (; inset.positions().end + 1 < std::ssize(spec.prompt);
         inset.start = inset.positions().end + 3) {
      inset.key = Below(40) == 0 ? "a" : "b";
      conditioning.insets.push_back(inset);
    }
    spec.conditioning = std::make_shared<kernels::Conditioning>(std::move(conditioning));
  }

  void Expect(SequenceSpec& spec) {
    const std::deque<uint64_t>& outputs = expected_[arrived_].outputs;
    const int64_t scored = std::max<int64_t>(0, std::ssize(spec.prompt) - spec.first_scored);
    std::transform(outputs.begin() + scored, outputs.end(), std::back_inserter(spec.expected),
                   TokenAfter);
    if (Below(3) == 0) ++spec.expected[Below(spec.expected.size())];
    if (Below(3) == 0) spec.expected.resize(Below(2 * spec.expected.size()), 1);
  }

  void JoinRequest(SequenceSpec& spec) {
    if (Below(4) == 0) {
      last_ = {.priority = spec.priority, .request = arrived_};
      last_.tenant = Below(1 + Below(setting_.tenants));
    }
    spec.priority = last_.priority;
    spec.request = last_.request;
    spec.scope = spec.tenant = last_.tenant;
    if (spec.group > 0) spec.group += 8 * spec.tenant;
  }

  void TakeBackAllThatIsAside() {
    for (const uint64_t id : std::exchange(aside_, {})) scheduler_.SetAside(id, false);
  }

  void SetAsideAtRandom() {
    if (Below(30) == 0) TakeBackAllThatIsAside();
    if (expected_.empty() || Below(10) > 0) return;
    aside_.push_back(std::next(expected_.begin(), Below(expected_.size()))->first);
    scheduler_.SetAside(aside_.back(), true);
  }

  void CancelOne() {
    const auto victim = std::next(expected_.begin(), Below(expected_.size()));
    scheduler_.Cancel(victim->first);
    expected_.erase(victim);
    ++cancelled_;
  }

  void Receive(SequenceId id, uint64_t state) {
    const auto request = expected_.find(id);
    if (request == expected_.end()) return;
    std::deque<uint64_t>& outputs = request->second.outputs;
    ASSERT_EQ(state, outputs.front()) << "request " << id;
    outputs.pop_front();
    if (!outputs.empty()) return;
    if (request->second.generates && TokenAfter(state) == kEos) scheduler_.Cancel(id);
    ASSERT_FALSE(scheduler_.Contains(id));
    expected_.erase(request);
    ++finished_;
  }

  void Retire() {
    const Step& step = in_flight_.front();
    const bool fails = Below(500) == 0;
    const std::vector<uint64_t> states = model_.Run(step.batch, fails);
    for (size_t i = 0; fails && i < step.sequences.size(); ++i) {
      scheduler_.Cancel(step.sequences[i]);
      cancelled_ += static_cast<int>(expected_.erase(step.sequences[i]));
    }
    scheduler_.Commit(step, model_.drawn());
    for (int i = 0; i < step.batch.sequences(); ++i) {
      const int rejected = step.drafted[i] - step.Accepted(i, model_.drawn());
      for (int output = step.cu_outputs[i]; output < step.cu_outputs[i + 1] - rejected; ++output) {
        Receive(step.outputs[output], states[step.batch.output_rows[output]]);
      }
    }
    for (size_t i = 0; i < step.pooled.size(); ++i) {
      Receive(step.pooled[i], states[step.batch.pooled[i].end - 1]);
    }
    in_flight_.pop_front();
  }

  const Setting& setting_ = GetParam();
  std::mt19937 random_{11};
  Scheduler scheduler_{{.pages = setting_.pages,
                        .max_sequences = kMaxSequences,
                        .prefix_cache = setting_.prefix_cache,
                        .speculation = setting_.paced,
                        .target_gap = setting_.paced ? 0.04 : 0,
                        .short_context = setting_.short_context,
                        .layout = setting_.layout,
                        .whole_insets = setting_.whole_insets}};
  IntegerModel model_{setting_.layout, setting_.pages};
  std::deque<Step> in_flight_;
  std::map<SequenceId, Expected> expected_;
  SequenceId arrived_ = 0;
  SequenceSpec last_ = {.request = 0};
  std::vector<uint64_t> aside_;
  int finished_ = 0;
  int cancelled_ = 0;
};

TEST_P(Simulation, EveryRequestGetsItsSoloOutputAndNoPageIsLost) {
  const size_t depth = setting_.plan_ahead ? 2 : 1;
  const int requests = setting_.requests;
  const bool paged = setting_.pages > 0;
  const int arrivals = paged ? 8 : 19;
  int64_t planned_ahead = 0;
  while (arrived_ < requests || !expected_.empty() || !in_flight_.empty()) {
    while (arrived_ < requests && expected_.size() < 20 && Below(20) < arrivals) Arrive();
    if (!expected_.empty() && Below(paged ? 20 : 2) == 0) CancelOne();
    if (Below(5000) == 0) scheduler_.ClearPrefixCache();
    if (setting_.tenants > 0) SetAsideAtRandom();
    const int budget = (paged ? 1 : kLongestPrompt) + Below(64);
    Step step = scheduler_.Schedule(budget, StepCost({.step = 1e-3 * Below(40)}));
    ASSERT_TRUE(EachPageHasOneWriter(step.batch));
    ASSERT_LE(step.batch.rows(), budget + (setting_.whole_insets ? kLongestInset - 1 : 0));
    ASSERT_TRUE(!setting_.whole_insets || InsetsAreWhole(step.batch));
    ASSERT_LE(step.batch.sequences(), kMaxSequences);
    const bool stalled = step.empty();
    ASSERT_FALSE(stalled && in_flight_.empty() && !expected_.empty() && aside_.empty());
    if (stalled && in_flight_.empty()) TakeBackAllThatIsAside();
    if (!stalled) in_flight_.push_back(std::move(step));
    planned_ahead += in_flight_.size() == 2 ? 1 : 0;
    if (in_flight_.size() == depth || (stalled && !in_flight_.empty())) Retire();
    if (HasFatalFailure()) return;
  }
  const SchedulerStats stats = scheduler_.Stats();
  EXPECT_EQ(finished_ + cancelled_, requests);
  EXPECT_EQ(stats.pages_in_use + stats.waiting + stats.running, 0);
  // The run is only worth something if it met the hard cases.
  EXPECT_GT(cancelled_, requests / 20);
  const bool drafts = setting_.paced || setting_.expects;
  EXPECT_EQ(planned_ahead > stats.steps / (drafts ? 20 : 2), setting_.plan_ahead);
  EXPECT_EQ(stats.accepted_tokens > requests, drafts);
  EXPECT_EQ(stats.drafted_tokens - stats.accepted_tokens > requests, drafts);
  if (!paged) return;
  EXPECT_GT(stats.preemptions, requests / 100);
  EXPECT_GT(stats.cached_tokens, requests);

  // Every page can still be handed out.
  const int spare = setting_.layout.state_blocks;  // For a snapshot.
  const int length = (setting_.pages - 2 * spare) * kernels::kPageTokens - 1;
  scheduler_.Add(requests, {std::vector<int32_t>(length, 500), 1});
  EXPECT_EQ(scheduler_.Schedule(1000, StepCost({.step = 1})).batch.rows(), length);
  EXPECT_EQ(scheduler_.Stats().pages_in_use, setting_.pages - (setting_.prefix_cache ? 0 : spare));
}

// In pools that are too small to hold the longest sequences whole.
std::vector<Setting> WithWindows() {
  const cache::CacheLayout mixed = {{{}, {.lookback = 20, .blocks = 3}}};
  const cache::CacheLayout aligned = {{{.blocks = 2}, {.lookback = 32, .blocks = 5}}};
  const cache::CacheLayout all_slide = {{{.blocks = 0}, {.lookback = 127}}};
  const cache::CacheLayout two = {{{}, {.lookback = 63, .blocks = 2}, {.lookback = 1}}};
  return {
      {.name = "Usual", .requests = 15000, .pages = 12, .layout = mixed},
      {.name = "StepByStep", .requests = 9000, .plan_ahead = false, .pages = 14, .layout = two},
      {.name = "NoCache", .requests = 9000, .prefix_cache = false, .pages = 17, .layout = mixed},
      {.name = "Paced", .requests = 15000, .pages = 14, .paced = true, .layout = aligned},
      {.name = "AllSlide", .requests = 9000, .pages = 20, .layout = all_slide},
      {.name = "LongRope", .requests = 9000, .pages = 14, .short_context = 48, .layout = two}};
}

std::vector<Setting> WithTenants() {
  const cache::CacheLayout mixed = {{{}, {.lookback = 20, .blocks = 3}}};
  return {{.name = "Usual", .requests = 20000, .tenants = 3},
          {.name = "Many", .requests = 9000, .plan_ahead = false, .tenants = 40},
          {.name = "NoCache", .requests = 9000, .prefix_cache = false, .tenants = 3},
          {.name = "Paced", .requests = 15000, .paced = true, .short_context = 55, .tenants = 4},
          {.name = "Windows", .requests = 9000, .pages = 12, .layout = mixed, .tenants = 3},
          {.name = "NoPages", .requests = 9000, .pages = 0, .tenants = 3}};
}

std::vector<Setting> WithExpectedOutputs() {
  const cache::CacheLayout mixed = {{{}, {.lookback = 20, .blocks = 3}}};
  return {
      {.name = "Usual", .requests = 9000, .expects = true},
      {.name = "LongRope", .requests = 9000, .paced = true, .short_context = 55, .expects = true},
      {.name = "Windows", .requests = 9000, .pages = 12, .layout = mixed, .expects = true}};
}

std::vector<Setting> WithStates() {
  const cache::CacheLayout small = {.state_blocks = 1};
  const cache::CacheLayout large = {.state_blocks = 3};
  return {
      {.name = "Usual", .requests = 20000, .pages = 30, .layout = small},
      {.name = "StepByStep", .requests = 9000, .plan_ahead = false, .pages = 36, .layout = large},
      {.name = "NoCache", .requests = 9000, .prefix_cache = false, .pages = 36, .layout = small},
      {.name = "Paced", .requests = 15000, .pages = 30, .paced = true, .layout = small},
      {.name = "LongRope", .requests = 9000, .pages = 30, .short_context = 48, .layout = small},
      {.name = "Tenants", .requests = 9000, .pages = 48, .layout = large, .tenants = 3},
      {.name = "Expected", .requests = 9000, .pages = 40, .layout = small, .expects = true}};
}

std::vector<Setting> WithPictures() {
  const cache::CacheLayout mixed = {{{}, {.lookback = 20, .blocks = 3}}};
  std::vector<Setting> settings = {
      {.name = "Usual", .requests = 9000},
      {.name = "States", .requests = 9000, .pages = 33, .layout = {.state_blocks = 1}},
      {.name = "Whole", .requests = 9000, .paced = true, .whole_insets = true},
      {.name = "WholeNoCache",
       .requests = 9000,
       .prefix_cache = false,
       .pages = 17,
       .layout = mixed,
       .whole_insets = true},
      {.name = "WholeInWindows",
       .requests = 9000,
       .pages = 12,
       .layout = mixed,
       .whole_insets = true},
      {.name = "WholeAmongTenants", .requests = 9000, .tenants = 2, .whole_insets = true}};
  for (Setting& setting : settings) setting.conditioned = true;
  return settings;
}

INSTANTIATE_TEST_SUITE_P(Pictures, Simulation, testing::ValuesIn(WithPictures()),
                         [](const auto& info) { return std::string(info.param.name); });

INSTANTIATE_TEST_SUITE_P(States, Simulation, testing::ValuesIn(WithStates()),
                         [](const auto& info) { return std::string(info.param.name); });

INSTANTIATE_TEST_SUITE_P(Expected, Simulation, testing::ValuesIn(WithExpectedOutputs()),
                         [](const auto& info) { return std::string(info.param.name); });

INSTANTIATE_TEST_SUITE_P(Tenants, Simulation, testing::ValuesIn(WithTenants()),
                         [](const auto& info) { return std::string(info.param.name); });

INSTANTIATE_TEST_SUITE_P(Windows, Simulation, testing::ValuesIn(WithWindows()),
                         [](const auto& info) { return std::string(info.param.name); });

INSTANTIATE_TEST_SUITE_P(
    Settings, Simulation,
    testing::Values(Setting{"Usual", 100000}, Setting{"StepByStep", 50000, /*plan_ahead=*/false},
                    Setting{"NoPrefixCache", 20000, true, false},
                    Setting{.name = "Paced", .requests = 40000, .paced = true},
                    Setting{.name = "LongRope", .requests = 10000, .short_context = 48},
                    Setting{"LongRopeNoPrefixCache", 10000, true, false, kPages, false, 41},
                    Setting{"LongRopePaced", 10000, true, true, kPages, true, 55},
                    Setting{.name = "NoPages", .requests = 20000, .pages = 0, .short_context = 30}),
    [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace sardine::scheduler
