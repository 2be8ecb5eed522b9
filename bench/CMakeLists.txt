find_package(benchmark CONFIG REQUIRED)

add_executable(kernel_bench kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE sardine::cpu benchmark::benchmark)
