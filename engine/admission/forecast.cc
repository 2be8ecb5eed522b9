#include "engine/admission/forecast.h"

#include <algorithm>

#include "engine/scheduler/scheduler.h"

namespace sardine::admission {

void Backlog::Add(const Work& work) {
  prompts += work.prompts;
  generation += work.steps * work.each_step;
  each_step += work.each_step;
}

Rivalry Rivalry::Of(const Work& work, double alone, std::span<const Backlog> others,
                    const Pace& pace) {
  const double own_rows = std::max(0.0, alone - work.steps * pace.step);
  double matched = 0;
  double all = 0;
  for (const Backlog& other : others) {
    const double meanwhile =
        other.prompts + std::min(other.generation, (work.steps + 1) * other.each_step);
    matched += std::min(own_rows, meanwhile);
    all += meanwhile;
  }
  const double efficient = (work.steps + 1) * scheduler::Scheduler::kEfficientStep * pace.step;
  return {matched, std::max(0.0, std::min(all, efficient - own_rows) - matched)};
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
  return HasRoom(work) && std::ranges::any_of(running_, [&](const Member& member) {
           return member.target < INFINITY &&
                  TimeOf(member.With(work, /*earlier=*/false)) > member.target;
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
  for (Member& member : running_) member = member.With(work, /*earlier=*/false);
  running_.push_back(added);
  places_ += work.places;
  room_ += work.room;
}

void Forecast::AddDelayed(const Work& work) {
  total_ += work.Total();
  queued_ += work.Total();
}

}  // namespace sardine::admission
