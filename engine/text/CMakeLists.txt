pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

sardine_library(text
  SOURCES
    added_tokens.cc
    bpe.cc
    byte_level.cc
    char_map.cc
    class_stages.cc
    decoder.cc
    decoder_rules.cc
    detokenizer.cc
    encoding.cc
    gguf_splits.cc
    gguf_tokenizer.cc
    merges.cc
    normalizer.cc
    pattern.cc
    plain_ranges.cc
    post_processor.cc
    pre_tokenizer.cc
    regex_classes.cc
    regex_syntax.cc
    stage_texts.cc
    steps.cc
    stop_strings.cc
    template_files.cc
    text_encoder.cc
    tokenizer.cc
    tokenizer_class.cc
    tokenizer_config.cc
    unicode.cc
    unigram.cc
    vocabulary.cc
    vocabulary_files.cc
    word_piece.cc
  DEPS sardine::files absl::flat_hash_map absl::function_ref
  PRIVATE_DEPS absl::flat_hash_set absl::inlined_vector PkgConfig::PCRE2 PkgConfig::UTF8PROC)
