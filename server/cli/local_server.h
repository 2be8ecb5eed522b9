#pragma once

#include <memory>

#include "engine/runtime.h"
#include "server/cli/log.h"
#include "server/cli/settings.h"
#include "server/grpc/grpc_server.h"
#include "server/http/api.h"
#include "server/http/http_server.h"
#include "server/service/service.h"

namespace sardine {

// The whole stack, from a model's files to its ports. With no model, it has no runtime and no
// service.
struct LocalServer {
  absl::Status StartHttp(std::unique_ptr<Listener> listener);
  // Fails health and new requests on both ports, and gives those in hand until `timeout` to be
  // answered. Says whether they all were.
  bool Drain(Clock::duration timeout);

  std::shared_ptr<PlanCache> plans;
  std::unique_ptr<CoreSharing> cores = std::make_unique<CoreSharing>();
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<Service> service;
  std::unique_ptr<AttentionService> attention;
  std::unique_ptr<GrpcServer> grpc;
  std::unique_ptr<Api> api;  // Null until StartHttp, as is the next.
  std::unique_ptr<HttpServer> http;
};

// Fetches the model if need be, and loads it. `listener` is for gRPC, and may be null. `log`
// must outlive the server.
absl::StatusOr<LocalServer> StartLocalServer(const Settings& settings,
                                             const Environment& environment,
                                             std::unique_ptr<Listener> listener, const Log& log);

}  // namespace sardine
