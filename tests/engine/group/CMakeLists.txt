sardine_test(group_test THREADED
  SOURCES leader_test.cc socket_link_test.cc step_messages_test.cc
  DEPS sardine::runtime)
