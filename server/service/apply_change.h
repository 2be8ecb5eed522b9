#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/service/changes.h"

namespace sardine::service {

class Service;

// Checks one change to one model, and makes it. It may take long, and only one may run at a time.
absl::Status ApplyChange(const Change::Action& action, Service& service);

// For the log, such as: unload the adapter "a".
std::string Describe(const Change::Action& action);

}  // namespace sardine::service
