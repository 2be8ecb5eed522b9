// Admission and the scheduler together under overload, in made-up time.
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "base/busy.h"
#include "engine/admission/admission.h"
#include "tests/engine/scheduler/steps.h"

namespace sardine::admission {
namespace {

constexpr int kBudget = 512;
constexpr int kPlaces = 128;
constexpr int kPages = 4000;
constexpr double kTargetGap = 0.2;

struct Machine {
  const char* name = "";
  scheduler::StepCost::Prices prices;
  double timeout = 0;
};

constexpr Machine kCpu = {"Cpu", {}, 8};
constexpr Machine kGpu = {"Gpu", {6e-3, 5e-5, 6e-5, 4e-8, 1e-9}, 3};

struct Clients {
  double rate = 0;  // Requests a second.
  double seconds = 0;
  double timeout = INFINITY;
  bool tell = false;  // Whether they send their timeout as a deadline.
  bool mixed = false;
  bool streams = false;
  uint64_t tenant = 0;
  int prompt = 128;
};

struct Tally {
  int sent = 0;
  int answered = 0;
  int refused = 0;
  int left = 0;
  double rows = 0;  // Of the answered.
};

// What the engine does with the two. A step takes what its prices say, give or take a fifth.
class World {
 public:
  explicit World(const Machine& machine) : truth_(machine.prices) {}

  double now() const { return now_; }
  Tally TakeTally(uint64_t tenant = 0) { return std::exchange(tallies_[tenant], {}); }

  // How many clients wait that will never leave.
  int64_t Patient() const {
    return std::ranges::count_if(
        open_, [](const auto& each) { return each.second.clients.timeout == INFINITY; });
  }

  void Invite(const Clients& clients) {
    std::exponential_distribution<double> gap(clients.rate);
    for (double at = now_; (at += gap(random_)) < now_ + clients.seconds;) {
      const auto size = [&](int mean) {
        return clients.mixed ? mean / 8 + static_cast<int>(random_() % (mean * 7 / 4)) : mean;
      };
      coming_.emplace(at, Request{clients, at, size(clients.prompt), size(32)});
    }
  }

  void RunFor(double seconds) {
    for (const double end = now_ + seconds; now_ < end;) Step();
  }

  void RunOut() {
    while (!coming_.empty() || !open_.empty()) Step();
  }

 private:
  struct Request {
    Clients clients;
    double arrived = 0;
    int prompt = 0;
    int new_tokens = 0;
  };

  void Arrive(const Request& request) {
    const uint64_t id = next_id_++;
    const Clients& clients = request.clients;
    const Workload load = {.prompts = 1,
                           .prompt_tokens = request.prompt,
                           .prompt_rows = request.prompt,
                           .positions = request.prompt,
                           .choices = 1,
                           .least_tokens = clients.mixed ? 1 : request.new_tokens,
                           .most_tokens = clients.mixed ? 256 : request.new_tokens};
    const absl::Status accepted = admission_.Accept(
        id,
        {clients.tenant, scheduler_.DueOf(0), request.arrived,
         clients.tell ? request.arrived + clients.timeout : INFINITY, clients.streams, load},
        request.arrived);
    ++tallies_[clients.tenant].sent;
    if (!accepted.ok()) {
      EXPECT_TRUE(IsBusy(accepted)) << accepted;
      EXPECT_GE(DetailsOf(accepted).retry_after.count(), 1);
      ++tallies_[clients.tenant].refused;
      return;
    }
    open_[id] = request;
    scheduler_.Add(id, {.prompt = scheduler::Prompt(request.prompt, static_cast<int32_t>(id)),
                        .max_new_tokens = request.new_tokens,
                        .scope = clients.tenant,
                        .tenant = clients.tenant,
                        .request = id});
  }

  void Pass(double seconds) {
    now_ += seconds;
    while (!coming_.empty() && coming_.begin()->first <= now_) {
      Arrive(coming_.extract(coming_.begin()).mapped());
    }
    std::erase_if(open_, [&](const auto& each) {
      const auto& [id, request] = each;
      const double leaves = request.arrived + request.clients.timeout;
      if (leaves > now_) return false;
      scheduler_.Cancel(id);
      admission_.Remove(id, request.clients.tell ? Ending::kFailed : Ending::kClientLeft, leaves);
      ++tallies_[request.clients.tenant].left;
      return true;
    });
  }

  void Step() {
    for (const auto& [id, aside] : admission_.Review(now_)) scheduler_.SetAside(id, aside);
    const scheduler::Step step = scheduler_.Schedule(kBudget, cost_);
    if (step.empty()) return Pass(0.01);
    const kernels::Batch& batch = step.batch;
    const double took = truth_.Of(batch) * std::uniform_real_distribution(0.8, 1.2)(random_);
    Pass(took);
    const double predicted = cost_.Of(batch);
    cost_.Learn(batch, took);
    admission_.NoteStep(batch, predicted, took, cost_);
    scheduler::Commit(scheduler_, step);
    for (int i = 0; i < batch.sequences(); ++i) {
      const auto found = open_.find(step.sequences[i]);
      if (found == open_.end()) continue;
      const auto& [id, request] = *found;
      const int end = batch.key_lengths[i];
      admission_.NoteProgress(id,
                              {.prompt_rows = end <= request.prompt ? batch.QueryLength(i) : 0,
                               .prompt_tokens = end == request.prompt ? end : 0,
                               .tokens = end >= request.prompt ? 1 : 0},
                              now_);
      if (scheduler_.Contains(id)) continue;
      admission_.NoteChoiceEnd(id, request.new_tokens);
      admission_.Remove(id, Ending::kAnswered, now_);
      Tally& tally = tallies_[request.clients.tenant];
      ++tally.answered;
      tally.rows += request.prompt + request.new_tokens;
      open_.erase(found);
    }
  }

  std::mt19937 random_{3};
  const scheduler::StepCost truth_;
  scheduler::StepCost cost_;
  scheduler::Scheduler scheduler_{
      {.pages = kPages, .max_sequences = kPlaces, .target_gap = kTargetGap}};
  Admission admission_{{kPlaces, int64_t{kPages} * kernels::kPageTokens, kBudget, kTargetGap}};
  double now_ = 0;
  uint64_t next_id_ = 0;
  std::multimap<double, Request> coming_;
  std::map<uint64_t, Request> open_;
  std::map<uint64_t, Tally> tallies_;
};

class Overload : public testing::TestWithParam<Machine> {
 protected:
  // A burst from patient clients, which must all be served.
  void SetUp() override {
    world_.Invite({.rate = 5000, .seconds = 0.1});
    world_.RunOut();
    const Tally burst = world_.TakeTally();
    ASSERT_EQ(burst.answered, burst.sent);
    capacity_ = burst.answered / world_.now();
    rows_a_second_ = burst.rows / world_.now();
  }

  World world_{GetParam()};
  const double timeout_ = GetParam().timeout;
  double capacity_ = 0;
  double rows_a_second_ = 0;
};

TEST_P(Overload, AnswersGoOn) {
  for (const double factor : {1.5, 3.0, 10.0}) {
    for (int kind = 0; kind < 8; ++kind) {
      const Clients clients = {factor * capacity_, 8 * timeout_,    timeout_,
                               (kind & 1) != 0,    (kind & 2) != 0, (kind & 4) != 0};
      SCOPED_TRACE(testing::Message()
                   << factor << " times, deadlines " << clients.tell << ", mixed " << clients.mixed
                   << ", streams " << clients.streams);
      world_.Invite(clients);
      world_.RunFor(2 * timeout_);  // With no deadline, the first must leave to show their timeout.
      world_.TakeTally();
      world_.RunFor(6 * timeout_);
      const Tally tally = world_.TakeTally();
      EXPECT_GT(tally.rows / (6 * timeout_), 0.8 * rows_a_second_);
      EXPECT_GT(tally.refused, 2 * tally.left);
      world_.RunFor(3 * timeout_);
    }
  }
}

TEST_P(Overload, NobodyIsRefusedWellBelowCapacity) {
  for (const bool tell : {false, true}) {
    world_.Invite({0.5 * capacity_, 10 * timeout_, timeout_, tell, /*mixed=*/true});
    world_.RunOut();
    const Tally tally = world_.TakeTally();
    EXPECT_EQ(tally.answered, tally.sent);
  }
}

// Prices that are learned from a single burst can be too high by half.
TEST_P(Overload, ABurstThatTakesHalfOfItsDeadlineIsAllServed) {
  for (const double timeout : {timeout_, 4 * timeout_}) {
    world_.Invite({0.5 * capacity_ * 100, timeout / 100, timeout, /*tell=*/true});
    world_.RunOut();
    const Tally burst = world_.TakeTally();
    EXPECT_EQ(burst.answered, burst.sent);
  }
}

TEST_P(Overload, ALargeRequestWithNoDeadlineIsNotKeptOutByThoseWithOne) {
  world_.Invite({3 * capacity_, 10 * timeout_, timeout_, /*tell=*/true});
  world_.RunFor(2 * timeout_);
  const auto prompt = static_cast<int>(rows_a_second_ * timeout_ / 4);
  world_.Invite({.rate = 20, .seconds = 0.1, .prompt = prompt});
  world_.RunFor(0.1);
  ASSERT_GT(world_.Patient(), 0);
  world_.RunFor(6 * timeout_);
  EXPECT_EQ(world_.Patient(), 0);
}

TEST_P(Overload, APatientBurstIsAllServedOnceTheOverloadIsOver) {
  world_.Invite({3 * capacity_, 4 * timeout_, timeout_});
  world_.RunOut();
  EXPECT_GT(world_.TakeTally().refused, 0);
  world_.RunFor(timeout_);
  world_.Invite({.rate = 40 * capacity_, .seconds = timeout_ / 8});
  world_.RunOut();
  const Tally burst = world_.TakeTally();
  EXPECT_EQ(burst.answered, burst.sent);
}

TEST_P(Overload, ClientsThatCancelNowAndThenCostTheOthersNothing) {
  world_.Invite({.rate = 2 * capacity_, .seconds = 4 * timeout_});
  world_.Invite({.rate = capacity_ / 4, .seconds = 4 * timeout_, .timeout = timeout_ / 4});
  world_.RunOut();
  const Tally tally = world_.TakeTally();
  EXPECT_GT(tally.left, 3);
  EXPECT_EQ(tally.refused, 0);
}

TEST_P(Overload, OneTenantsExcessIsNotAnothersTrouble) {
  for (const bool tell : {false, true}) {
    world_.Invite({10 * capacity_, 8 * timeout_, timeout_, tell});
    world_.Invite({capacity_ / 5, 8 * timeout_, timeout_, tell, false, false, /*tenant=*/1});
    world_.Invite({.rate = capacity_ / 10, .seconds = 8 * timeout_, .tenant = 2});
    world_.RunFor(8 * timeout_);
    world_.RunOut();
    const Tally heavy = world_.TakeTally();
    EXPECT_GT(heavy.answered, 0.5 * capacity_ * 8 * timeout_);
    for (const uint64_t tenant : {1, 2}) {
      const Tally light = world_.TakeTally(tenant);
      EXPECT_EQ(light.answered, light.sent) << "tenant " << tenant << ", deadlines " << tell;
    }
    world_.RunFor(3 * timeout_);
  }
}

// Answers of unknown length need more slack, so fewer of them can run beside the other's.
TEST_P(Overload, TwoTenantsInExcessBothGetOnWhoeverSendsMore) {
  for (int kind = 0; kind < 4; ++kind) {
    const bool tell = (kind & 1) != 0;
    const bool mixed = (kind & 2) != 0;
    SCOPED_TRACE(testing::Message() << "deadlines " << tell << ", mixed " << mixed);
    world_.Invite({10 * capacity_, 10 * timeout_, timeout_, tell});
    world_.Invite({2 * capacity_, 10 * timeout_, timeout_, tell, mixed, false, /*tenant=*/1});
    world_.RunFor(2 * timeout_);
    for (const uint64_t tenant : {0, 1}) world_.TakeTally(tenant);
    world_.RunFor(8 * timeout_);
    const double first = world_.TakeTally(0).rows;
    const double all = first + world_.TakeTally(1).rows;
    EXPECT_NEAR(first / all, 0.5, mixed ? 0.3 : 0.05);
    EXPECT_GT(all / (8 * timeout_), 0.8 * rows_a_second_);
    world_.RunFor(3 * timeout_);
  }
}

INSTANTIATE_TEST_SUITE_P(Machines, Overload, testing::Values(kCpu, kGpu),
                         [](const auto& info) { return std::string(info.param.name); });

// An admission that has timed its steps, with a request of another tenant that runs.
class Deadline : public testing::Test {
 protected:
  void SetUp() override {
    kernels::Batch batch;
    batch.AppendRows(scheduler::Prompt(kBudget), 0);
    for (int i = 0; i < 4; ++i) admission_.NoteStep(batch, 1, 1, scheduler::StepCost());
    ASSERT_TRUE(admission_.Accept(1, {.tenant = 9, .load = {1, 2, 2, 2}}, 0).ok());
    admission_.NoteProgress(1, {.prompt_rows = 1}, 0);
  }

  static Workload Generation(int32_t least, int32_t most) {
    return {1, 8, 8, 8, false, 1, least, most};
  }

  Admission admission_{{kPlaces, 1 << 20, kBudget, kTargetGap}};
};

TEST_F(Deadline, ARequestThatMayEndAtAnyTokenGoesOnUntilItsDeadline) {
  ASSERT_TRUE(admission_.Accept(2, {.deadline = 10, .load = Generation(1, 5000)}, 0).ok());
  admission_.NoteProgress(2, {.prompt_rows = 8, .prompt_tokens = 8, .tokens = 900}, 9);
  EXPECT_TRUE(admission_.Review(9).empty());
}

TEST_F(Deadline, AStreamThatIsSetAsideDuringItsFirstStepGoesOn) {
  ASSERT_TRUE(
      admission_.Accept(2, {.deadline = 10, .streams = true, .load = Generation(500, 500)}, 0)
          .ok());
  using Changes = std::vector<std::pair<uint64_t, bool>>;
  EXPECT_EQ(admission_.Review(9), (Changes{{2, true}}));
  admission_.NoteProgress(2, {.prompt_rows = 8, .prompt_tokens = 8, .tokens = 1}, 9);
  EXPECT_EQ(admission_.Review(9), (Changes{{2, false}}));
}

TEST_F(Deadline, WhatCouldNotBeDoneEvenAloneIsNotToldToRetry) {
  const auto apply = [&](uint64_t id, int64_t tokens, double deadline) {
    return admission_.Accept(id, {.deadline = deadline, .load = {1, tokens, tokens, tokens}}, 0);
  };
  EXPECT_TRUE(absl::IsDeadlineExceeded(apply(2, 8000, 1)));
  // At these prices it takes 24 s, but no step has shown that attention costs two thirds of that.
  EXPECT_TRUE(apply(3, 8000, 12).ok());
}

}  // namespace
}  // namespace sardine::admission
