# Flags that every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Most of the time for a source goes into the headers that all of them include, so each target's
# sources are compiled as one file. Its #include lines have whole paths, which __FILE__ must not show.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>)

# A fused multiply-add rounds once and an unfused one twice. If the compiler chose between them,
# a row's bits could depend on which loop computed it.
set(flags -ffp-contract=off -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
# A char has a sign on x86, where most tests run, and text must be read alike everywhere.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  list(APPEND flags -fsigned-char)
endif()
# GCC 12 reports overlapping copies inside std::string's operator+ that cannot happen.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND flags -Wno-restrict)
endif()
# GCC takes a source in a unity file for a header, and then objects to its private types.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND flags -Wno-subobject-linkage)
endif()
if(SARDINE_WERROR)
  list(APPEND flags -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
add_link_options(LINKER:--as-needed)

# The sanitizers bring false warnings, as GCC's manual says, so warnings are left to other builds.
if(SARDINE_SANITIZE)
  add_compile_options(-fsanitize=${SARDINE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -w)
  add_link_options(-fsanitize=${SARDINE_SANITIZE})
endif()

# With paths made relative, any checkout on the machine shares one cache.
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
