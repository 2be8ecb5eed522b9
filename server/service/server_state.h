#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/service/authenticator.h"
#include "server/service/health.h"
#include "server/service/model_registry.h"

namespace sardine::service {

class Admin;

// How a request ended.
struct Outcome {
  std::string_view protocol;
  std::string_view route;  // As the client wrote it.
  std::string_view request_id;
  std::string code;  // The protocol's own.
  bool failed = false;
};

// What gRPC and HTTP share, so that they cannot disagree.
struct ServerState {
  Authenticator auth;
  // Hears of each request that ends, on any thread. It must not block.
  std::function<void(const Outcome&)> on_outcome = [](const Outcome&) {};
  ModelRegistry models;
  Health health{models};
  Admin* admin = nullptr;  // Null unless there are admin keys.
};

}  // namespace sardine::service
