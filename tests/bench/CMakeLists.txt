sardine_test(load_test
  SOURCES replies_test.cc requests_test.cc runs_test.cc
  DEPS sardine::load)
