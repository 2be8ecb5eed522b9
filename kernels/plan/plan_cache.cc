#include "kernels/plan/plan_cache.h"

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::plan {
namespace {

int64_t BytesOf(const PlanKey& key, const Plan& plan) {
  const MaskPattern& pattern = key.pattern;
  return sizeof(key) + 2 * BytesIn(key.query_lengths) + BytesIn(key.offsets) +
         BytesIn(pattern.dense.words) + BytesIn(pattern.listed.starts) +
         BytesIn(pattern.listed.entries) + sizeof(plan) + plan.Bytes();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> PlanCache::Get(const PlanKey& key,
                                                           const PlanLimits& limits) {
  std::unique_lock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    ++stats_.hits;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->plan;
  }
  ++stats_.misses;
  lock.unlock();  // A large plan holds up nobody else's.
  ASSIGN_OR_RETURN(Plan made, MakePlan(key, limits));
  auto plan = std::make_shared<const Plan>(std::move(made));
  const int64_t bytes = BytesOf(key, *plan);
  if (limits_.entries == 0 || bytes > limits_.bytes) return plan;

  lock.lock();
  const auto [slot, is_new] = index_.try_emplace(key);
  if (!is_new) return plan;
  while (stats_.entries == limits_.entries || stats_.bytes + bytes > limits_.bytes) {
    --stats_.entries;
    stats_.bytes -= entries_.back().bytes;
    ++stats_.evictions;
    index_.erase(index_.find(*entries_.back().key));
    entries_.pop_back();
  }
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

}  // namespace sardine::kernels::plan
