sardine_library(files
  SOURCES files/file.cc files/json.cc
  DEPS sardine::base absl::function_ref nlohmann_json::nlohmann_json)
add_subdirectory(model/hub)

add_subdirectory(text)
