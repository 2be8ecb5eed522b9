#pragma once

#include <vector>

#include "server/api/route.h"

namespace sardine::api::page {

// Adds the web page at /, the files that it loads under /page/, and the steps that it draws.
std::vector<Route> WithPage(std::vector<Route> routes);

}  // namespace sardine::api::page
