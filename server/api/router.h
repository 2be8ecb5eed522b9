#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/local_api.h"
#include "server/api/route.h"
#include "server/net/site_policy.h"
#include "server/service/server_state.h"

namespace sardine::api {

// What every HTTP request goes through: the checks of its site and key, health and metrics, and the
// choice of its route and model. It knows no socket and no dialect. Thread-safe.
class Router : public LocalApi {
 public:
  // `state` must outlive this, and its services every responder's callback. `metrics` gives the
  // text of /metrics without waiting.
  Router(std::vector<Route> routes, const service::ServerState& state,
         std::function<std::string()> metrics);
  // Requests that are still open may get no reply.
  ~Router() override;

  // Before the first request.
  void SetSitePolicy(net::SitePolicy sites) { sites_ = std::move(sites); }

  http::ErrorFormat ErrorFormatOf(const http::HttpRequest& header) const override;
  std::string ReplyFields(const http::HttpRequest& header) const override;
  uint64_t TenantOf(const http::HttpRequest& header) const override;
  std::optional<http::HttpError> Screen(const http::HttpRequest& header) override;
  // Returns at once, however large the body is.
  void HandleRecorded(http::HttpRequest request, const std::shared_ptr<http::Responder>& responder,
                      std::shared_ptr<service::Recorder> recorder) override;
  void OnEnd(const http::HttpRequest& header, int status) override;

 private:
  // Null if there is none.
  const Route* Find(std::string_view path) const;
  std::optional<http::HttpError> CheckSite(const http::HttpRequest& header) const;
  // Says who the caller is, or why it is refused.
  absl::StatusOr<service::ClientInfo> Admit(const http::HttpRequest& header) const;
  // Answers health or metrics.
  void Monitor(std::string_view path, http::Responder& responder) const;
  void Get(const Route& route, const http::HttpRequest& request, const service::ClientInfo& client,
           http::Responder& responder) const;
  void Post(const Route& route, http::HttpRequest request, service::ClientInfo client,
            const std::shared_ptr<http::Responder>& responder,
            std::shared_ptr<service::Recorder> recorder);

  void Change(const ChangeHandler& handler, http::HttpRequest request,
              const service::ClientInfo& client, const std::shared_ptr<http::Responder>& responder);

  const std::vector<Route> routes_;
  const service::ServerState& state_;
  net::SitePolicy sites_;
  const std::function<std::string()> metrics_;
  const std::shared_ptr<JsonWorkers> workers_;
  const int64_t started_;  // In Unix time.
  std::atomic<uint64_t> next_id_;
};

}  // namespace sardine::api
