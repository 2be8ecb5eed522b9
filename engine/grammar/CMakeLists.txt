pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

sardine_library(grammar
  SOURCES
    char_dfa.cc
    char_set.cc
    compiler.cc
    format_rules.cc
    grammar.cc
    lexeme.cc
    masks.cc
    numbers.cc
    parser.cc
    regex.cc
    regex_tree.cc
    response_format.cc
    schema.cc
    schema_rules.cc
    shape.cc
    string_formats.cc
    token_table.cc
  DEPS sardine::backend sardine::text
  PRIVATE_DEPS absl::flat_hash_set PkgConfig::UTF8PROC)
