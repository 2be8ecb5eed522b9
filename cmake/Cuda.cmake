# Sets SARDINE_HAS_CUDA, and enables the language, if a toolkit that we can use is found.

set(SARDINE_HAS_CUDA OFF CACHE INTERNAL "")
if(NOT SARDINE_CUDA OR SARDINE_DEFER_CUDA)
  return()
endif()

# The toolkit's installer does not put nvcc on the path.
find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin)
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE version)
endif()
if(NOT version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
  message(STATUS "No CUDA Toolkit 12 or later: building for the CPU alone")
  return()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
if(DEFINED CMAKE_CUDA_ARCHITECTURES)
  # The builder has chosen.
elseif(NOT "$ENV{CUDAARCHS}" STREQUAL "")
  # CMake reads the variable only in the first configuration that has CUDA.
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS} CACHE STRING "The GPUs to compile for")
elseif(SARDINE_EVERY_GPU)
  # Any other GPU from sm_90 on compiles the PTX. Toolkits know Blackwell from 12.8 on.
  set(architectures 80-real 86-real 89-real 90)
  if(known MATCHES "sm_120\n")
    list(APPEND architectures 100-real 120-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPUs to compile for")
else()
  # For this machine's GPUs, or else those that it had last, or else for sm_80 with PTX, which any
  # later GPU can run. Each configuration looks again, since a card or its driver may have come.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE gpus ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" gpus "${gpus}")
  set(architectures "")
  foreach(gpu IN LISTS gpus)
    string(REPLACE "." "" gpu ${gpu})
    if(gpu LESS 80 OR NOT known MATCHES "sm_${gpu}\n")
      set(gpu 80)
    endif()
    list(APPEND architectures ${gpu})
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  if(architectures)
    set(SARDINE_GPUS ${architectures} CACHE INTERNAL "")
  elseif(NOT SARDINE_GPUS)
    set(SARDINE_GPUS 80)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${SARDINE_GPUS})
endif()

# Whatever those are, kernels/cuda/hopper is compiled for sm_90a, whose code no other GPU runs, and
# kernels/cuda/fp8 for sm_89 and later. A build of PTX alone has no machine code for them either.
set(real ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER real EXCLUDE REGEX "-virtual$")
if(NOT real)
  set(only -virtual)
endif()
set(SARDINE_HOPPER_ARCHITECTURES 90a${only})
set(SARDINE_FP8_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER SARDINE_FP8_ARCHITECTURES INCLUDE REGEX "^(9|1[0-9])[0-9]")
list(APPEND SARDINE_FP8_ARCHITECTURES 89${only})

enable_language(CUDA)
set(SARDINE_HAS_CUDA ON CACHE INTERNAL "")
# The static runtime loads the driver only if there is one, so the binary starts anywhere.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Debian 12's CMake does not know it.
# --fmad=false is nvcc's -ffp-contract=off.
set(flags --fmad=false --expt-relaxed-constexpr)
# With it, the emulator, compute-sanitizer and ncu name source lines. It doubles the kernels' size.
if(NOT SARDINE_EVERY_GPU)
  list(APPEND flags -lineinfo)
endif()
if(SARDINE_WERROR)
  list(APPEND flags --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
