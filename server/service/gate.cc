#include "server/service/gate.h"

#include <algorithm>

#include "base/status.h"
#include "server/service/checks.h"
#include "server/service/service.h"

namespace sardine::service {

absl::StatusOr<Service*> Services::Choose(std::string_view name, std::string_view job) const {
  if (models.empty())
    return absl::FailedPreconditionError("the server was started with --no-model");
  if (name.empty()) {
    return *std::ranges::max_element(models, {}, [&](const Service* service) {
      const std::vector<std::string_view> jobs = JobsOf(service->model().facts);
      return std::ranges::count(jobs, job) * (!jobs.empty() && jobs[0] == job ? 2 : 1);
    });
  }
  std::string names;
  for (Service* service : models) {
    if (service->model().name == name) return service;
    names += Cat(names.empty() ? "" : ", ", Quote(service->model().name));
  }
  return absl::NotFoundError(
      Cat("model ", Quote(name), " does not exist; this server has ", names));
}

absl::StatusOr<std::string> Gate::TenantOf(std::string_view authorization,
                                           std::string_view certificate) const {
  ASSIGN_OR_RETURN(const std::string key, keys_.Check(authorization));
  return net::Sha256(Cat(key, certificate));
}

bool Gate::HasOtherTenants(std::string_view certificate) const {
  return !certificate.empty() || keys_.size() > 1;
}

void Gate::Report(const Outcome& outcome) const {
  if (on_outcome_) on_outcome_(outcome);
}

void Gate::Open(Services services) {
  SARDINE_CHECK(!open_);
  services_ = std::move(services);
  open_ = true;
}

absl::StatusOr<const Services*> Gate::services() const {
  if (!open_) return absl::UnavailableError("the model is still loading");
  return &services_;
}

absl::Status Gate::Liveness() const {
  if (!open_) return absl::OkStatus();
  for (const Service* service : services_.models) RETURN_IF_ERROR(service->Progress());
  return absl::OkStatus();
}

absl::Status Gate::Readiness() const {
  RETURN_IF_ERROR(AttentionReadiness());
  return Liveness();
}

absl::Status Gate::AttentionReadiness() const {
  if (withdrawn_) return absl::UnavailableError("the server is shutting down");
  return services().status();
}

}  // namespace sardine::service
