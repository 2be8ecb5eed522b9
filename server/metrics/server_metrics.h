#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "server/metrics/page.h"
#include "server/service/server_state.h"

namespace sardine::metrics {

// The series that belong to no one model. Thread-safe.
class ServerMetrics {
 public:
  ServerMetrics();

  void Count(const service::Outcome& outcome);
  void Write(const service::ServerState& state, MetricsPage& page) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, int64_t> responses_;  // By protocol and code.
};

}  // namespace sardine::metrics
