#include "server/metrics/server_metrics.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "kernels/plan/plan_cache.h"
#include "server/service/attention_service.h"

namespace sardine::metrics {
namespace {

void WriteProcess(MetricsPage& page) {
  double pages = 0;
  // The second number is the resident pages. With no descriptor left there is no reading.
  if (std::ifstream statm("/proc/self/statm"); statm >> pages >> pages) {
    page.Gauge("process_resident_memory_bytes", "Memory in use.", {}, pages * getpagesize());
  }
  page.Counter("process_cpu_seconds_total", "Processor time of all threads.", {},
               static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
}

void WriteMasks(const PlanCacheStats& masks, MetricsPage& page) {
  const auto add = [&](const char* name, int64_t value, const char* help) {
    page.Counter(name, help, {}, static_cast<double>(value));
  };
  add("sardine_mask_cache_hits_total", masks.hits, "Lookups that found their mask.");
  add("sardine_mask_cache_misses_total", masks.misses, "Lookups that made one.");
  add("sardine_mask_cache_evictions_total", masks.evictions, "Masks dropped for room.");
}

}  // namespace

// Prometheus sees no rise in a series that first appears above zero.
ServerMetrics::ServerMetrics() {
  for (const char* code : {"200", "401", "429", "499", "500", "503"})
    responses_[{"http", code}] = 0;
  for (const char* code : {"OK", "UNAUTHENTICATED", "RESOURCE_EXHAUSTED", "CANCELLED",
                           "DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE"}) {
    responses_[{"grpc", code}] = 0;
  }
}

void ServerMetrics::Count(const service::Outcome& outcome) {
  const std::scoped_lock lock(mutex_);
  ++responses_[{std::string(outcome.protocol), outcome.code}];
}

void ServerMetrics::Write(const service::ServerState& state, MetricsPage& page) const {
  page.Gauge("sardine_ready", "1 while the server wants requests.", {},
             state.health.Readiness().ok() ? 1 : 0);
  WriteProcess(page);
  if (state.models.Loaded().ok()) {
    WriteMasks(state.models.attention().attention().CacheStats(), page);
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [kind, count] : responses_) {
    page.Counter("sardine_responses_total", "Requests that have ended, but for health and metrics.",
                 {{"protocol", kind.first}, {"code", kind.second}}, static_cast<double>(count));
  }
}

}  // namespace sardine::metrics
