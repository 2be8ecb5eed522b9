// How the scheduler shares steps, places and pages among tenants, and among a tenant's requests.
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <string>

#include "tests/engine/scheduler/steps.h"

namespace sardine::scheduler {
namespace {

constexpr int kBudget = 512;
constexpr int kPlaces = 128;

// A client that always has `open` requests in hand.
struct Habit {
  const char* name = "";
  int open = 1;
  int sequences = 1;  // Of each request.
  int prompt = 16;
  int new_tokens = 1;
  bool one_prompt = false;  // Whether a request's sequences share it.
  int priority = 0;
};

constexpr std::array kHeavy = {
    Habit{"ManyChoices", 2, 128, 40, 600, /*one_prompt=*/true},
    Habit{"ManyPrompts", 1, 1000, 30, 8},
    Habit{"LongPrompts", 12, 1, 4000, 2},
    Habit{"ManyRequests", 400, 1, 20, 100},
    Habit{.name = "TopPriority", .open = 400, .prompt = 200, .new_tokens = 50, .priority = -1000},
    Habit{"AllPages", 20, 1, 1000, 3000},
};

// A scheduler, and the clients that keep it busy.
class Crowd {
 public:
  explicit Crowd(int pages = 2000)
      : paged_(pages > 0),
        scheduler_({.pages = pages, .max_sequences = kPlaces, .target_gap = 0.2}) {}

  Scheduler& scheduler() { return scheduler_; }
  int64_t rows(uint64_t tenant) { return rows_[tenant]; }
  int finished(uint64_t tenant) { return finished_[tenant]; }

  void Join(uint64_t tenant, const Habit& habit) {
    for (int i = 0; i < habit.open; ++i) requests_.at(Send(tenant, habit)).again = true;
  }

  // Gives the id of the request, which is also that of its first sequence.
  uint64_t Send(uint64_t tenant, const Habit& habit) {
    const uint64_t id = next_id_;
    requests_[id] = {tenant, habit, habit.sequences};
    for (int i = 0; i < habit.sequences; ++i, ++next_id_) {
      const auto first = static_cast<int32_t>(habit.one_prompt ? id : next_id_);
      scheduler_.Add(next_id_, {.prompt = Prompt(habit.prompt, first),
                                .max_new_tokens = paged_ ? habit.new_tokens : 0,
                                .priority = habit.priority,
                                .pooled = !paged_,
                                .scope = tenant,
                                .tenant = tenant,
                                .request = id});
    }
    return id;
  }

  Shares Step() {
    Shares shares = RunStep(scheduler_, kBudget);
    for (const auto& [id, rows] : shares) {
      const auto request = std::prev(requests_.upper_bound(id));
      Open& open = request->second;
      rows_[open.tenant] += rows;
      if (scheduler_.Contains(id) || --open.left > 0) continue;
      ++finished_[open.tenant];
      if (open.again) requests_.at(Send(open.tenant, open.habit)).again = true;
      requests_.erase(request);
    }
    return shares;
  }

  void Run(int steps) {
    for (int i = 0; i < steps; ++i) Step();
  }

  // Runs a sequence to its end. Gives the steps that it waited for, or sat out after its first.
  std::pair<int, int> Follow(SequenceId id) {
    std::pair<int, int> missed = {0, 0};
    for (bool started = false; scheduler_.Contains(id) && missed.first + missed.second < 1000;) {
      const bool in_step = Step().contains(id);
      started |= in_step;
      if (!in_step) ++(started ? missed.second : missed.first);
    }
    return missed;
  }

 private:
  struct Open {
    uint64_t tenant = 0;
    Habit habit;
    int left = 0;
    bool again = false;
  };

  bool paged_;
  Scheduler scheduler_;
  std::map<uint64_t, Open> requests_;
  std::map<uint64_t, int64_t> rows_;
  std::map<uint64_t, int> finished_;
  SequenceId next_id_ = 0;
};

class BesideAHeavyTenant : public testing::TestWithParam<Habit> {};

// The engine may have a step in flight and another planned when a request comes. To be in the next
// one that is planned is therefore to start within three.
TEST_P(BesideAHeavyTenant, AShortRequestIsInEveryStepFromTheNextOn) {
  std::mt19937 random(1);
  Crowd crowd;
  crowd.Join(1, GetParam());
  for (int i = 0; i < 30; ++i) {
    crowd.Run(static_cast<int>(random() % 40));
    const Habit light = {.prompt = 1 + static_cast<int>(random() % 100),
                         .new_tokens = 1 + static_cast<int>(random() % 40),
                         .priority = static_cast<int>(random() % 3) * 50};
    ASSERT_EQ(crowd.Follow(crowd.Send(2, light)), std::pair(0, 0)) << "request " << i;
  }
  EXPECT_GT(crowd.rows(1), 2 * crowd.rows(2));
}

// Half of the pool holds too few of the last habit's sequences for an efficient step. The other
// tenant then fills what they leave.
TEST_P(BesideAHeavyTenant, AnotherGetsHalfOfTheRows) {
  for (const Habit& other : kHeavy) {
    const bool short_of_pages =
        std::max(other.new_tokens, GetParam().new_tokens) == kHeavy.back().new_tokens;
    Crowd crowd;
    crowd.Join(1, GetParam());
    crowd.Run(100);
    const int64_t before = crowd.rows(1);
    crowd.Join(2, other);
    crowd.Run(1200);
    const auto second = static_cast<double>(crowd.rows(2));
    EXPECT_NEAR(second / (second + static_cast<double>(crowd.rows(1) - before)), 0.5,
                short_of_pages ? 0.2 : 0.05)
        << "for " << other.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, BesideAHeavyTenant, testing::ValuesIn(kHeavy),
                         [](const auto& info) { return std::string(info.param.name); });

TEST(Fairness, ALargeRequestLetsItsOwnTenantsSmallOnesBy) {
  for (const Habit& large : {kHeavy[0], kHeavy[1]}) {
    Crowd crowd;
    crowd.Join(1, large);
    for (int i = 0; i < 10; ++i) {
      crowd.Run(7);
      const auto [waited, sat_out] = crowd.Follow(crowd.Send(1, {.new_tokens = 4}));
      EXPECT_LE(waited, 3) << large.name;
      EXPECT_EQ(sat_out, 0) << large.name;
    }
  }
}

TEST(Fairness, ASequenceThatGivesUpItsPlaceKeepsItsPages) {
  Crowd crowd(/*pages=*/4000);
  crowd.Send(1, {.sequences = kPlaces, .new_tokens = 50});
  crowd.Run(10);
  crowd.Follow(crowd.Send(2, {.new_tokens = 4}));
  crowd.Run(100);
  EXPECT_EQ(crowd.finished(1), 1);
  EXPECT_EQ(crowd.rows(1), kPlaces * (16 + 49));
  EXPECT_EQ(crowd.scheduler().Stats().preemptions, 0);
}

TEST(Fairness, APromptThatWaitsForPagesDoesNotKeepOutSmallOnes) {
  Crowd crowd(/*pages=*/100);
  crowd.Send(1, {.prompt = 700, .new_tokens = 100});
  crowd.Run(10);
  crowd.Send(2, {.prompt = 1000});
  crowd.Run(10);
  EXPECT_EQ(crowd.Follow(crowd.Send(3, {.new_tokens = 4})), std::pair(0, 0));
  EXPECT_EQ(crowd.rows(2), 0);
  for (const int tenant : {3, 4, 5}) crowd.Join(tenant, {.new_tokens = 5 + tenant});
  crowd.Run(120);
  EXPECT_EQ(crowd.finished(2), 1);
}

TEST(Fairness, NobodyIsPreemptedInVain) {
  Crowd crowd(/*pages=*/200);
  for (int i = 0; i < 12; ++i) crowd.Send(2, {.prompt = 100, .new_tokens = 60});
  crowd.Send(3, {.prompt = 900, .new_tokens = 60});
  crowd.Run(14);
  crowd.Send(1, {.prompt = 500, .new_tokens = 60});
  crowd.Send(1, {.prompt = 800});
  crowd.Run(30);
  EXPECT_EQ(crowd.finished(1), 0);
  EXPECT_EQ(crowd.scheduler().Stats().preemptions, 0);
}

TEST(Fairness, ATenantEarnsNothingWhileItAsksForLittle) {
  Crowd crowd;
  crowd.Join(1, kHeavy[2]);
  crowd.Join(2, {.new_tokens = 500});
  crowd.Run(400);
  crowd.Join(2, kHeavy[2]);
  const int64_t before = crowd.rows(1);
  crowd.Run(40);
  EXPECT_GT(crowd.rows(1) - before, crowd.rows(2) / 2);
}

TEST(Fairness, StepsAreShortForAWhileOnceASecondTenantHasCome) {
  Crowd crowd;
  crowd.Join(1, {.open = 2, .prompt = 4000});
  const auto rows_of_a_step = [&] {
    const int64_t before = crowd.rows(1);
    crowd.Step();
    return crowd.rows(1) - before;
  };
  EXPECT_EQ(rows_of_a_step(), kBudget);
  crowd.Send(2, {});
  for (int i = 0; i < Scheduler::kSharedSteps; ++i) ASSERT_LT(rows_of_a_step(), 200);
  EXPECT_EQ(rows_of_a_step(), kBudget);
}

TEST(Fairness, AnEncoderSharesItsPacks) {
  Crowd crowd(/*pages=*/0);
  crowd.Join(1, {.open = 2, .sequences = 500, .prompt = 100});
  crowd.Run(20);
  EXPECT_LE(crowd.Follow(crowd.Send(1, {})).first, 3);
  EXPECT_LE(crowd.Follow(crowd.Send(2, {})).first, 1);
  const int64_t before = crowd.rows(1);
  crowd.Join(2, {.open = 300, .prompt = 7});
  crowd.Run(300);
  EXPECT_NEAR(static_cast<double>(crowd.rows(2)) / static_cast<double>(crowd.rows(1) - before), 1,
              0.1);
}

// Each seed has other tenants, some of which ask for more than half of the pool at once.
TEST(Fairness, EveryRequestEndsAmongClientsThatNeverStop) {
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const auto any_habit = [&] {
      const bool large = up_to(4) == 1;
      return Habit{.open = up_to(large ? 3 : 40),
                   .sequences = up_to(3) == 1 ? up_to(large ? 3 : 30) : 1,
                   .prompt = up_to(large ? 1400 : 60),
                   .new_tokens = up_to(large ? 200 : 30),
                   .one_prompt = up_to(2) == 1,
                   .priority = up_to(3) - 2};
    };
    Crowd crowd(/*pages=*/100);
    const int tenants = up_to(6);
    for (int tenant = 0; tenant < tenants; ++tenant) crowd.Join(tenant, any_habit());
    crowd.Run(up_to(100));
    for (const int tenant : {0, tenants}) {
      Habit late = any_habit();
      late.sequences = 1;
      const SequenceId id = crowd.Send(tenant, late);
      int steps = 0;
      for (; crowd.scheduler().Contains(id); ++steps) {
        ASSERT_FALSE(crowd.Step().empty());
        ASSERT_LT(steps, 30000) << "with seed " << seed << ", for tenant " << tenant;
      }
    }
  }
}

TEST(SetAside, ARequestWaitsWithItsPagesUntilOthersNeedThem) {
  for (const int pages : {8, 5}) {
    Scheduler scheduler({.pages = pages, .max_sequences = 1, .prefix_cache = false});
    scheduler.Add(1, {.prompt = Prompt(40), .max_new_tokens = 3, .request = 1});
    scheduler.Add(2, {.prompt = Prompt(40, 100), .max_new_tokens = 1, .request = 2});
    EXPECT_EQ(RunStep(scheduler, 64), (Shares{{1, 40}}));
    scheduler.SetAside(1, true);
    EXPECT_EQ(RunStep(scheduler, 64), (Shares{{2, 40}}));
    EXPECT_TRUE(RunStep(scheduler, 64).empty());
    scheduler.SetAside(1, false);
    EXPECT_EQ(RunStep(scheduler, 64), (Shares{{1, pages == 8 ? 1 : 41}}));
  }
}

TEST(SharedGap, PromptsKeepToAnotherModelsTarget) {
  const StepCost cost({.step = 0.01, .row = 0.001, .key = 0, .pair = 0});
  Scheduler scheduler({.pages = 100, .max_sequences = 4, .target_gap = 0.2});
  EXPECT_FALSE(scheduler.CurrentActivity().has_prompts);
  scheduler.Add(1, {Prompt(1000), 3});
  EXPECT_TRUE(scheduler.CurrentActivity().has_prompts);
  const Step step = scheduler.Schedule(1000, cost, /*shared_gap=*/0.11);
  EXPECT_NEAR(step.batch.rows(), 100, 2);
  Commit(scheduler, step);
  EXPECT_EQ(scheduler.CurrentActivity().target_gap, INFINITY);
  EXPECT_EQ(RunStep(scheduler, 1000, cost).at(1), 1000 - step.batch.rows());
  EXPECT_EQ(scheduler.CurrentActivity().target_gap, 0.2);
  EXPECT_FALSE(scheduler.CurrentActivity().has_prompts);
}

}  // namespace
}  // namespace sardine::scheduler
