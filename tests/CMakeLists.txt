find_package(GTest CONFIG REQUIRED)

sardine_library(test_support
  SOURCES support/temp_dir.cc
  DEPS sardine::base GTest::gmock)

sardine_test(files_test
  SOURCES engine/files/json_test.cc
  DEPS sardine::files)
add_subdirectory(engine/hub)

add_subdirectory(engine/text)
