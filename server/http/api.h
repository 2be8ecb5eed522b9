// The routes of docs/http.md over the service. It knows no socket.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/exchange.h"
#include "server/net/site_policy.h"
#include "server/service/gate.h"

namespace sardine::http {

class JsonWorkers;
struct Route;

// Thread-safe.
class Api : public HttpHandler {
 public:
  // `gate` must outlive this, and its services every responder's callback. `metrics` gives the text
  // of /metrics without waiting.
  Api(const service::Gate& gate, std::function<std::string()> metrics);
  // Requests that are still open may get no reply.
  ~Api() override;

  // Before the first request.
  void SetSitePolicy(net::SitePolicy sites) { sites_ = std::move(sites); }

  std::string ReplyFields(const HttpRequest& header) const override;
  std::optional<ApiError> Screen(const HttpRequest& header) override;
  // Returns at once, however large the body is.
  void Handle(HttpRequest request, const std::shared_ptr<Responder>& responder) override;
  void OnEnd(const HttpRequest& header, int status) override;

 private:
  std::optional<ApiError> CheckSite(const HttpRequest& header) const;
  // Gives the caller's tenant, or the reason to refuse it.
  absl::StatusOr<std::string> Admit(const HttpRequest& header) const;
  absl::StatusOr<std::string> Describe(const service::Services& services,
                                       const HttpRequest& request) const;
  void Start(const Route& route, const service::Services& services, HttpRequest request,
             std::string tenant, const std::shared_ptr<Responder>& responder);

  const service::Gate& gate_;
  net::SitePolicy sites_;
  const std::function<std::string()> metrics_;
  const std::shared_ptr<JsonWorkers> workers_;
  const int64_t created_;  // In Unix time.
  std::atomic<uint64_t> next_id_;
};

}  // namespace sardine::http
