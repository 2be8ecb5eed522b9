#include "server/bench/driver.h"

#include <algorithm>

namespace sardine::bench {

std::vector<Outcome> Drive(Target& target, size_t count, NextBody next, const Schedule& schedule,
                           absl::FunctionRef<bool(size_t ended)> go_on) {
  constexpr double kTickSeconds = 0.1;
  // Tokens that come while we send are timed late, so a long burst pauses to take them in.
  constexpr int kMaxSendsInARow = 8;
  const bool open = !schedule.arrivals.empty();
  std::vector<Outcome> outcomes;
  outcomes.reserve(count);  // They may not move.
  size_t ended = 0;
  const double start = target.Now();
  const auto has_more = [&] {
    const bool over =
        schedule.seconds && !outcomes.empty() && target.Now() >= start + *schedule.seconds;
    return outcomes.size() < count && !over;
  };
  const auto has_client = [&] { return has_more() && outcomes.size() - ended < schedule.clients; };
  const auto due = [&] { return open ? start + schedule.arrivals[outcomes.size()] : start; };
  for (double tick = start + kTickSeconds; ended < outcomes.size() || has_more();) {
    for (int i = 0; i < kMaxSendsInARow && has_client() && due() <= target.Now(); ++i) {
      const double planned = due();
      const Body& body = next(outcomes);
      Outcome& outcome = outcomes.emplace_back();
      outcome.sent = target.Now();
      outcome.planned = open ? planned : outcome.sent;
      target.Send(body, outcome);
    }
    ended += target.Wait(has_client() ? std::min(tick, due()) : tick);
    if (target.Now() < tick) continue;
    tick = target.Now() + kTickSeconds;
    if (!go_on(ended)) {
      target.Abandon();
      break;
    }
  }
  if (!schedule.seconds) outcomes.resize(count);
  return outcomes;
}

}  // namespace sardine::bench
