add_library(emulated_nccl MODULE mesh.cc nccl.cc)
set_target_properties(emulated_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2)
target_include_directories(emulated_nccl PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(emulated_nccl SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
sardine_test_code(emulated_nccl)

# Lets an emulated program find the stand-in, and the stand-in the emulator. Unlike a RUNPATH, an
# RPATH is searched before LD_LIBRARY_PATH, which may have the real library.
function(sardine_emulate_nccl program)
  get_target_property(type ${program} TYPE)
  if(NOT type STREQUAL "EXECUTABLE")
    return()
  endif()
  add_dependencies(${program} emulated_nccl)
  set_property(TARGET ${program} APPEND PROPERTY BUILD_RPATH $<TARGET_FILE_DIR:emulated_nccl>)
  target_link_options(${program} PRIVATE
    LINKER:--disable-new-dtags,--dynamic-list=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.txt)
endfunction()
