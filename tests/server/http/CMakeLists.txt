sardine_test(http_test
  SOURCES api_test.cc http_server_test.cc
  DEPS sardine::http sardine::reference sardine::tiny_tokenizer)
