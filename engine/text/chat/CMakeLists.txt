pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

sardine_library(chat
  SOURCES
    chat.cc
    chat_template.cc
    prompt.cc
    jinja/access.cc
    jinja/builtins.cc
    jinja/evaluator.cc
    jinja/expression_parser.cc
    jinja/filters.cc
    jinja/formatting.cc
    jinja/heap.cc
    jinja/letters.cc
    jinja/lexer.cc
    jinja/methods.cc
    jinja/operators.cc
    jinja/parser.cc
    jinja/predicates.cc
    jinja/printing.cc
    jinja/sequence_filters.cc
    jinja/stopped_clock.cc
    jinja/strings.cc
    jinja/template.cc
    jinja/value.cc
  DEPS sardine::text
  PRIVATE_DEPS absl::hash absl::str_format PkgConfig::UTF8PROC)
