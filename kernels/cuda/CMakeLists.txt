file(GLOB found CONFIGURE_DEPENDS *.cu *.cc)
list(FILTER found EXCLUDE REGEX no_cuda)
if(SARDINE_HAS_CUDA)
  sardine_library(cuda
    SOURCES ${found}
    DEPS sardine::plan)
  target_include_directories(sardine_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()

sardine_library(no_cuda SOURCES no_cuda.cc DEPS sardine::plan)
if(NOT SARDINE_HAS_CUDA)
  add_library(sardine::cuda ALIAS sardine_no_cuda)
endif()
