#include "server/service/clear_caches_job.h"

#include "engine/vision/encoder.h"

namespace sardine::service {

absl::StatusOr<Demand> ClearCachesJob::Check(const engine::ModelInfo& /*model*/) {
  return Demand();
}

absl::Status ClearCachesJob::Start(Call& call) {
  const std::optional<uint64_t> tenant = request().tenant;
  if (const auto variant = call.variant(); variant != nullptr && variant->pictures != nullptr) {
    variant->pictures->ClearCache(tenant);
  }
  const auto cleared = [open = call.shared_from_this(), tenant] {
    if (!tenant) open->context().model.plans.Clear();
    open->Post({});  // The reply must not be sent from the engine's thread.
  };
  call.ClearPrefixCache(cleared, tenant);
  return absl::OkStatus();
}

void ClearCachesJob::OnEvent(Call& call, engine::Event /*event*/) {
  if (call.End()) Send({});
}

}  // namespace sardine::service
