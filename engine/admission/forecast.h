// When requests will end, by a model of how the scheduler shares steps among them. All times are in
// seconds from now.
#pragma once

#include <cmath>
#include <span>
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
  double step = 0;     // What one takes with no rows.
  double prompts = 0;  // The most that prompts add to a step that generates.

  double Alone(const Work& work) const { return work.Total() + (work.steps + 1) * step; }
};

// All that one tenant has in hand.
struct Backlog {
  double prompts = 0;
  double generation = 0;
  double each_step = 0;

  void Add(const Work& work);
};

// What other tenants add to a request that would take `alone` seconds without them.
struct Rivalry {
  double matched = 0;  // Each does as much work as the request's tenant, if it has that much.
  double filling = 0;  // They also fill up the steps that would be too small to be efficient.

  static Rivalry Of(const Work& work, double alone, std::span<const Backlog> others,
                    const Pace& pace);
};

// One tenant's requests, as if it were the only one. They are added in the order of their rank.
class Forecast {
 public:
  explicit Forecast(const Pace& pace) : pace_(pace) {}

  // How long `work` would take if it came next, and nothing came after it.
  double Of(const Work& work) const;
  // Whether to start `work` now would make a request miss its target.
  bool Endangers(const Work& work) const;

  // `goal` is the part of the work that should be done within `target`.
  void Add(const Work& work, const Work& goal = {}, double target = INFINITY);
  // For work that does not start until it endangers nobody.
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

  bool HasRoom(const Work& work) const;
  Member Join(const Work& work, const Work& goal) const;
  double TimeOf(const Member& member) const;

  Pace pace_;
  std::vector<Member> running_;  // Those that have room at once.
  double places_ = 0;            // Theirs.
  double room_ = 0;
  bool full_ = false;
  double queued_ = 0;  // How long the others make a later request wait.
  double total_ = 0;   // Until all is done.
};

}  // namespace sardine::admission
