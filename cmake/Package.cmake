# The attention library as users get it: one shared library with the kernels and CUDA's runtime
# inside, the headers in kernels/include, and a CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(sardine_attention SHARED attention/attention.cc)
add_library(sardine::attention ALIAS sardine_attention)
set_target_properties(sardine_attention PROPERTIES
  EXPORT_NAME attention
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(sardine_attention PUBLIC cxx_std_20)
target_include_directories(sardine_attention PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(sardine_attention
  PUBLIC absl::status absl::statusor
  PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,sardine_operator> sardine::cpu sardine::cuda)
# A program may have a CUDA runtime of its own.
target_link_options(sardine_attention PRIVATE
  LINKER:--no-undefined LINKER:--exclude-libs,libcudart_static.a LINKER:-z,relro,-z,now)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sardine)
file(WRITE ${PROJECT_BINARY_DIR}/sardineConfig.cmake [[
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/sardineTargets.cmake)
]])
write_basic_package_version_file(${PROJECT_BINARY_DIR}/sardineConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(TARGETS sardine_attention EXPORT sardineTargets
        LIBRARY COMPONENT attention NAMELINK_COMPONENT development)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT sardineTargets NAMESPACE sardine:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/sardineConfig.cmake
              ${PROJECT_BINARY_DIR}/sardineConfigVersion.cmake
        DESTINATION ${package_folder})
