sardine_library(base
  SOURCES arena.cc counted_heap.cc error_details.cc node_memory.cc portable_math.cc status.cc
          thread_pool.cc topology.cc work_queue.cc
  DEPS absl::cord absl::function_ref absl::status absl::statusor absl::strings Threads::Threads)
# It is part of the attention library, which is shared.
set_target_properties(sardine_base PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(sardine_base PRIVATE -fno-semantic-interposition)

if(SARDINE_ENGINE)
  find_package(nlohmann_json CONFIG REQUIRED)
  pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
  sardine_library(files
    SOURCES child_process.cc file.cc file_name.cc gguf_names.cc json.cc json_tree.cc json_writer.cc
            utf8.cc
    DEPS sardine::base
    PRIVATE_DEPS absl::hash nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)

  find_package(CURL 7.87 REQUIRED)
  sardine_library(url
    SOURCES url.cc
    DEPS sardine::base
    PRIVATE_DEPS CURL::libcurl)
endif()
