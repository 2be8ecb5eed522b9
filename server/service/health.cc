#include "server/service/health.h"

#include "base/status.h"
#include "server/service/service.h"

namespace sardine::service {

absl::Status Health::Liveness() const {
  if (!models_.Loaded().ok()) return absl::OkStatus();
  for (const Service* service : models_.all()) RETURN_IF_ERROR(service->Progress());
  return absl::OkStatus();
}

absl::Status Health::Readiness() const {
  RETURN_IF_ERROR(AttentionReadiness());
  RETURN_IF_ERROR(Liveness());
  for (const Service* service : models_.all()) {
    if (service->gate().asleep()) return absl::UnavailableError("a model is asleep");
  }
  return absl::OkStatus();
}

absl::Status Health::AttentionReadiness() const {
  if (withdrawn_) return absl::UnavailableError("the server is shutting down");
  return models_.Loaded();
}

}  // namespace sardine::service
