add_subdirectory(processors)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sardine_library(vision
  SOURCES encoder.cc pack.cc patches.cc picture_queue.cc tower.cc tower_weights.cc vector_cache.cc
          families/families.cc families/gemma3.cc families/gemma4.cc families/idefics3.cc
          families/qwen2_5_vl.cc families/qwen3_vl.cc
  DEPS sardine::model
  PRIVATE_DEPS OpenSSL::Crypto)
