#pragma once

#include <atomic>

#include "absl/status/status.h"
#include "server/service/model_registry.h"

namespace sardine::service {

// The answers to liveness and readiness probes. Thread-safe.
class Health {
 public:
  // `models` must outlive it.
  explicit Health(const ModelRegistry& models) : models_(models) {}

  // From now on readiness fails. It is the services that refuse new work.
  void Withdraw() { withdrawn_ = true; }

  // Fails if only a restart may help.
  absl::Status Liveness() const;
  // Fails unless the server wants new requests.
  absl::Status Readiness() const;
  // The same for attention, which does not care how the model is doing.
  absl::Status AttentionReadiness() const;

 private:
  const ModelRegistry& models_;
  std::atomic<bool> withdrawn_ = false;
};

}  // namespace sardine::service
