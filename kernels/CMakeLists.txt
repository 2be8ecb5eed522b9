sardine_library(base
  SOURCES base/status.cc
  DEPS absl::status absl::statusor absl::strings Threads::Threads)
