sardine_test(emulated_gpu_test
  SOURCES cuda_backends.cc emulator_test.cc full_size_test.cc kernel_faults_test.cc
          steps_test.cc
  DEPS backend_suite sardine::emulated_cuda)
target_include_directories(emulated_gpu_test BEFORE PRIVATE ../../emulator/include)
# In two halves, so that they can run side by side.
add_test(NAME emulated_gpu_test_2 COMMAND emulated_gpu_test --gtest_brief=1)
set_tests_properties(emulated_gpu_test PROPERTIES
  ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0" COST 100)
set_tests_properties(emulated_gpu_test_2 PROPERTIES
  ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=1" COST 100 TIMEOUT 900)

sardine_test(gpu_test
  SOURCES cuda_backends.cc full_size_test.cc needs_gpu.cc
  DEPS backend_suite sardine::cuda)
set_tests_properties(gpu_test PROPERTIES SKIP_RETURN_CODE 77)
