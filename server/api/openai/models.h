#pragma once

#include "server/api/route.h"

namespace sardine::api::openai {

// GET /v1/models, and /v1/models/NAME
absl::StatusOr<std::string> Models(const GetRequest& request);

}  // namespace sardine::api::openai
