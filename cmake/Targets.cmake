# sardine_library(name SOURCES ... [DEPS ...] [PRIVATE_DEPS ...])
# One component: a static library sardine_<name>, known to others as sardine::<name>. DEPS are
# those that its headers show.
function(sardine_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS;PRIVATE_DEPS" ${ARGN})
  add_library(sardine_${name} STATIC ${ARG_SOURCES})
  add_library(sardine::${name} ALIAS sardine_${name})
  target_include_directories(sardine_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(sardine_${name} PUBLIC ${ARG_DEPS} PRIVATE ${ARG_PRIVATE_DEPS})
endfunction()

# sardine_test(name SOURCES ... DEPS ...)
# One GoogleTest program. Tests are compiled at -O1: they spend their time in the libraries.
function(sardine_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_compile_options(${name} PRIVATE -O1)
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} sardine::test_support GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()
