sardine_library(tiny_tokenizer
  SOURCES tiny_tokenizer.cc
  DEPS sardine::test_support sardine::text)

sardine_test(text_test
  SOURCES detokenizer_test.cc pattern_test.cc tokenizer_test.cc
  DEPS sardine::tiny_tokenizer)

# Lets tests/e2e/test_tokenizer.py call the library.
add_executable(tokenizer_driver tokenizer_driver.cc)
target_link_libraries(tokenizer_driver PRIVATE sardine::formats sardine::text)
