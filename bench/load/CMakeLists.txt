# The load harness. This part knows no socket, so that the sanitizers can run it.
sardine_library(load
  SOURCES chart.cc driver.cc event_stream.cc openai.cc options.cc page.cc report.cc report_json.cc
          report_text.cc request_file.cc sweep.cc target.cc workload.cc
  DEPS sardine::files
  PRIVATE_DEPS sardine::json_writer sardine::text absl::str_format)

if(SARDINE_SERVER)
  find_package(CURL 7.87 REQUIRED)
  sardine_library(load_command
    SOURCES command.cc grpc_target.cc http_target.cc
    DEPS sardine::load
    PRIVATE_DEPS sardine::proto CURL::libcurl)
endif()
