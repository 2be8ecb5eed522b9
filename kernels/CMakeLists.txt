find_package(hwy CONFIG REQUIRED)

# These end up in a shared library too.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
# No fuzzer's input steers a kernel, and tracing their comparisons would slow the tests down.
if(SARDINE_SANITIZE MATCHES "fuzzer")
  add_compile_options(-fno-sanitize=fuzzer-no-link)
endif()

sardine_library(base
  SOURCES base/arena.cc base/dtype.cc base/status.cc
  DEPS absl::status absl::statusor absl::strings Threads::Threads)
target_include_directories(sardine_base PUBLIC include)

# From a call's arguments to a plan. It runs no kernel.
sardine_library(plan
  SOURCES attention/placement.cc attention/plan.cc attention/plan_band.cc attention/plan_cache.cc
          attention/plan_neighborhood.cc attention/problem.cc attention/read_mask.cc
          attention/read_tile_lists.cc attention/tensors.cc
  DEPS sardine::base absl::node_hash_map)

sardine_library(backend
  SOURCES attention/shared_splits.cc host_backend.cc quantize.cc sampling.cc synthetic.cc
  DEPS sardine::plan
  PRIVATE_DEPS absl::flat_hash_map)

sardine_library(reference
  SOURCES reference/reference_attention.cc reference/reference_backend.cc
          reference/reference_sampler.cc self_check.cc
  DEPS sardine::backend)

sardine_library(integer
  SOURCES cpu/integer/integer_kernels.cc cpu/integer/neon.cc cpu/integer/panel.cc
          cpu/integer/x86.cc
  DEPS sardine::backend)

sardine_library(cpu
  SOURCES cpu/attention_runner.cc cpu/cpu_attention.cc cpu/cpu_backend.cc cpu/expert_mixer.cc
          cpu/packed_matrix.cc cpu/products.cc cpu/sampler.cc cpu/simd/kernel_set.cc
          cpu/thread_pool.cc
  DEPS sardine::backend sardine::integer absl::function_ref
  PRIVATE_DEPS hwy::hwy)
# It includes itself once for each instruction set.
set_source_files_properties(cpu/simd/kernel_set.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Highway's portable target converts a NaN lane to an integer with a cast, as the instructions do.
if(SARDINE_SANITIZE)
  set_source_files_properties(cpu/simd/kernel_set.cc PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=float-cast-overflow)
endif()

add_subdirectory(cuda)

# The attention library, less the choice of a real or an emulated GPU, which a program makes.
sardine_library(operator
  SOURCES attention/dispatcher.cc attention/gpu_trial.cc attention/kernel_choice.cc
          attention/mask_matrix.cc attention/merge.cc attention/pack.cc
  DEPS sardine::plan
  PRIVATE_DEPS sardine::cpu sardine::reference)

include(${PROJECT_SOURCE_DIR}/cmake/Package.cmake)
