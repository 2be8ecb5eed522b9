#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "server/service/changes.h"

namespace sardine::service {

class Service;

struct ChangeHooks {
  // A replacement has turned out to need a load in place.
  std::function<void()> on_drain = [] {};
  // Asked once the gate is shut. If it is true, the running requests are aborted, and not awaited.
  std::function<bool()> abort_is_queued = [] { return false; };
};

// Checks one change to one model, and makes it. It may take long, and only one may run at a time.
absl::Status ApplyChange(const Change::Action& action, Service& service,
                         const ChangeHooks& hooks = {});

// Whether it is sure to abort the running requests. A replacement does so only if its files are
// good.
bool AbortsRequests(const Change::Action& action);

// For the log, such as: unload the adapter "a".
std::string Describe(const Change::Action& action);

}  // namespace sardine::service
