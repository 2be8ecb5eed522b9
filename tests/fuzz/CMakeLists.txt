# The targets are programs only in the asan preset. Elsewhere nothing here is built, but clang-tidy
# gets its commands.
if(SARDINE_SANITIZE MATCHES "fuzzer")
  add_link_options(-fsanitize=fuzzer)
elseif(NOT SARDINE_SERVER)
  return()
endif()

# libFuzzer finds its functions by their names, which would pull nothing from an archive.
add_library(fuzz_support OBJECT fuzz.cc)
target_link_libraries(fuzz_support PUBLIC sardine::test_support sardine::text)
add_library(json_mutator OBJECT json_mutator.cc)

# sardine_fuzzer(name [SOURCES ...] DEPS ...)
# The program <name>_fuzz, from <name>_fuzz.cc. It needs seeds/<name>/ and dictionaries/<name>.dict.
function(sardine_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name}_fuzz ${name}_fuzz.cc ${ARG_SOURCES})
  target_link_libraries(${name}_fuzz PRIVATE ${ARG_DEPS} fuzz_support)
endfunction()

sardine_fuzzer(adapter DEPS json_mutator sardine::adapters)
sardine_fuzzer(bench DEPS json_mutator sardine::bench)
sardine_fuzzer(checkpoint DEPS json_mutator sardine::model)
sardine_fuzzer(quantized
  SOURCES weight_properties.cc
  DEPS json_mutator sardine::cpu sardine::formats sardine::reference)
sardine_fuzzer(gguf
  SOURCES tokenizer_properties.cc weight_properties.cc
  DEPS sardine::cpu sardine::reference sardine::runtime)
sardine_fuzzer(chat_template DEPS sardine::chat)
find_package(ZLIB REQUIRED)
sardine_fuzzer(image DEPS sardine::image ZLIB::ZLIB)
sardine_fuzzer(processor DEPS json_mutator sardine::processors)
sardine_fuzzer(group DEPS sardine::runtime)
sardine_fuzzer(key_file DEPS sardine::net)
sardine_fuzzer(reply DEPS sardine::tiny_tokenizer sardine::tools)
sardine_fuzzer(results DEPS json_mutator sardine::verify)
sardine_fuzzer(tokenizer
  SOURCES tokenizer_families.cc tokenizer_properties.cc
  DEPS json_mutator sardine::tiny_tokenizer)
sardine_fuzzer(grammar DEPS json_mutator sardine::grammar_walks sardine::tiny_tokenizer)
sardine_fuzzer(http_api
  SOURCES scripted_service.cc
  DEPS json_mutator sardine::api sardine::image sardine::reference sardine::tiny_tokenizer)

# gRPC's messages come from their descriptors, which spares compiling what protoc generates.
find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)
set(protos ${PROJECT_SOURCE_DIR}/proto/sardine/v1/attention.proto
           ${PROJECT_SOURCE_DIR}/proto/sardine/v1/inference.proto)
set(descriptors ${PROJECT_BINARY_DIR}/wire_fuzz.descriptors)
add_custom_command(
  OUTPUT ${descriptors}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --include_imports
          --descriptor_set_out=${descriptors} ${protos}
  DEPENDS ${protos}
  VERBATIM)
sardine_fuzzer(wire
  SOURCES wire_grpc.cc wire_http.cc ${descriptors}
  DEPS sardine::api sardine::http gRPC::grpc++ protobuf::libprotobuf)
if(NOT SARDINE_SERVER)
  target_sources(wire_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/server/grpc/wire_limits.cc)
endif()
