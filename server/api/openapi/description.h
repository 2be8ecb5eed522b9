#pragma once

#include <string_view>

namespace sardine::api::openapi {

// The text of openapi.json, with the version filled in. The build generates its source.
std::string_view Description();

}  // namespace sardine::api::openapi
