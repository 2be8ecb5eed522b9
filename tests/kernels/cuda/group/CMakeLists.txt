sardine_test(emulated_group_test
  SOURCES faults_test.cc gathers_test.cc models_test.cc process_group.cc stand_in_test.cc
  DEPS sardine::shares_rig)
sardine_emulate(emulated_group_test)
