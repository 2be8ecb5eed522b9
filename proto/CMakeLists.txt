find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
# With the health protocol compiled in, reflection can describe it too.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

# Generates the C++ for `root`/`stem`.proto, and adds it to `sources`.
function(generate_proto root stem)
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(generated ${out}/${stem}.pb.cc ${out}/${stem}.pb.h
                ${out}/${stem}.grpc.pb.cc ${out}/${stem}.grpc.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I ${root} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${root}/${stem}.proto
    DEPENDS ${root}/${stem}.proto
    VERBATIM)
  set(sources ${sources} ${generated} PARENT_SCOPE)
endfunction()

generate_proto(${CMAKE_CURRENT_SOURCE_DIR} sardine/v1/inference)
generate_proto(${GRPC_PROTO_DIR} grpc/health/v1/health)

sardine_library(proto SOURCES ${sources} DEPS gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(sardine_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(sardine_proto PRIVATE -w)
