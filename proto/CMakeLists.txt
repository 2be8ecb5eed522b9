find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# Generates the C++ for `stem`.proto, and adds it to `sources`.
function(generate_proto stem)
  set(root ${CMAKE_CURRENT_SOURCE_DIR})
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(generated ${out}/${stem}.pb.cc ${out}/${stem}.pb.h
                ${out}/${stem}.grpc.pb.cc ${out}/${stem}.grpc.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I ${root} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${root}/${stem}.proto
    DEPENDS ${root}/${stem}.proto
    VERBATIM)
  # Each has private names that the others have too.
  set_source_files_properties(${out}/${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set(sources ${sources} ${generated} PARENT_SCOPE)
endfunction()

generate_proto(sardine/v1/attention)
generate_proto(sardine/v1/inference)
generate_proto(grpc/health/v1/health)
generate_proto(grpc/reflection/v1/reflection)

sardine_library(proto SOURCES ${sources} DEPS gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(sardine_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(sardine_proto PRIVATE -w)
