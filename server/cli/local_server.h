#pragma once

#include <memory>

#include "engine/runtime.h"
#include "server/cli/log.h"
#include "server/cli/settings.h"
#include "server/grpc/grpc_server.h"
#include "server/http/api.h"
#include "server/http/http_server.h"
#include "server/metrics/model_metrics.h"
#include "server/metrics/server_metrics.h"
#include "server/service/attention_service.h"
#include "server/service/gate.h"
#include "server/service/service.h"

namespace sardine {

// The whole stack, from a model's files to its ports. The ports come first, so that health is
// answered while the model loads.
class LocalServer {
 public:
  // All three must outlive it.
  LocalServer(const Settings& settings, const ApiKeys& keys, const Log& log);

  // One of these two comes first. `tls` must outlive the server, and is null for none.
  absl::Status Listen(std::unique_ptr<Listener> grpc, std::unique_ptr<Listener> http,
                      const Tls* tls);
  absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectInProcess();

  // Fetches the model if need be, loads it, and starts to serve.
  absl::Status Load(const Environment& environment);
  // Null if there is no model.
  const Runtime* runtime() const { return runtime_.get(); }

  // Fails readiness, and goes on serving.
  void Withdraw();
  // Refuses new requests too, gives those in hand until `timeout` to be answered, and closes the
  // ports. Says whether they all were.
  bool Drain(Clock::duration timeout);

 private:
  absl::Status LoadModel(const Environment& environment, int threads);
  Executor::Forward ObservedSteps();
  std::string Scrape() const;

  const Settings& settings_;
  const Log& log_;
  const std::shared_ptr<PlanCache> plans_;
  const std::shared_ptr<ModelMetrics> model_metrics_;
  ServerMetrics server_metrics_;
  CoreSharing cores_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<Service> service_;
  std::unique_ptr<AttentionService> attention_;
  Gate gate_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<Api> api_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace sardine
