#pragma once

#include <string>

#include "server/api/route.h"

namespace sardine::api::page {

// GET /steps?model=NAME&after=NUMBER: a model's latest steps, as the caller's tenant may see them.
absl::StatusOr<std::string> Steps(const GetRequest& request);

}  // namespace sardine::api::page
