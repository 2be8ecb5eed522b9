sardine_test(tools_test
  SOURCES pattern_test.cc reply_parser_test.cc
  DEPS sardine::tiny_tokenizer sardine::tools)

# Lets tests/e2e/scripted_api.py call the HTTP API.
if(SARDINE_SERVER)
  add_executable(script_driver script_driver.cc)
  sardine_test_code(script_driver)
  target_link_libraries(script_driver PRIVATE sardine::api sardine::http sardine::reference)
endif()
