# The same tests run on a GPU and on the emulator.
add_library(gpu_suite OBJECT
  cuda_backends.cc full_size_test.cc gpu_attention_test.cc scaled_kv_test.cc suite_attention_test.cc
  suite_group_test.cc suite_overlap_test.cc suite_products_test.cc suite_sampler_test.cc)
target_link_libraries(gpu_suite PUBLIC backend_suite sardine::attention_calls)
target_include_directories(gpu_suite SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_options(gpu_suite INTERFACE LINKER:--wrap=cudaMalloc,--wrap=cudaFree)
sardine_test_code(gpu_suite)

sardine_test(gpu_test
  SOURCES needs_gpu.cc real_gpu_choice.cc
  DEPS backend_suite gpu_suite sardine::cuda)
set_tests_properties(gpu_test PROPERTIES SKIP_RETURN_CODE 77)

if(NOT TARGET emulator)
  return()
endif()
sardine_test(emulated_gpu_test SHARDS 4
  SOURCES emulated_gpu_choice.cc attention_faults_test.cc attention_work_test.cc context_test.cc
          emulator_hopper_test.cc emulator_layouts_test.cc emulator_test.cc every_kernel_test.cc
          kernel_faults_test.cc live_changes_test.cc products_test.cc runtime_test.cc
          sampler_test.cc steps_ahead_test.cc steps_test.cc
  DEPS backend_suite gpu_suite)
sardine_emulate(emulated_gpu_test)

# The engine's tests take only the first backend. These few take Hopper's too.
set(crowds QuantizedInvariance.InACrowd*:RecurrentInvariance.InACrowd*:*/Invariance.InACrowd*/70)
add_test(NAME emulated_gpu_test_hopper
  COMMAND emulated_gpu_test --gtest_brief=1 --gtest_filter=${crowds})
set_tests_properties(emulated_gpu_test_hopper PROPERTIES
  TIMEOUT 900 ENVIRONMENT EMULATED_GPU_SM=90 FAIL_REGULAR_EXPRESSION "SKIPPED|PASSED  \\] 0 ")
add_subdirectory(group)
