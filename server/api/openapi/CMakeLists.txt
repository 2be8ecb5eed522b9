set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openapi.json)
file(READ openapi.json description)
string(REGEX REPLACE "\n *" "" description "${description}")
string(CONFIGURE "${description}" description @ONLY)
file(CONFIGURE OUTPUT description.cc @ONLY CONTENT [[
// Generated from server/api/openapi/openapi.json.
#include "server/api/openapi/description.h"

std::string_view sardine::api::openapi::Description() { return R"json(@description@)json"; }
]])
sardine_library(openapi SOURCES ${CMAKE_CURRENT_BINARY_DIR}/description.cc)
