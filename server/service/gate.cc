#include "server/service/gate.h"

#include "kernels/base/status.h"
#include "server/service/service.h"

namespace sardine {

void Gate::Report(const Outcome& outcome) const {
  if (on_outcome_) on_outcome_(outcome);
}

void Gate::Open(Services services) {
  SARDINE_CHECK(!open_);
  services_ = services;
  open_ = true;
}

absl::StatusOr<Services> Gate::services() const {
  if (!open_) return absl::UnavailableError("the model is still loading");
  return services_;
}

absl::Status Gate::Liveness() const {
  if (!open_ || services_.inference == nullptr) return absl::OkStatus();
  return services_.inference->Progress();
}

absl::Status Gate::Readiness() const {
  RETURN_IF_ERROR(AttentionReadiness());
  return Liveness();
}

absl::Status Gate::AttentionReadiness() const {
  if (withdrawn_) return absl::UnavailableError("the server is shutting down");
  return services().status();
}

}  // namespace sardine
