#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "server/metrics/page.h"
#include "server/service/observer.h"

namespace sardine::metrics {

// What each key has asked of one model, by the key's name. Thread-safe.
class KeyMetrics {
 public:
  // Clients with certificates, and reloads, can bring names without end. Those that come after so
  // many are counted together as kOthers.
  static constexpr size_t kMaxNames = 256;
  static constexpr char kOthers[] = "(others)";

  KeyMetrics();

  // As ServiceObserver's.
  void OnArrive(const std::string& key);
  void OnWaitOver(const std::string& key, double seconds, bool queued);
  void OnWork(const std::string& key, int64_t prompt_tokens, int64_t new_tokens);
  void OnEnd(const std::string& key, service::Ending ending);

  // `labels` are the model's. The series of kOthers are always there.
  void Write(const MetricsPage::Labels& labels, MetricsPage& page) const;

 private:
  struct Counts {
    int64_t waiting = 0;
    int64_t waits = 0;
    double wait_seconds = 0;
    int64_t prompt_tokens = 0;
    int64_t new_tokens = 0;
    std::array<int64_t, service::kEndings> endings = {};
  };

  Counts& CountsLocked(const std::string& key);

  mutable std::mutex mutex_;
  std::map<std::string, Counts> counts_;
};

}  // namespace sardine::metrics
