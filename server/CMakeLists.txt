add_compile_definitions(SARDINE_VERSION="${PROJECT_VERSION}")

# These need no gRPC, so that the sanitizers can run them.
sardine_library(service
  SOURCES service/attention_calls.cc service/attention_service.cc service/checks.cc
          service/core_sharing.cc service/reply_builder.cc service/score_job.cc service/service.cc
          service/service_generate.cc service/service_jobs.cc service/types.cc service/validate.cc
          service/vector_jobs.cc service/work_queue.cc
  DEPS sardine::operator sardine::runtime)

sardine_library(settings
  SOURCES cli/host.cc cli/settings.cc
  DEPS sardine::runtime)

sardine_library(listener
  SOURCES net/listener.cc
  DEPS sardine::files)

add_subdirectory(http)

if(NOT SARDINE_SERVER)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

sardine_library(grpc
  SOURCES grpc/attention_methods.cc grpc/call.cc grpc/convert.cc grpc/grpc_server.cc
          grpc/wire_limits.cc
  DEPS sardine::listener sardine::service
  PRIVATE_DEPS sardine::proto gRPC::grpc++_reflection)

add_subdirectory(cli)
