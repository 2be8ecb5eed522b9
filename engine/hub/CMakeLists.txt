find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sardine_library(hub
  SOURCES blob.cc cache.cc client.cc environment.cc gguf_choice.cc http.cc hub.cc repo_id.cc
  DEPS sardine::base
  PRIVATE_DEPS sardine::files sardine::url CURL::libcurl OpenSSL::Crypto)
sardine_cold_code(sardine_hub)
