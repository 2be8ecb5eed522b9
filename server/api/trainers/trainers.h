// The routes by which trainers change a server, as vLLM and SGLang have them. See docs/training.md.
#pragma once

#include <string>
#include <vector>

#include "server/api/route.h"

namespace sardine::api::trainers {

// Each is for admin keys alone.
std::vector<Route> Routes();

// The part of vLLM's configuration that TRL reads, to choose how it sends its weights.
absl::StatusOr<std::string> ServerInfo(const GetRequest& request);

}  // namespace sardine::api::trainers
