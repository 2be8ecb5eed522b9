#pragma once

#include "server/service/attention_service.h"
#include "server/service/service.h"

namespace sardine {

// What a gRPC server translates to. Both must outlive it.
struct Services {
  Service* inference;  // Null if there is no model.
  AttentionService& attention;
};

inline absl::Status NoModelError() {
  return absl::FailedPreconditionError("the server was started with --no-model");
}

}  // namespace sardine
