#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "server/service/changes.h"

namespace sardine::service {

class Service;

// Checks one change to one model, and makes it. It may take long, and only one may run at a time.
// `on_drain` is called when a replacement turns out to need a load in place.
absl::Status ApplyChange(
    const Change::Action& action, Service& service, const std::function<void()>& on_drain = [] {});

// For the log, such as: unload the adapter "a".
std::string Describe(const Change::Action& action);

}  // namespace sardine::service
