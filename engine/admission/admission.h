// Decides which requests are worth computing, so that overload costs refusals and not answers.
//
// A request has a deadline of its own, or the one that its tenant's clients show by leaving. Three
// rules follow from a forecast, and none applies to a tenant without deadlines:
//
// 1. A new request that would miss its deadline is refused.
// 2. A request does not start while it would make another of its tenant miss that is under way, or
//    that is ahead of it.
// 3. A request that has become late is set aside while there is other work. If its client stays
//    all the same, it is served as one without a deadline.
//
// It reads no clock. Times are in seconds from any fixed moment.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "engine/admission/forecast.h"
#include "engine/admission/patience.h"
#include "engine/admission/workload.h"
#include "engine/scheduler/step_cost.h"

namespace sardine::admission {

struct Applicant {
  uint64_t tenant = 0;
  int64_t due = 0;  // As the scheduler ranks it.
  double arrived = 0;
  double deadline = INFINITY;
  bool streams = false;
  Workload load;
};

enum class Ending { kAnswered, kClientLeft, kFailed };

class Admission {
 public:
  // A plan is made anew when it is this old.
  static constexpr double kPlanSeconds = 0.05;

  explicit Admission(const Capacity& capacity) : capacity_(capacity) {}

  // Takes a request in hand, or gives the reason not to. A lower id came earlier.
  absl::Status Accept(uint64_t id, const Applicant& applicant, double now);
  // A step gave a request so many rows of its prompts, completed prompts of so many tokens, and
  // made so many new ones.
  void NoteProgress(uint64_t id, const Progress& more, double now);
  void NoteChoiceEnd(uint64_t id, int32_t length);
  void Remove(uint64_t id, Ending ending, double now);
  // A step that `cost` had priced at `predicted` kept the engine for `took`.
  void NoteStep(const kernels::Batch& batch, double predicted, double took,
                const scheduler::StepCost& cost);

  // Each request that is set aside, and each that no longer is. Call it before planning a step.
  std::vector<std::pair<uint64_t, bool>> Review(double now);
  // While this holds, Review is due after kPlanSeconds even if no step runs.
  bool AnySetAside() const { return set_aside_ > 0; }

 private:
  using Rank = std::pair<int64_t, uint64_t>;
  enum class Verdict { kRuns, kDelayed, kLate };

  struct Entry {
    Applicant applicant;
    Lengths length;  // That each choice is expected to have.
    Progress done;
    bool flowing = false;  // Whether its client has had a token.
    Work work;             // As of the last plan.
    Verdict verdict = Verdict::kRuns;
    bool aside = false;  // As Review last gave it.

    bool UnderWay() const {
      return flowing || (verdict == Verdict::kRuns && done.prompt_rows + done.tokens > 0);
    }
  };

  struct Tenant {
    std::map<Rank, Entry> entries;
    Patience for_reply;  // Or for a stream's first token.
    Patience for_stream_end{/*timeouts_only=*/true};
    Backlog backlog;
    double served = 0;  // The time of its rows, as a part of `took_`.
    double last_refusal = -INFINITY;
    std::optional<Forecast> forecast;  // Of all entries, if the last plan needed it.
  };

  // What a request must get done, and by when.
  struct Goal {
    Work work;
    Work longest;        // If its choices turn out long.
    double allowed = 0;  // From its arrival.
    double left = 0;     // From now.
    bool learned = false;
  };

  // Whether enough steps have been timed for a forecast.
  bool Informed() const;
  Work WorkOf(const Workload& load, const Progress& done, int32_t length) const;
  Work WorkOf(const Entry& entry, int32_t length) const {
    return WorkOf(entry.applicant.load, entry.done, length);
  }
  std::optional<Goal> GoalOf(const Tenant& tenant, const Entry& entry, double now) const;
  Rivals RivalsOf(const Tenant& tenant) const;
  double TimeInACrowd(const Goal& goal, const Rivals& rivals) const;
  absl::Status CheckPossible(const Entry& entry, double now) const;
  absl::Status CheckInTime(const Tenant& tenant, const Entry& entry, const Forecast& forecast,
                           double now) const;
  void Plan(double now);
  void Forget(double now);
  static void LearnPatience(Tenant& tenant, double now);
  Forecast Judge(Tenant& tenant, Rank end, double now) const;
  void JudgeOne(const Tenant& tenant, Entry& entry, const Rivals& rivals, Forecast& forecast,
                double now) const;

  const Capacity capacity_;
  scheduler::StepCost cost_;  // With the time between steps and other models' turns in its prices.
  Pace pace_;
  LengthHistory lengths_;
  std::map<uint64_t, Tenant> tenants_;
  absl::flat_hash_map<uint64_t, std::pair<Tenant*, Entry*>> entries_;
  int64_t steps_ = 0;
  int64_t rows_ = 0;
  int32_t deepest_ = 0;  // The longest context of any step.
  double last_progress_ = -INFINITY;
  // Sums over the last few seconds.
  double predicted_ = 0;
  double took_ = 0;
  double planned_at_ = -INFINITY;
  bool changed_ = false;  // Whether verdicts may differ from what Review last gave.
  int64_t deadlines_ = 0;
  int64_t set_aside_ = 0;
};

}  // namespace sardine::admission
