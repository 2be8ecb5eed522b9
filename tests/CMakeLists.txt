find_package(GTest CONFIG REQUIRED)

sardine_library(test_support
  SOURCES support/temp_dir.cc
  DEPS sardine::base GTest::gmock)

sardine_test(kernels_test
  SOURCES kernels/attention_test.cc kernels/backend_fixture.cc kernels/dtype_test.cc
          kernels/operations_test.cc kernels/plan_test.cc kernels/sampling_test.cc
          kernels/thread_pool_test.cc
  DEPS sardine::cpu sardine::reference)

sardine_test(scheduler_test
  SOURCES engine/scheduler/scheduler_test.cc engine/scheduler/simulation_test.cc
  DEPS sardine::scheduler)

sardine_test(engine_test
  SOURCES engine/files/json_test.cc engine/invariance_test.cc engine/memory_plan_test.cc
          engine/model/checkpoint_test.cc engine/model/config_test.cc
  DEPS sardine::cpu sardine::runtime)

add_subdirectory(engine/hub)
add_subdirectory(engine/text)

sardine_test(service_test
  SOURCES server/service_test.cc server/settings_test.cc
  DEPS sardine::reference sardine::service sardine::settings sardine::tiny_tokenizer)

if(SARDINE_SERVER)
  sardine_test(grpc_test
    SOURCES server/grpc_test.cc
    DEPS sardine::grpc sardine::proto sardine::reference sardine::tiny_tokenizer)
endif()
