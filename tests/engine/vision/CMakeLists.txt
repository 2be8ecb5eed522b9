sardine_library(made_up_tower
  SOURCES made_up_tower.cc
  DEPS sardine::vision)
sardine_test_code(sardine_made_up_tower)

sardine_test(vision_test THREADED
  SOURCES encoder_test.cc tower_config_test.cc
  DEPS sardine::cpu sardine::made_up_tower)

# Lets tests/e2e/test_vision_towers.py see a picture's vectors.
add_executable(tower_driver tower_driver.cc)
target_link_libraries(tower_driver PRIVATE sardine::cpu sardine::processors sardine::vision)
