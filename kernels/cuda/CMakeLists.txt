file(GLOB found CONFIGURE_DEPENDS *.cu *.cc hopper/*.cc fp8/*.cc)
list(FILTER found EXCLUDE REGEX no_cuda)
file(GLOB found_hopper CONFIGURE_DEPENDS hopper/*.cu)
file(GLOB found_fp8 CONFIGURE_DEPENDS fp8/*.cu)

# Adds kernels that only some GPUs can run to the backend, compiled for architectures of their own.
function(sardine_special_kernels name architectures)
  if(NOT ARGN)
    return()
  endif()
  add_library(sardine_${name}_kernels OBJECT ${ARGN})
  set_target_properties(sardine_${name}_kernels PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  # GCC otherwise remarks, of each kernel that takes a tensor map, on an ABI change of GCC 4.6.
  target_compile_options(sardine_${name}_kernels PRIVATE -Xcompiler=-Wno-psabi)
  target_link_libraries(sardine_${name}_kernels PRIVATE sardine::plan)
  target_sources(sardine_cuda PRIVATE $<TARGET_OBJECTS:sardine_${name}_kernels>)
endfunction()

if(SARDINE_HAS_CUDA)
  sardine_library(cuda
    SOURCES ${found}
    DEPS sardine::plan)
  target_include_directories(sardine_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  sardine_special_kernels(hopper "${SARDINE_HOPPER_ARCHITECTURES}" ${found_hopper})
  sardine_special_kernels(fp8 "${SARDINE_FP8_ARCHITECTURES}" ${found_fp8})
endif()

sardine_library(no_cuda SOURCES no_cuda.cc DEPS sardine::plan)
if(NOT SARDINE_HAS_CUDA)
  add_library(sardine::cuda ALIAS sardine_no_cuda)
endif()
