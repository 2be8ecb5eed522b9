#include "server/bench/driver.h"

#include <algorithm>

namespace sardine::bench {

std::vector<Outcome> Drive(Target& target, std::span<const Body> bodies, const Schedule& schedule,
                           absl::FunctionRef<bool(size_t ended)> go_on) {
  constexpr double kTickSeconds = 0.1;
  // Tokens that come while we send are timed late, so a long burst pauses to take them in.
  constexpr int kMaxSendsInARow = 8;
  const bool open = !schedule.arrivals.empty();
  std::vector<Outcome> outcomes(bodies.size());
  size_t sent = 0;
  size_t ended = 0;
  const auto has_client = [&] { return sent < bodies.size() && sent - ended < schedule.clients; };
  const double start = target.Now();
  const auto due = [&] { return open ? start + schedule.arrivals[sent] : start; };
  for (double tick = start + kTickSeconds; ended < bodies.size();) {
    for (int i = 0; i < kMaxSendsInARow && has_client() && due() <= target.Now(); ++i, ++sent) {
      Outcome& outcome = outcomes[sent];
      outcome.sent = target.Now();
      outcome.planned = open ? due() : outcome.sent;
      target.Send(bodies[sent], outcome);
    }
    ended += target.Wait(has_client() ? std::min(tick, due()) : tick);
    if (target.Now() < tick) continue;
    tick = target.Now() + kTickSeconds;
    if (!go_on(ended)) {
      target.Abandon();
      break;
    }
  }
  return outcomes;
}

}  // namespace sardine::bench
