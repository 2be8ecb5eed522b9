set(sources
  attention.cu attention_general.cu attention_schedule.cc context.cc cuda_backend.cc
  device_plans.cc device_weights.cc draws.cc experts.cu gpu_attention.cc matmul.cu rowwise.cu
  sampler.cu staging.cu step_runner.cc transfer.cc)
# The emulator in tests/ compiles the same files.
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY SARDINE_CUDA_SOURCES ${sources})

sardine_library(no_cuda SOURCES no_cuda.cc DEPS sardine::backend)
if(SARDINE_HAS_CUDA)
  sardine_library(cuda SOURCES ${sources} DEPS sardine::backend)
  target_include_directories(sardine_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
else()
  add_library(sardine::cuda ALIAS sardine_no_cuda)
endif()
