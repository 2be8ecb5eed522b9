sardine_library(made_up_tower
  SOURCES made_up_tower.cc
  DEPS sardine::vision)
sardine_test_code(sardine_made_up_tower)

sardine_test(vision_test THREADED
  SOURCES encoder_test.cc tower_config_test.cc
  DEPS sardine::cpu sardine::made_up_tower)

# It joins each program that has backends to test.
add_library(tower_suite OBJECT tower_test.cc)
sardine_test_code(tower_suite)
target_link_libraries(tower_suite PUBLIC
  sardine::made_up_tower sardine::reference sardine::test_support)
foreach(program kernels_test gpu_test emulated_gpu_test)
  if(TARGET ${program})
    target_link_libraries(${program} PRIVATE tower_suite)
  endif()
endforeach()

# Lets tests/e2e/test_vision_towers.py see a picture's vectors.
add_executable(tower_driver tower_driver.cc)
target_link_libraries(tower_driver PRIVATE sardine::cpu sardine::processors sardine::vision)
