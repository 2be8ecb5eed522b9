pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

sardine_library(grammar
  SOURCES
    array_rules.cc
    branches.cc
    char_dfa.cc
    char_set.cc
    compiler.cc
    forced.cc
    format_rules.cc
    grammar.cc
    lexeme.cc
    masks.cc
    member_table.cc
    numbers.cc
    object_rules.cc
    object_shapes.cc
    parser.cc
    references.cc
    regex.cc
    regex_tree.cc
    response_format.cc
    rule_writer.cc
    schema.cc
    schema_rules.cc
    shape.cc
    string_formats.cc
    string_sets.cc
    token_table.cc
  DEPS sardine::backend sardine::text
  PRIVATE_DEPS absl::flat_hash_set absl::node_hash_map PkgConfig::UTF8PROC)
