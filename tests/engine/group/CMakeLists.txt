sardine_test(group_test THREADED
  SOURCES socket_link_test.cc step_messages_test.cc
  DEPS sardine::group)
