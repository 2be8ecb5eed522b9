sardine_test(service_test THREADED SHARDS 2
  SOURCES cli/foreign_flags_test.cc cli/settings_test.cc service/input_processor_test.cc
          service/attention_service_test.cc service/time_slicer_test.cc
          service/jobs_test.cc service/service_test.cc service/shaped_replies_test.cc
          service/soak_test.cc
  DEPS sardine::attention_calls sardine::reference sardine::service sardine::settings
       sardine::tiny_tokenizer)

sardine_test(http_test THREADED
  SOURCES api/api_test.cc api/dialects_test.cc api/errors_test.cc api/trainers_test.cc
          batch/batch_test.cc
          http/http_server_test.cc net/site_policy_test.cc verify/verify_test.cc
  DEPS sardine::http sardine::reference sardine::tiny_tokenizer sardine::verify)

add_subdirectory(tools)

sardine_test(bench_test
  SOURCES bench/replies_test.cc bench/requests_test.cc bench/runs_test.cc
  DEPS sardine::bench)

if(SARDINE_SERVER)
  sardine_test(grpc_test
    SOURCES grpc/grpc_test.cc
    DEPS sardine::grpc sardine::proto sardine::reference sardine::tiny_tokenizer)

  # It replaces operator new, as the sanitizers do.
  if(NOT SARDINE_SANITIZE)
    sardine_test(memory_test
      SOURCES memory/counted_heap_test.cc memory/failing_new.cc memory/refused_allocation_test.cc
      DEPS sardine::api sardine::grpc sardine::http sardine::proto sardine::reference
           sardine::tiny_tokenizer)
  endif()
endif()
