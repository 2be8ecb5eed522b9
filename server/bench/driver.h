// Sends a run's requests, each at its time.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/bench/target.h"

namespace sardine::bench {

struct Schedule {
  int32_t clients = 1;  // The most requests in flight.
  // For an open loop, each request's time from the start. It is measured from then even if it goes
  // out later. If this is empty the loop is closed: a request goes as soon as a client is free.
  std::vector<double> arrivals;
  // A closed loop sends nothing after so long, and waits for those in flight.
  std::optional<double> seconds;
};

// Gives the body that follows those that were sent. It must stay in place until it has ended.
using NextBody = absl::FunctionRef<const Body&(std::span<const Outcome> sent)>;

// Gives an outcome for each of `count` bodies, in order, or in a timed loop for each that was sent.
// `go_on` is called about ten times a second with the number that have ended; if it says no, the
// rest are abandoned.
std::vector<Outcome> Drive(Target& target, size_t count, NextBody next, const Schedule& schedule,
                           absl::FunctionRef<bool(size_t ended)> go_on);

}  // namespace sardine::bench
