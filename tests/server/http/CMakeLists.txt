sardine_test(http_test THREADED
  SOURCES ../batch_test.cc ../site_policy_test.cc api_test.cc http_server_test.cc
  DEPS sardine::batch sardine::http sardine::reference sardine::tiny_tokenizer)
