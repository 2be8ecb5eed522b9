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

# For code that no step and no token waits for. -O1 takes a third less time to compile. It is not
# -O0, since the linker may take this target's copy of a template for the whole program.
function(sardine_cold_code target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# Tests are compiled at -O1: they spend their time in the libraries.
function(sardine_test_code target)
  target_compile_options(${target} PRIVATE -O1)
endfunction()

# sardine_test(name [THREADED] [SHARDS count] SOURCES ... DEPS ...)
# One GoogleTest program, in which a skipped test is a failure. TSan runs those that are THREADED.
# The shards of a long one run side by side, and first.
function(sardine_test name)
  cmake_parse_arguments(ARG "THREADED" "SHARDS" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  sardine_test_code(${name})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} sardine::test_support GTest::gmock_main)
  add_dependencies(all_tests ${name})
  if(NOT ARG_SHARDS)
    set(ARG_SHARDS 1)
  endif()
  foreach(shard RANGE 1 ${ARG_SHARDS})
    set(test ${name})
    if(ARG_SHARDS GREATER 1)
      set(test ${name}_${shard})
    endif()
    math(EXPR index "${shard} - 1")
    add_test(NAME ${test} COMMAND ${name} --gtest_brief=1)
    set_tests_properties(${test} PROPERTIES
      TIMEOUT 900 COST ${ARG_SHARDS} FAIL_REGULAR_EXPRESSION "\\[  SKIPPED \\]"
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${ARG_SHARDS};GTEST_SHARD_INDEX=${index}")
    if(ARG_THREADED)
      set_tests_properties(${test} PROPERTIES LABELS threaded)
      add_dependencies(threaded_tests ${name})
    endif()
  endforeach()
endfunction()
