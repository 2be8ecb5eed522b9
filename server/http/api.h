// The routes of docs/http.md over the service. It knows no socket.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/exchange.h"

namespace sardine {

class Fields;
class JsonWorkers;
class Service;
struct Job;

// Thread-safe.
class Api {
 public:
  // `service` is null if there is no model. It must outlive this and every responder's callback.
  explicit Api(Service* service);
  // Requests that are still open may get no reply.
  ~Api();

  // Returns at once, however large the body is.
  void Handle(HttpRequest request, const std::shared_ptr<Responder>& responder);

  // From now on health fails. It is the service that refuses new work.
  void StopAccepting() { accepting_ = false; }

 private:
  void Health(Responder& responder) const;
  void Describe(std::string_view path, Responder& responder) const;
  void Start(void (*serve)(Fields&, Job&), std::string body,
             const std::shared_ptr<Responder>& responder);

  Service* const service_;
  const std::shared_ptr<JsonWorkers> workers_;
  const int64_t created_;  // In Unix time.
  std::atomic<uint64_t> next_id_;
  std::atomic<bool> accepting_ = true;
};

}  // namespace sardine
