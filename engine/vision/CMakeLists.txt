add_subdirectory(processors)

sardine_library(tower
  SOURCES pack.cc patches.cc tower.cc tower_weights.cc
          families/families.cc families/gemma3.cc families/gemma4.cc families/idefics3.cc
          families/qwen2_5_vl.cc families/qwen3_vl.cc
  DEPS sardine::model)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sardine_library(vision
  SOURCES encoder.cc picture_queue.cc vector_cache.cc
  DEPS sardine::tower
  PRIVATE_DEPS OpenSSL::Crypto)
