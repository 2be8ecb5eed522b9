find_package(benchmark CONFIG REQUIRED)

add_executable(kernel_bench kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE sardine::cpu benchmark::benchmark)

add_executable(perplexity perplexity.cc)
target_link_libraries(perplexity PRIVATE sardine::cpu sardine::runtime)

add_executable(grammar_bench grammar_bench.cc)
target_link_libraries(grammar_bench PRIVATE sardine::grammar)

include(host_bench.cmake)

if(NOT SARDINE_HAS_CUDA)
  return()
endif()
add_library(gpu_bench_main OBJECT gpu_bench.cc gpu_clock.cc gpu_steps.cc gpu_sweep.cc gpu_tiles.cu)
target_link_libraries(gpu_bench_main PUBLIC sardine::model sardine::cuda)
target_include_directories(gpu_bench_main SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
add_library(gpu_hopper_tiles OBJECT gpu_hopper_tiles.cu)
set_target_properties(gpu_hopper_tiles PROPERTIES CUDA_ARCHITECTURES ${SARDINE_HOPPER_ARCHITECTURES})
target_link_libraries(gpu_hopper_tiles PRIVATE sardine::plan)
target_sources(gpu_bench_main INTERFACE $<TARGET_OBJECTS:gpu_hopper_tiles>)
# See gpu_clock.cc.
target_link_options(gpu_bench_main INTERFACE
  LINKER:--wrap=cudaLaunchKernelExC LINKER:--wrap=cudaGraphLaunch)
add_executable(gpu_bench)
target_link_libraries(gpu_bench PRIVATE gpu_bench_main)
if(TARGET emulator)
  add_executable(emulated_gpu_bench ${PROJECT_SOURCE_DIR}/tests/emulator/from_environment.cc)
  target_link_libraries(emulated_gpu_bench PRIVATE gpu_bench_main)
  sardine_emulate(emulated_gpu_bench)
endif()
