#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/service/model_choice.h"

namespace sardine::service {

class AttentionService;

// What there is to call: each model's service, and attention. It is there before they are, so that
// the ports can answer while the models load. Thread-safe.
class ModelRegistry {
 public:
  // Ends the loading. Call it once, with services that outlive the registry.
  void Open(std::vector<Service*> models, AttentionService* attention);
  // Unavailable until then. The methods below are for afterwards.
  absl::Status Loaded() const;

  std::span<Service* const> all() const { return models_; }
  AttentionService& attention() const { return *attention_; }

  // The model or adapter with that name. With no name, the first model that is made for `job`,
  // which is one of JobsOf's, or else the first that can do it, or else the first.
  // FailedPrecondition if there is none at all. A model that has a default adapter then answers
  // with that.
  absl::StatusOr<std::shared_ptr<ModelChoice>> Choose(std::string_view name,
                                                      std::string_view job = "") const;
  // All that can be chosen. A model's adapters follow it, but its default one comes before it.
  std::vector<std::shared_ptr<ModelChoice>> List() const;

 private:
  // These two are constant once `open_` is set.
  std::vector<Service*> models_;
  AttentionService* attention_ = nullptr;
  std::atomic<bool> open_ = false;
};

}  // namespace sardine::service
