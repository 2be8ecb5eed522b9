find_package(benchmark CONFIG REQUIRED)

add_executable(kernel_bench kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE sardine::cpu benchmark::benchmark)

add_executable(perplexity perplexity.cc)
target_link_libraries(perplexity PRIVATE sardine::cpu sardine::model)

add_executable(attention_bench attention_bench.cc)
target_link_libraries(attention_bench PRIVATE sardine::attention sardine::plan)

add_executable(grammar_bench grammar_bench.cc)
target_link_libraries(grammar_bench PRIVATE sardine::grammar)

add_library(gpu_bench_main OBJECT gpu_bench.cc)
target_link_libraries(gpu_bench_main PUBLIC sardine::model)
add_executable(gpu_bench)
target_link_libraries(gpu_bench PRIVATE gpu_bench_main sardine::cuda)
if(TARGET sardine::emulated_cuda)
  add_executable(emulated_gpu_bench)
  target_link_libraries(emulated_gpu_bench PRIVATE gpu_bench_main sardine::emulated_cuda)
endif()
