#pragma once

#include <memory>

#include "server/api/router.h"
#include "server/cli/hosted_models.h"
#include "server/cli/log.h"
#include "server/cli/settings.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/metrics/server_metrics.h"
#include "server/service/admin.h"
#include "server/service/attention_service.h"
#include "server/service/server_state.h"

namespace sardine::cli {

// The whole stack, from the models' files to the ports. The ports come first, so that health is
// answered while the models load.
class LocalServer {
 public:
  // All four must outlive it. With no `admin_keys`, nobody can change the server.
  LocalServer(const Settings& settings, const net::ApiKeys& keys, const Log& log,
              const net::ApiKeys* admin_keys = nullptr);

  // At most one of these two comes first. `tls` must outlive the server, and is null for none.
  absl::Status Listen(std::unique_ptr<net::Listener> grpc, std::unique_ptr<net::Listener> http,
                      const net::Tls* tls);
  absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectInProcess();

  // Fetches the models if need be, loads them, and starts to serve.
  absl::Status Load(const Environment& environment);
  const HostedModels& models() const { return models_; }
  api::LocalApi& api() { return router_; }

  // Fails readiness, and goes on serving.
  void Withdraw();
  // Refuses new requests too, gives those in hand until `timeout` to be answered, and closes the
  // ports. Says whether they all were.
  bool Drain(engine::Clock::duration timeout);

 private:
  std::string Scrape() const;

  const Settings& settings_;
  const Log& log_;
  const std::shared_ptr<kernels::plan::PlanCache> plans_;
  metrics::ServerMetrics server_metrics_;
  service::CoreSharing cores_;
  HostedModels models_;
  std::unique_ptr<service::AttentionService> attention_;
  service::ServerState state_;
  std::unique_ptr<service::Admin> admin_;
  std::unique_ptr<rpc::GrpcServer> grpc_;
  api::Router router_;
  std::unique_ptr<http::HttpServer> http_;
};

}  // namespace sardine::cli
