# The load harness. This part knows no socket, so that the sanitizers can run it.
sardine_library(bench
  SOURCES chart.cc driver.cc event_stream.cc openai.cc options.cc page.cc report.cc report_json.cc
          report_text.cc request_file.cc sweep.cc target.cc workload.cc
  DEPS sardine::backend sardine::files sardine::url
  PRIVATE_DEPS absl::str_format)

if(SARDINE_SERVER)
  find_package(CURL 7.87 REQUIRED)
  sardine_library(bench_command
    SOURCES command.cc grpc_target.cc http_target.cc
    DEPS sardine::bench
    PRIVATE_DEPS sardine::net sardine::proto CURL::libcurl)
endif()
