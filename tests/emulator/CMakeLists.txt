# Objects and not an archive, since they take the place of CUDA's runtime whatever the link order.
add_library(emulator OBJECT
  arithmetic.cc barriers.cc bulk_copies.cc driver.cc global_memory.cc global_races.cc grid.cc
  memory_instructions.cc ordering.cc parser.cc program.cc runtime.cc shared_memory.cc streams.cc
  warp.cc warp_instructions.cc wgmma.cc wgmma_registers.cc)
target_link_libraries(emulator PUBLIC sardine::backend)
target_include_directories(emulator SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# The loops over a warp's lanes are meant for the vectorizer.
target_compile_options(emulator PRIVATE -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # With its default tuning GCC copies a row in pieces of 16 bytes, which stalls the next load.
  target_compile_options(emulator PRIVATE -march=x86-64-v3 -mtune=skylake-avx512)
endif()

add_subdirectory(nccl)

# Links a program's CUDA code over the emulator, and leaves its PTX where the emulator looks.
function(sardine_emulate program)
  target_link_libraries(${program} PRIVATE sardine::cuda emulator)
  set_target_properties(${program} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  sardine_emulate_nccl(${program})
  add_custom_command(TARGET ${program} POST_BUILD
    COMMAND ${CUOBJDUMP_PROGRAM} -ptx $<TARGET_FILE:${program}> > $<TARGET_FILE:${program}>.ptx)
endfunction()

if(SARDINE_SERVER)
  add_executable(sardine_emulated from_environment.cc)
  target_link_libraries(sardine_emulated PRIVATE sardine_cli)
  sardine_emulate(sardine_emulated)
endif()

if(SARDINE_PYTHON)
  set_target_properties(emulator PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(emulator PRIVATE -fno-semantic-interposition)
  sardine_python_module(emulated_python_module python-emulated from_environment.cc)
  sardine_emulate(emulated_python_module)
endif()
