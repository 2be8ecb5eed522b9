// When requests will end, by a model of how the scheduler shares steps among them. All times are in
// seconds from now.
#pragma once

#include <cmath>
#include <vector>

namespace sardine::admission {

// What is left of a request.
struct Work {
  double prompts = 0;    // The time that they add to steps.
  double steps = 0;      // That it generates in.
  double each_step = 0;  // The time that it adds to each of those.
  double places = 0;     // Its share of all, while it runs.
  double room = 0;       // The share of places or pages that it keeps later requests from.

  double Total() const { return prompts + steps * each_step; }
  Work UpToFirstToken() const { return {prompts, 0, 0, places, room}; }
};

struct Pace {
  double step = 0;       // What one takes with no rows.
  double full_step = 0;  // With enough rows to be efficient, or all that it can have.
  double prompts = 0;    // The most that prompts add to a step that generates.

  double Alone(const Work& work) const { return work.Total() + (work.steps + 1) * step; }
};

// All that one tenant has in hand.
struct Backlog {
  double prompts = 0;
  double generation = 0;
  double each_step = 0;
  double share = 0;  // Of the time, lately. It stands for what the tenant will send next.

  void Add(const Work& work);
};

// What other tenants add to a request's time. Each does as much work as the request's own, if it
// has that much, and they fill up steps that are too small to be efficient.
struct Rivals {
  std::vector<Backlog> backlogs;
  Pace pace;

  // For work that would take `alone` without them.
  double Stretch(const Work& work, double alone) const;
  // The most that `alone` can grow to, if the stretched time is to stay within `limit`.
  double Allow(const Work& work, double alone, double limit) const;
};

// One tenant's requests, as if it were the only one. They are added in the order in which they
// start.
class Forecast {
 public:
  explicit Forecast(const Pace& pace) : pace_(pace) {}

  // How long `work` would take if it came next, and nothing came after it.
  double Of(const Work& work) const;
  // Until all is done.
  double total() const { return total_; }
  bool HasRoom(const Work& work) const;
  // Whether to start `work` as soon as there is room could make a request miss its target.
  bool Endangers(const Work& work) const;

  // `goal` is the part of the work that should be done within `target`.
  void Add(const Work& work, const Work& goal = {}, double target = INFINITY);
  // For work that does not start until it endangers nobody. No later work may pass it.
  void AddDelayed(const Work& work);

 private:
  // A request, and what others add to its time.
  struct Member {
    Work work;
    Work goal;
    double target = INFINITY;
    double ahead = 0;       // Prompts that go before its own.
    double beside = 0;      // Prompts that share steps with it.
    double generation = 0;  // In the steps in which it generates.

    Member With(const Work& other, bool earlier) const;
  };

  Member Join(const Work& work, const Work& goal) const;
  double TimeOf(const Member& member) const;

  Pace pace_;
  std::vector<Member> running_;  // Those that have room at once.
  double places_ = 0;            // Theirs.
  double room_ = 0;
  bool full_ = false;
  bool any_delayed_ = false;
  bool tight_ = false;  // Whether a stream of later requests could make one miss its target.
  double queued_ = 0;   // How long the others make a later request wait.
  double total_ = 0;
};

}  // namespace sardine::admission
