sardine_library(chat
  SOURCES chat_template.cc
  DEPS sardine::text)
