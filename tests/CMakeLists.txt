find_package(GTest CONFIG REQUIRED)
# Clang before 22 has no macros that say so.
if(SARDINE_SANITIZE MATCHES "thread")
  add_compile_definitions(SARDINE_TSAN)
elseif(SARDINE_SANITIZE)
  add_compile_definitions(SARDINE_ASAN)
endif()
# What the sanitizers build.
add_custom_target(all_tests)
add_custom_target(threaded_tests)

sardine_library(test_support
  SOURCES support/status_for_tsan.cc support/temp_dir.cc
  DEPS sardine::backend GTest::gmock)

# What every backend must pass. A program adds its own AllBackends().
add_library(backend_suite OBJECT
  engine/invariance_test.cc kernels/backend_fixture.cc kernels/coded_test.cc
  kernels/handles_test.cc  kernels/operations_test.cc
  kernels/paged_attention_test.cc kernels/quantized_test.cc kernels/sampling_test.cc
  kernels/recurrence_test.cc kernels/saved_work_test.cc kernels/adapter_cases.cc
  kernels/adapter_test.cc kernels/picture_attention_test.cc)
sardine_test_code(backend_suite)
target_link_libraries(backend_suite PUBLIC
  sardine::engine sardine::model sardine::reference sardine::test_support)

sardine_test(kernels_test THREADED SHARDS 2
  SOURCES kernels/cpu_work_test.cc kernels/dtype_test.cc kernels/host_backends.cc
          kernels/int16_test.cc kernels/quantize_test.cc kernels/self_check_test.cc base/arena_test.cc
          base/thread_pool_test.cc base/topology_test.cc kernels/many_cores_test.cc
          kernels/stream_trial_test.cc kernels/cpu_adapter_test.cc
  DEPS backend_suite sardine::cpu)

add_executable(integer_check kernels/integer/integer_check.cc)
target_link_libraries(integer_check PRIVATE sardine::integer)
add_test(NAME integer_check COMMAND integer_check)
add_dependencies(all_tests integer_check)

sardine_library(attention_calls
  SOURCES kernels/attention/calls.cc
  DEPS sardine::backend sardine::operator sardine::test_support)
sardine_test_code(sardine_attention_calls)

sardine_test(attention_test THREADED
  SOURCES kernels/attention/masks_test.cc kernels/attention/operator_test.cc
          kernels/attention/pack_test.cc kernels/attention/plan_test.cc
          kernels/attention/refusals_test.cc
  DEPS sardine::attention_calls sardine::cpu)

if(SARDINE_HAS_CUDA)
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit)
  find_program(CUOBJDUMP_PROGRAM cuobjdump HINTS ${toolkit})
  if(CUOBJDUMP_PROGRAM)
    add_subdirectory(emulator)
  else()
    message(STATUS "No cuobjdump: building no GPU emulator")
  endif()
  add_subdirectory(kernels/cuda)
endif()

sardine_test(scheduler_test SHARDS 2
  SOURCES engine/cache/cache_layout_test.cc engine/scheduler/window_test.cc
          engine/scheduler/ngram_drafter_test.cc engine/scheduler/scheduler_test.cc
          engine/scheduler/simulation_test.cc engine/scheduler/step_cost_test.cc
          engine/scheduler/fairness_test.cc engine/scheduler/snapshot_test.cc
  DEPS sardine::scheduler)

sardine_library(shares_rig
  SOURCES engine/shares_rig.cc
  DEPS sardine::model sardine::test_support)
sardine_test_code(sardine_shares_rig)

sardine_test(shares_test SHARDS 2
  SOURCES engine/shares_test.cc engine/shares_plan_test.cc
  DEPS sardine::adapters sardine::cpu sardine::reference sardine::shares_rig)

sardine_test(admission_test SHARDS 2
  SOURCES engine/admission/overload_test.cc
  DEPS sardine::admission)

sardine_test(base_test THREADED
  SOURCES base/portable_math_test.cc base/shared_limit_test.cc base/url_test.cc base/utf8_test.cc
          base/work_queue_test.cc
  DEPS sardine::files sardine::url)

sardine_test(engine_test THREADED
  SOURCES base/error_details_test.cc base/json_test.cc base/json_writer_test.cc
           engine/forced_drafts_test.cc
           engine/memory_plan_test.cc engine/slow_masks_test.cc engine/step_history_test.cc
          engine/model/checkpoint_test.cc engine/model/config_test.cc engine/overflow_test.cc
          engine/live_weights_test.cc engine/executor_test.cc
  DEPS sardine::reference sardine::runtime sardine::tiny_tokenizer)

add_executable(weights_driver engine/model/weights_driver.cc)
target_link_libraries(weights_driver PRIVATE sardine::cpu sardine::formats)

add_subdirectory(arithmetic)
add_subdirectory(engine/grammar)
add_subdirectory(engine/group)
add_subdirectory(engine/hub)
add_subdirectory(engine/image)
add_subdirectory(engine/text)
add_subdirectory(engine/text/chat)
add_subdirectory(engine/vision)

add_subdirectory(server)
add_subdirectory(server/images)
add_subdirectory(fuzz EXCLUDE_FROM_ALL)
