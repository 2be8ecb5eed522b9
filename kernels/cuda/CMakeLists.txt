if(SARDINE_HAS_CUDA)
  sardine_library(cuda
    SOURCES attention.cu attention_general.cu attention_schedule.cc band_packing.cc context.cc
            cuda_backend.cc device_adapters.cc device_plans.cc device_weights.cc experts.cu
            gpu_attention.cc head_products.cu low_rank.cu matmul.cu recurrence.cu rowwise.cu
            sampler.cu sampling_requests.cc staging.cu step_attention.cc step_runner.cc transfer.cc
    DEPS sardine::plan)
  target_include_directories(sardine_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()

sardine_library(no_cuda SOURCES no_cuda.cc DEPS sardine::plan)
if(NOT SARDINE_HAS_CUDA)
  add_library(sardine::cuda ALIAS sardine_no_cuda)
endif()
