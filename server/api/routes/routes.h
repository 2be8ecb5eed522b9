#pragma once

#include <vector>

#include "server/api/route.h"

namespace sardine::api {

// Those of every dialect, and the web page's. Health and metrics are the router's own.
std::vector<Route> AllRoutes();

}  // namespace sardine::api
