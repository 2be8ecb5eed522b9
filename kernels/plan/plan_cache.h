#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "absl/container/node_hash_map.h"
#include "kernels/plan/plan.h"
#include "sardine/attention.h"

namespace sardine::kernels::plan {

struct PlanCacheLimits {
  int64_t entries = 32;  // 0 turns the cache off.
  int64_t bytes = int64_t{16} << 20;
};

// The cache of masks: compiled plans, of which the least recently used goes first. Thread-safe.
class PlanCache {
 public:
  explicit PlanCache(PlanCacheLimits limits = {}) : limits_(limits) {}

  // The plan stays valid for its holder after it is evicted.
  absl::StatusOr<std::shared_ptr<const Plan>> Get(const PlanKey& key, const PlanLimits& limits);
  // For a step's plan, which is never near a limit.
  std::shared_ptr<const Plan> Get(const PlanKey& key) { return Get(key, {}).value(); }

  // Drops the plans and keeps the counters.
  void Clear();

  PlanCacheStats Stats() const;

 private:
  struct Entry {
    const PlanKey* key;  // Owned by `index_`.
    std::shared_ptr<const Plan> plan;
    int64_t bytes;
  };

  const PlanCacheLimits limits_;
  mutable std::mutex mutex_;  // Guards all below.
  std::list<Entry> entries_;  // The most recently used is first.
  absl::node_hash_map<PlanKey, std::list<Entry>::iterator> index_;
  PlanCacheStats stats_;
};

}  // namespace sardine::kernels::plan
