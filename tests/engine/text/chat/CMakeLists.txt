sardine_test(chat_test THREADED
  SOURCES chat_template_test.cc
  DEPS sardine::chat sardine::tiny_tokenizer)

# Lets tests/e2e/test_templates.py call the library.
add_executable(chat_driver chat_driver.cc)
target_link_libraries(chat_driver PRIVATE sardine::chat)
