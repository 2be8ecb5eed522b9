sardine_library(adapters
  SOURCES adapter_config.cc adapter_files.cc
  DEPS sardine::model
  PRIVATE_DEPS sardine::text)
