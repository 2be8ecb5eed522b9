# Lets tests/e2e/grammar_checks.py call the library.
add_executable(grammar_driver grammar_driver.cc)
target_link_libraries(grammar_driver PRIVATE sardine::grammar sardine::grammar_walks)

sardine_library(grammar_walks
  SOURCES walks.cc
  DEPS sardine::grammar)
