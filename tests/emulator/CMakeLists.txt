find_package(Boost CONFIG REQUIRED COMPONENTS context)

sardine_library(emulator
  SOURCES block.cc global_memory.cc global_races.cc instructions.cc runtime.cc shared_memory.cc
  DEPS sardine::base
  PRIVATE_DEPS Boost::context)

# The product's own CUDA sources. The stand-in headers come before the checkout's root.
get_property(sources GLOBAL PROPERTY SARDINE_CUDA_SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
sardine_library(emulated_cuda SOURCES ${sources} DEPS sardine::emulator sardine::backend)
target_include_directories(sardine_emulator PRIVATE include)
target_include_directories(sardine_emulated_cuda BEFORE PUBLIC include)

if(SARDINE_SERVER)
  add_executable(sardine_emulated from_environment.cc)
  target_link_libraries(sardine_emulated PRIVATE sardine_cli sardine::emulated_cuda)
endif()
