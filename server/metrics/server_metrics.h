#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "server/metrics/page.h"
#include "server/service/gate.h"

namespace sardine {

// The series that belong to no one model. Thread-safe.
class ServerMetrics {
 public:
  ServerMetrics();

  void Count(const Outcome& outcome);
  void Write(const Gate& gate, MetricsPage& page) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, int64_t> responses_;  // By protocol and code.
};

}  // namespace sardine
