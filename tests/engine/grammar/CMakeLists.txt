sardine_library(grammar_walks
  SOURCES walks.cc
  DEPS sardine::grammar)

sardine_test(grammar_test THREADED
  SOURCES compiler_test.cc notation_test.cc refusals_test.cc response_format_test.cc
  DEPS sardine::grammar_walks sardine::tiny_tokenizer)

# Lets tests/e2e/grammar_checks.py call the library.
add_executable(grammar_driver grammar_driver.cc)
target_link_libraries(grammar_driver PRIVATE sardine::grammar_walks)
