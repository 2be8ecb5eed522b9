sardine_test(hub_test
  SOURCES hub_test.cc
  DEPS sardine::hub)

# tests/e2e/test_hub_*.py drive this against a mock hub.
add_executable(resolve_model resolve_model.cc)
target_link_libraries(resolve_model PRIVATE sardine::hub)
