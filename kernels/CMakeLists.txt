find_package(hwy CONFIG REQUIRED)

# These end up in a shared library too.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
# No fuzzer's input steers a kernel, and tracing their comparisons would slow the tests down.
if(SARDINE_SANITIZE MATCHES "fuzzer")
  add_compile_options(-fno-sanitize=fuzzer-no-link)
endif()

sardine_library(backend
  SOURCES coding.cc dtype.cc host_backend.cc int16.cc pieces.cc quantize.cc random_codes.cc
          sampling.cc synthetic.cc
  DEPS sardine::base
  PRIVATE_DEPS absl::flat_hash_map)
target_include_directories(sardine_backend PUBLIC include)

# From a call's arguments to a plan. It runs no kernel.
sardine_library(plan
  SOURCES plan/placement.cc plan/plan.cc plan/plan_band.cc plan/plan_cache.cc
          plan/plan_neighborhood.cc plan/problem.cc plan/read_mask.cc plan/read_tile_lists.cc
          plan/shared_splits.cc plan/tensors.cc
  DEPS sardine::backend absl::node_hash_map
  PRIVATE_DEPS absl::flat_hash_map)

sardine_library(reference
  SOURCES reference/probe.cc reference/reference_attention.cc reference/reference_backend.cc
          reference/reference_recurrence.cc reference/reference_sampler.cc reference/self_check.cc
  DEPS sardine::plan)

sardine_library(integer
  SOURCES cpu/integer/integer_kernels.cc cpu/integer/neon.cc cpu/integer/panel.cc
          cpu/integer/x86.cc
  DEPS sardine::backend)

sardine_library(cpu
  SOURCES cpu/adapter_runner.cc cpu/attention_runner.cc cpu/cpu_attention.cc cpu/cpu_backend.cc
          cpu/expert_mixer.cc cpu/products.cc cpu/recurrence_runner.cc cpu/sampler.cc
          cpu/simd/kernel_set.cc cpu/simd/packed_adapter.cc cpu/simd/packed_matrix.cc
          cpu/stream_trial.cc cpu/work_split.cc
  DEPS sardine::integer sardine::plan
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
  SOURCES attention/alibi.cc attention/dispatcher.cc attention/gpu_trial.cc
          attention/kernel_choice.cc attention/mask_matrix.cc attention/merge.cc attention/pack.cc
  DEPS sardine::plan
  PRIVATE_DEPS sardine::cpu sardine::reference)

include(${PROJECT_SOURCE_DIR}/cmake/Package.cmake)

if(SARDINE_PYTHON)
  add_subdirectory(python)
endif()
