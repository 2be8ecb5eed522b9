find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# generate_proto(stem [STUBS])
# Generates the messages of `stem`.proto, and adds them to `sources`. The server takes its calls as
# generic ones, so only a service that we call as a client needs STUBS.
function(generate_proto stem)
  cmake_parse_arguments(ARG "STUBS" "" "" ${ARGN})
  set(root ${CMAKE_CURRENT_SOURCE_DIR})
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(generated ${out}/${stem}.pb.cc ${out}/${stem}.pb.h)
  set(options --cpp_out=${out})
  if(ARG_STUBS)
    list(APPEND generated ${out}/${stem}.grpc.pb.cc ${out}/${stem}.grpc.pb.h)
    list(APPEND options --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I ${root} ${options} ${root}/${stem}.proto
    DEPENDS ${root}/${stem}.proto
    VERBATIM)
  # Each has private names that the others have too.
  set_source_files_properties(${out}/${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set(sources ${sources} ${generated} PARENT_SCOPE)
endfunction()

generate_proto(sardine/v1/admin)
generate_proto(sardine/v1/attention)
generate_proto(sardine/v1/inference STUBS)
generate_proto(grpc/health/v1/health STUBS)
generate_proto(grpc/reflection/v1/reflection)

sardine_library(proto SOURCES ${sources} DEPS gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(sardine_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(sardine_proto PRIVATE -w)
sardine_cold_code(sardine_proto)
# Each request and each token passes through these.
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/sardine/v1/attention.pb.cc
                    ${CMAKE_CURRENT_BINARY_DIR}/sardine/v1/inference.pb.cc
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
