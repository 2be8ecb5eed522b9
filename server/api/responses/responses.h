// OpenAI's Responses API.
#pragma once

#include <vector>

#include "server/api/route.h"

namespace sardine::api::responses {

// They share one store of responses, which starts empty.
std::vector<Route> Routes();

}  // namespace sardine::api::responses
