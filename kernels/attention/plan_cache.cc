#include "kernels/attention/plan_cache.h"

namespace sardine {
namespace {

int64_t BytesOf(const PlanKey& key, const Plan& plan) {
  return sizeof(key) + 2 * key.query_lengths.size() * sizeof(int32_t) + sizeof(plan) +
         plan.tiles.capacity() * sizeof(QueryTile) + plan.runs.capacity() * sizeof(KeyRun);
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::Get(const PlanKey& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    ++stats_.hits;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->plan;
  }
  ++stats_.misses;
  auto plan = std::make_shared<const Plan>(MakePlan(key));
  const int64_t bytes = BytesOf(key, *plan);
  if (limits_.entries == 0 || bytes > limits_.bytes) return plan;

  while (stats_.entries == limits_.entries || stats_.bytes + bytes > limits_.bytes) {
    --stats_.entries;
    stats_.bytes -= entries_.back().bytes;
    ++stats_.evictions;
    index_.erase(index_.find(*entries_.back().key));
    entries_.pop_back();
  }
  const auto slot = index_.try_emplace(key).first;
  entries_.push_front({&slot->first, plan, bytes});
  slot->second = entries_.begin();
  ++stats_.entries;
  stats_.bytes += bytes;
  return plan;
}

void PlanCache::Clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  index_.clear();
  stats_.entries = 0;
  stats_.bytes = 0;
}

PlanCacheStats PlanCache::Stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

}  // namespace sardine
