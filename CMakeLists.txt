cmake_minimum_required(VERSION 3.25)
project(sardine VERSION 0.1.0 LANGUAGES C CXX)

option(SARDINE_SERVER "Build the sardine command, which needs gRPC" ON)
option(SARDINE_TESTS "Build the tests" OFF)
option(SARDINE_BENCH "Build the benchmarks" OFF)
option(SARDINE_WERROR "Treat warnings as errors" OFF)
set(SARDINE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

include(cmake/Compiler.cmake)
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)

add_subdirectory(kernels)
add_subdirectory(engine)
if(SARDINE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
