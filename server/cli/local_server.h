#pragma once

#include <memory>

#include "engine/runtime.h"
#include "server/cli/log.h"
#include "server/cli/settings.h"
#include "server/grpc/grpc_server.h"
#include "server/service/service.h"

namespace sardine {

// The whole stack, from a model's files to gRPC. With no model, it has no runtime and no service.
struct LocalServer {
  std::shared_ptr<PlanCache> plans;
  std::unique_ptr<CoreSharing> cores = std::make_unique<CoreSharing>();
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<Service> service;
  std::unique_ptr<AttentionService> attention;
  std::unique_ptr<GrpcServer> grpc;
};

// Fetches the model if need be, and loads it. `listener` may be null. `log` must outlive the
// server.
absl::StatusOr<LocalServer> StartLocalServer(const Settings& settings,
                                             const Environment& environment,
                                             std::unique_ptr<Listener> listener, const Log& log);

}  // namespace sardine
