sardine_test(emulated_gpu_test
  SOURCES attention_faults_test.cc cuda_backends.cc emulator_test.cc full_size_test.cc
          gpu_attention_test.cc kernel_faults_test.cc steps_test.cc
  DEPS backend_suite sardine::attention_calls sardine::emulated_cuda)
target_include_directories(emulated_gpu_test BEFORE PRIVATE ../../emulator/include)
# In two halves, so that they can run side by side.
add_test(NAME emulated_gpu_test_2 COMMAND emulated_gpu_test --gtest_brief=1)
set_tests_properties(emulated_gpu_test PROPERTIES
  ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0" COST 100)
set_tests_properties(emulated_gpu_test_2 PROPERTIES
  ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=1" COST 100 TIMEOUT 900)

sardine_test(gpu_test
  SOURCES cuda_backends.cc full_size_test.cc needs_gpu.cc
  DEPS backend_suite sardine::attention_calls sardine::cuda)
if(SARDINE_HAS_CUDA)
  target_sources(gpu_test PRIVATE gpu_attention_test.cc)
  target_include_directories(gpu_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
set_tests_properties(gpu_test PROPERTIES SKIP_RETURN_CODE 77)
