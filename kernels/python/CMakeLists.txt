# The native part of the Python package. pip builds it through pyproject.toml. Any other build leaves
# a package that can be imported in its folder `python`.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module GLOBAL)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
nanobind_build_library(nanobind-static AS_SYSINCLUDE)
target_compile_options(nanobind-static PRIVATE -w)

add_library(python_bindings OBJECT
  native/arguments.cc native/engine.cc native/module.cc native/results.cc)
target_link_libraries(python_bindings PUBLIC nanobind-static sardine::operator ${CMAKE_DL_LIBS})
set_target_properties(python_bindings PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(python_bindings PRIVATE NB_DOMAIN=sardine)

# Makes the package in `folder` of the build. A test links a second one to the GPU emulator.
function(sardine_python_module target folder)
  set(package ${PROJECT_BINARY_DIR}/${folder}/sardine_attention)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE python_bindings sardine::cuda)
  # PyTorch has a CUDA runtime of its own, and other modules have other releases of abseil.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME _native PREFIX "" SUFFIX ${SARDINE_MODULE_SUFFIX}
    LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/src/sardine_attention/*.*)
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME name)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${package})
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endfunction()

set(SARDINE_MODULE_SUFFIX ${NB_SUFFIX} CACHE INTERNAL "")
sardine_python_module(python_module python)

if(SKBUILD)
  # The wheel carries its own abseil and Highway. An RPATH, unlike a RUNPATH, also serves the
  # libraries that those load.
  set_target_properties(python_module PROPERTIES INSTALL_RPATH $ORIGIN/libs)
  target_link_options(python_module PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS python_module DESTINATION sardine_attention COMPONENT python)
  install(CODE "set(module \"$<TARGET_FILE:python_module>\")" COMPONENT python)
  install(SCRIPT CopyLibraries.cmake COMPONENT python)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses
          COMPONENT python)
endif()
