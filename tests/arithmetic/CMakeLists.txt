add_executable(golden_bits
  function_cases.cc golden_bits.cc made_up.cc model_cases.cc picture_cases.cc sampler_cases.cc)
sardine_test_code(golden_bits)
target_link_libraries(golden_bits PRIVATE sardine::cpu sardine::resize sardine::tower)
add_test(NAME golden_bits COMMAND golden_bits ${CMAKE_CURRENT_SOURCE_DIR}/golden.txt)
add_test(NAME golden_bits_on_many_threads
  COMMAND golden_bits ${CMAKE_CURRENT_SOURCE_DIR}/golden.txt 1 3 7 64 256)
add_dependencies(all_tests golden_bits)
