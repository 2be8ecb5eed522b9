find_package(hwy CONFIG REQUIRED)

sardine_library(base
  SOURCES base/arena.cc base/dtype.cc base/status.cc
  DEPS absl::status absl::statusor absl::strings Threads::Threads)

sardine_library(attention
  SOURCES attention/plan.cc attention/plan_cache.cc
  DEPS sardine::base absl::node_hash_map)

sardine_library(backend
  SOURCES host_backend.cc sampling.cc synthetic.cc
  DEPS sardine::attention
  PRIVATE_DEPS absl::flat_hash_map)

sardine_library(reference
  SOURCES reference/reference_backend.cc reference/reference_sampler.cc self_check.cc
  DEPS sardine::backend)

sardine_library(cpu
  SOURCES cpu/attention_runner.cc cpu/cpu_backend.cc cpu/packed_matrix.cc cpu/sampler.cc
          cpu/simd/kernel_set.cc cpu/thread_pool.cc
  DEPS sardine::backend absl::function_ref
  PRIVATE_DEPS hwy::hwy)

add_subdirectory(cuda)
