add_compile_definitions(SARDINE_VERSION="${PROJECT_VERSION}")

find_package(OpenSSL 3 REQUIRED)

# These need no gRPC, so that the sanitizers can run them.
sardine_library(net
  SOURCES net/api_keys.cc net/key_file.cc net/listener.cc net/request_id.cc net/site_policy.cc
          net/tls.cc
  DEPS sardine::files sardine::url OpenSSL::SSL)

add_subdirectory(images)
add_subdirectory(tools)

sardine_library(service
  SOURCES service/admin.cc service/apply_change.cc service/open_call.cc service/variant_gate.cc
          service/attention_calls.cc service/attention_service.cc service/authenticator.cc
          service/checks.cc service/clear_caches_job.cc service/client_info.cc
          service/core_sharing.cc service/detokenize_job.cc service/embed_job.cc
          service/generate_job.cc service/generation_size.cc service/health.cc
          service/input_processor.cc service/model_registry.cc service/multi_input.cc
          service/output_processor.cc service/output_spec.cc service/pooling_inputs.cc
          service/chat_pictures.cc service/classify_job.cc service/prompt_reporter.cc
          service/recorder.cc service/rerank_job.cc service/score_job.cc service/service.cc
          service/time_slicer.cc service/tokenize_job.cc service/types.cc
  DEPS sardine::images sardine::net sardine::operator sardine::runtime sardine::tools)

sardine_library(settings
  SOURCES cli/config_file.cc cli/foreign_flag_table.cc cli/foreign_flags.cc cli/host.cc
          cli/setting_specs.cc cli/settings.cc
  DEPS sardine::net sardine::runtime)
sardine_cold_code(sardine_settings)

add_subdirectory(api)
add_subdirectory(http)
add_subdirectory(bench)

sardine_library(batch
  SOURCES batch/batch_run.cc batch/dispatch.cc batch/input_file.cc batch/input_scan.cc
          batch/line_reader.cc batch/repeat_finder.cc batch/result_reader.cc batch/results_file.cc
          batch/task.cc batch/transcript_json.cc
  DEPS sardine::api
  PRIVATE_DEPS absl::flat_hash_set)

sardine_library(verify
  SOURCES verify/claim.cc verify/json_difference.cc verify/judge.cc verify/result_index.cc
          verify/verify_run.cc
  DEPS sardine::batch)

if(SARDINE_SERVER OR SARDINE_TESTS)
  # Its CMake package would want the libraries of a web server too, which we do not use.
  pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
  sardine_library(metrics
    SOURCES metrics/key_metrics.cc metrics/model_metrics.cc metrics/server_metrics.cc
    DEPS sardine::service PkgConfig::prometheus)
endif()

if(NOT SARDINE_SERVER)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

sardine_library(grpc
  SOURCES grpc/admin_methods.cc
          grpc/attention_methods.cc grpc/call.cc grpc/convert.cc grpc/convert_chat.cc
          grpc/credentials.cc grpc/endpoint.cc grpc/grpc_server.cc grpc/reflection.cc
          grpc/wire_limits.cc
  DEPS sardine::service
  PRIVATE_DEPS sardine::proto)

add_subdirectory(cli)
