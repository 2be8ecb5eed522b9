add_compile_definitions(SARDINE_VERSION="${PROJECT_VERSION}")

# These two need no gRPC, so that the sanitizers can run them.
sardine_library(service
  SOURCES service/attention_calls.cc service/attention_service.cc service/core_sharing.cc
          service/reply_builder.cc service/service.cc service/types.cc service/validate.cc
          service/work_queue.cc
  DEPS sardine::operator sardine::runtime)

sardine_library(settings
  SOURCES cli/host.cc cli/settings.cc
  DEPS sardine::runtime)

if(NOT SARDINE_SERVER)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

sardine_library(grpc
  SOURCES grpc/attention_methods.cc grpc/call.cc grpc/convert.cc grpc/grpc_server.cc
          grpc/listener.cc grpc/wire_limits.cc
  DEPS sardine::service
  PRIVATE_DEPS sardine::proto gRPC::grpc++_reflection)

# The tests link these objects a second time, with an emulated GPU.
add_library(sardine_cli OBJECT
  cli/client.cc cli/explain.cc cli/local_server.cc cli/log.cc cli/main.cc cli/mask_picture.cc
  cli/serve.cc)
target_link_libraries(sardine_cli PUBLIC
  sardine::cpu sardine::grpc sardine::hub sardine::proto sardine::settings
  absl::str_format CLI11::CLI11 spdlog::spdlog)

add_executable(sardine)
target_link_libraries(sardine PRIVATE sardine_cli sardine::cuda)
