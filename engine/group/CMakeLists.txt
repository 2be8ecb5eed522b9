sardine_library(group
  SOURCES peers.cc socket_link.cc step_messages.cc
  DEPS sardine::backend)
