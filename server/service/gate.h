// What the two protocols share, so that they cannot disagree: who may call, what there is to call,
// and how the server is doing. It is there before the model, for health to answer during loading.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/api_keys.h"

namespace sardine::service {

class AttentionService;
class Service;

struct Services {
  std::vector<Service*> models;
  AttentionService* attention = nullptr;

  // The model with that name. With no name, the first that is made for `job`, which is one of
  // JobsOf's, or else the first that can do it, or else the first. FailedPrecondition if there is
  // none at all.
  absl::StatusOr<Service*> Choose(std::string_view name, std::string_view job = "") const;
};

// How a request ended.
struct Outcome {
  std::string_view protocol;
  std::string_view route;  // As the client wrote it.
  std::string_view request_id;
  std::string code;  // The protocol's own.
  bool failed = false;
};

// Thread-safe.
class Gate {
 public:
  // `keys` must outlive it. `on_outcome` must not block.
  explicit Gate(const net::ApiKeys& keys, std::function<void(const Outcome&)> on_outcome = nullptr)
      : keys_(keys), on_outcome_(std::move(on_outcome)) {}

  // What sets a caller apart from others, or the reason to refuse it: a hash of its key and of its
  // certificate, which is empty if the server asks for none.
  absl::StatusOr<std::string> TenantOf(std::string_view authorization,
                                       std::string_view certificate) const;
  // Whether the server can tell a caller with that certificate from any other that it lets in.
  bool HasOtherTenants(std::string_view certificate) const;

  void Report(const Outcome& outcome) const;

  // Ends the loading. Call it once, with services that outlive the gate.
  void Open(Services services);
  // Unavailable until then.
  absl::StatusOr<const Services*> services() const;

  // From now on readiness fails. It is the services that refuse new work.
  void Withdraw() { withdrawn_ = true; }

  // Fails if only a restart may help.
  absl::Status Liveness() const;
  // Fails unless the server wants new requests.
  absl::Status Readiness() const;
  // The same for attention, which does not care how the model is doing.
  absl::Status AttentionReadiness() const;

 private:
  const net::ApiKeys& keys_;
  const std::function<void(const Outcome&)> on_outcome_;
  Services services_;  // Constant once `open_` is set.
  std::atomic<bool> open_ = false;
  std::atomic<bool> withdrawn_ = false;
};

}  // namespace sardine::service
