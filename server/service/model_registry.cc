#include "server/service/model_registry.h"

#include <algorithm>

#include "server/service/checks.h"
#include "server/service/service.h"

namespace sardine::service {
namespace {

std::string NamesOf(const std::vector<std::shared_ptr<ModelChoice>>& choices) {
  constexpr size_t kMaxNames = 64;
  std::string names;
  for (size_t i = 0; i < std::min(choices.size(), kMaxNames); ++i) {
    names += Cat(i == 0 ? "" : ", ", Quote(choices[i]->name()));
  }
  if (choices.size() > kMaxNames) names += Cat(" and ", choices.size() - kMaxNames, " more");
  return names;
}

}  // namespace

void ModelRegistry::Open(std::vector<Service*> models, AttentionService* attention) {
  SARDINE_CHECK(!open_);
  models_ = std::move(models);
  attention_ = attention;
  open_ = true;
}

absl::Status ModelRegistry::Loaded() const {
  return open_ ? absl::OkStatus() : absl::UnavailableError("the model is still loading");
}

absl::StatusOr<std::shared_ptr<ModelChoice>> ModelRegistry::Choose(std::string_view name,
                                                                   std::string_view job) const {
  if (models_.empty()) {
    return absl::FailedPreconditionError("the server was started with --no-model");
  }
  if (name.empty()) {
    const Service* best = *std::ranges::max_element(models_, {}, [&](const Service* service) {
      const std::vector<std::string_view> jobs = JobsOf(service->model().info);
      return std::ranges::count(jobs, job) * (!jobs.empty() && jobs[0] == job ? 2 : 1);
    });
    name = best->model().DefaultName();
  }
  for (Service* service : models_) {
    const ServedModel& model = service->model();
    if (model.name != name) continue;
    return std::make_shared<ModelChoice>(*service, model, "", model.Status().fingerprint);
  }
  for (Service* service : models_) {
    for (const engine::AdapterInfo& adapter : service->model().Status().adapters) {
      if (adapter.name != name) continue;
      return std::make_shared<ModelChoice>(*service, service->model(), adapter.name,
                                           adapter.fingerprint);
    }
  }
  return ErrorDetails::Of(Field("model"), " ", Quote(name), " does not exist; this server has ",
                          NamesOf(List()))
      .ToStatus(absl::StatusCode::kNotFound);
}

std::vector<std::shared_ptr<ModelChoice>> ModelRegistry::List() const {
  std::vector<std::shared_ptr<ModelChoice>> all;
  for (Service* service : models_) {
    const ServedModel& model = service->model();
    const engine::WeightsStatus status = model.Status();
    const int64_t first = std::ssize(all);
    all.push_back(std::make_shared<ModelChoice>(*service, model, "", status.fingerprint));
    for (const engine::AdapterInfo& adapter : status.adapters) {
      all.insert(adapter.name == model.default_adapter ? all.begin() + first : all.end(),
                 std::make_shared<ModelChoice>(*service, model, adapter.name, adapter.fingerprint));
    }
  }
  return all;
}

}  // namespace sardine::service
