#include "engine/admission/forecast.h"

#include <algorithm>

#include "engine/scheduler/scheduler.h"

namespace sardine::admission {

void Backlog::Add(const Work& work) {
  prompts += work.prompts;
  generation += work.steps * work.each_step;
  each_step += work.each_step;
}

double Rivals::Stretch(const Work& work, double alone) const {
  constexpr double kLeastShare = 0.05;
  double own_share = 1;
  for (const Backlog& other : backlogs) own_share -= other.share;
  const double at_their_rates = alone / std::max(own_share, kLeastShare);
  const double own_rows = std::max(0.0, alone - work.steps * pace.step);
  double matched = 0;
  double all = 0;
  for (const Backlog& other : backlogs) {
    const double in_hand =
        other.prompts + std::min(other.generation, (work.steps + 1) * other.each_step);
    const double meanwhile = std::max(in_hand, at_their_rates * other.share);
    matched += std::min(own_rows, meanwhile);
    all += meanwhile;
  }
  // Beside a tenant that is behind, steps are no larger than is efficient.
  const double more_steps = std::min(all, own_rows / scheduler::Scheduler::kEfficientStep);
  return std::max(alone + matched + more_steps,
                  std::min(alone + all, (work.steps + 1) * pace.full_step));
}

double Rivals::Allow(const Work& work, double alone, double limit) const {
  if (backlogs.empty()) return limit;
  if (Stretch(work, alone) > limit) return 0;
  double most = limit;
  for (int halvings = 0; halvings < 8; ++halvings) {
    const double middle = (alone + most) / 2;
    (Stretch(work, middle) <= limit ? alone : most) = middle;
  }
  return alone;
}

// The shortest prompts go first, and equal ones in the order of their rank.
Forecast::Member Forecast::Member::With(const Work& other, bool earlier) const {
  Member member = *this;
  const bool goes_before = other.prompts < goal.prompts * (earlier ? 1.1 : 0.9);
  (goes_before ? member.ahead : member.beside) += other.prompts;
  member.generation += std::min(goal.steps, other.steps) * other.each_step;
  return member;
}

bool Forecast::HasRoom(const Work& work) const {
  constexpr double kRounding = 1e-9;
  return !full_ && (running_.empty() || room_ + work.room <= 1 + kRounding);
}

Forecast::Member Forecast::Join(const Work& work, const Work& goal) const {
  Member member = {work, goal};
  for (const Member& earlier : running_) member = member.With(earlier.work, /*earlier=*/true);
  return member;
}

// Longer prompts get half of each step while its own prompt waits, and then what a step can spare.
double Forecast::TimeOf(const Member& member) const {
  const Work& goal = member.goal;
  const double most_beside = goal.prompts + member.ahead + (goal.steps + 1) * pace_.prompts;
  return pace_.Alone(goal) + member.ahead + std::min(member.beside, most_beside) +
         member.generation / std::max(1.0, places_);
}

double Forecast::Of(const Work& work) const {
  double wait = queued_;
  if (!HasRoom(work)) {
    double first_end = INFINITY;
    for (const Member& member : running_) {
      const bool whole = member.goal.steps == member.work.steps;
      first_end = std::min(first_end, whole ? TimeOf(member) : pace_.Alone(member.work));
    }
    wait = std::max(wait, first_end);
  }
  return std::min(wait + TimeOf(Join(work, work)), std::max(wait, total_) + pace_.Alone(work));
}

bool Forecast::Endangers(const Work& work) const {
  if (any_delayed_) return true;
  if (!HasRoom(work)) return tight_;
  return std::ranges::any_of(running_, [&](const Member& member) {
    return member.target < INFINITY && TimeOf(member.With(work, /*earlier=*/false)) > member.target;
  });
}

void Forecast::Add(const Work& work, const Work& goal, double target) {
  total_ += work.Total() + work.steps * work.places * pace_.step;
  if (!HasRoom(work)) {
    full_ = true;
    // A long request holds up those behind it only by the room that it takes.
    constexpr double kCaution = 4;
    queued_ += std::min(work.Total() + work.steps * work.room * pace_.step,
                        kCaution * work.room * TimeOf(Join(work, work)));
    return;
  }
  Member added = Join(work, target < INFINITY ? goal : work);
  added.target = target;
  const double slowest = pace_.prompts + std::max(pace_.prompts, pace_.full_step);
  tight_ |= TimeOf(added) + (goal.steps + 1) * slowest > target;
  for (Member& member : running_) member = member.With(work, /*earlier=*/false);
  running_.push_back(added);
  places_ += work.places;
  room_ += work.room;
}

void Forecast::AddDelayed(const Work& work) {
  const double time = work.Total() + work.steps * work.places * pace_.step;
  total_ += time;
  queued_ += time;
  any_delayed_ = true;
}

}  // namespace sardine::admission
