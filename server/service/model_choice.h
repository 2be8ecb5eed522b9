#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "server/service/served_model.h"

namespace sardine::service {

class Service;

// What one request's `model` names: a served model, or one of its adapters. A reply takes its name
// and its fingerprint from here. Thread-safe.
class ModelChoice {
 public:
  using OnBind = std::function<void(const std::string& fingerprint)>;

  // `model` is the service's. With an empty `adapter` it is the base.
  ModelChoice(Service& service, const ServedModel& model, std::string adapter,
              std::string fingerprint)
      : service_(service),
        model_(model),
        adapter_(std::move(adapter)),
        fingerprint_(std::move(fingerprint)) {}

  Service& service() const { return service_; }
  const ServedModel& model() const { return model_; }
  const std::string& adapter() const { return adapter_; }
  const std::string& name() const { return adapter_.empty() ? model_.name : adapter_; }

  // Of the variant that answers the request. Until it has one, of that which was current when it
  // was chosen.
  std::string fingerprint() const {
    const std::scoped_lock lock(mutex_);
    return fingerprint_;
  }
  bool bound() const {
    const std::scoped_lock lock(mutex_);
    return bound_;
  }

  // Before the request is run. `changed` hears of it if the fingerprint becomes another.
  void OnChange(OnBind changed) { changed_ = std::move(changed); }

  // For the service, before the request's first reply.
  void Bind(const std::string& fingerprint) {
    if (changed_ && fingerprint != this->fingerprint()) changed_(fingerprint);
    const std::scoped_lock lock(mutex_);
    fingerprint_ = fingerprint;
    bound_ = true;
  }

 private:
  Service& service_;
  const ServedModel& model_;
  const std::string adapter_;
  OnBind changed_;
  mutable std::mutex mutex_;  // Guards the rest.
  std::string fingerprint_;
  bool bound_ = false;
};

}  // namespace sardine::service
