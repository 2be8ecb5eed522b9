# What CPack makes: a Debian package for each component, in the build folder.

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/BeforePacking.cmake)
set(CPACK_POST_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/AfterPacking.cmake)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "Sardine <sardine@packages.invalid>")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(CPACK_COMPONENTS_ALL attention development)
set(library libsardine-attention${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(CPACK_DEBIAN_ATTENTION_PACKAGE_NAME ${library})
set(CPACK_DEBIAN_ATTENTION_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_ATTENTION_DESCRIPTION [[
attention operator for packed sequences
A C++ library that computes attention over ragged batches, with causal masks,
windows, chunks, paged keys, tile lists and neighborhoods.]])

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libsardine-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "${library} (= ${PROJECT_VERSION}), libabsl-dev")
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION [[
attention operator for packed sequences (development files)
The headers and the CMake package of Sardine's attention library, for building
programs that use it.]])

if(SARDINE_ENGINE AND SARDINE_SERVER)
  list(APPEND CPACK_COMPONENTS_ALL server)
endif()
set(CPACK_DEBIAN_SERVER_PACKAGE_NAME sardine)
set(CPACK_DEBIAN_SERVER_PACKAGE_SECTION net)
# Models are downloaded over HTTPS.
set(CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS ca-certificates)
# Several GPUs need it.
set(CPACK_DEBIAN_SERVER_PACKAGE_SUGGESTS libnccl2)
set(CPACK_DEBIAN_SERVER_PACKAGE_CONTROL_EXTRA postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_SERVER_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/packaging/debian/)
set(CPACK_DEBIAN_SERVER_DESCRIPTION [[
inference server for Hugging Face models
It chats, completes, scores, embeds and reranks, over gRPC and over OpenAI's
HTTP API. This package holds the command, the manual, the .proto files, example
settings, files for HAProxy and Prometheus, and a systemd unit, which is not
enabled.]])

include(CPack)
