# Adds kernels that only some GPUs can run to the backend, compiled for architectures of their own.
function(sardine_special_kernels name architectures)
  add_library(sardine_${name}_kernels OBJECT ${ARGN})
  set_target_properties(sardine_${name}_kernels PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  # GCC otherwise remarks, of each kernel that takes a tensor map, on an ABI change of GCC 4.6.
  target_compile_options(sardine_${name}_kernels PRIVATE -Xcompiler=-Wno-psabi)
  target_link_libraries(sardine_${name}_kernels PRIVATE sardine::plan)
  target_sources(sardine_cuda PRIVATE $<TARGET_OBJECTS:sardine_${name}_kernels>)
endfunction()

if(SARDINE_HAS_CUDA)
  sardine_library(cuda
    SOURCES attention.cu attention_general.cu attention_schedule.cc band_packing.cc context.cc
            cuda_backend.cc device_adapters.cc device_group.cc device_plans.cc device_weights.cc
            experts.cu gather.cu gpu_attention.cc head_products.cu hopper/tensor_map.cc launch.cc
            low_rank.cu matmul.cc matmul_passes.cu matmul_plain.cu matmul_quantized.cu
            nccl_communicators.cc nccl_library.cc placeholders.cu recurrence.cu rowwise.cu
            sampler.cu sampling_requests.cc shard_vote.cc staging.cu step_attention.cc
            step_experts.cc step_graphs.cc step_products.cc step_runner.cc step_samples.cc
            transfer.cc
    DEPS sardine::plan)
  target_include_directories(sardine_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  sardine_special_kernels(hopper "${SARDINE_HOPPER_ARCHITECTURES}"
    hopper/attention.cu hopper/product_launch.cu hopper/products.cu)
  sardine_special_kernels(fp8 "${SARDINE_FP8_ARCHITECTURES}" fp8/products.cu)
endif()

sardine_library(no_cuda SOURCES no_cuda.cc DEPS sardine::plan)
if(NOT SARDINE_HAS_CUDA)
  add_library(sardine::cuda ALIAS sardine_no_cuda)
endif()
