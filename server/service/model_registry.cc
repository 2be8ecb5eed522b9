#include "server/service/model_registry.h"

#include <algorithm>

#include "server/service/checks.h"
#include "server/service/service.h"

namespace sardine::service {

void ModelRegistry::Open(std::vector<Service*> models, AttentionService* attention) {
  SARDINE_CHECK(!open_);
  models_ = std::move(models);
  attention_ = attention;
  open_ = true;
}

absl::Status ModelRegistry::Loaded() const {
  return open_ ? absl::OkStatus() : absl::UnavailableError("the model is still loading");
}

absl::StatusOr<Service*> ModelRegistry::Choose(std::string_view name, std::string_view job) const {
  if (models_.empty()) {
    return absl::FailedPreconditionError("the server was started with --no-model");
  }
  if (name.empty()) {
    return *std::ranges::max_element(models_, {}, [&](const Service* service) {
      const std::vector<std::string_view> jobs = JobsOf(service->model().info);
      return std::ranges::count(jobs, job) * (!jobs.empty() && jobs[0] == job ? 2 : 1);
    });
  }
  std::string names;
  for (Service* service : models_) {
    if (service->model().name == name) return service;
    names += Cat(names.empty() ? "" : ", ", Quote(service->model().name));
  }
  return ErrorDetails::Of(Field("model"), " ", Quote(name), " does not exist; this server has ",
                          names)
      .ToStatus(absl::StatusCode::kNotFound);
}

}  // namespace sardine::service
