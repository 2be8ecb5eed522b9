#include "engine/text/stage_texts.h"

#include "base/status.h"
#include "engine/text/steps.h"

namespace sardine::text {

const char* JsonBool(bool value) { return value ? "true" : "false"; }

std::string SplitText(std::string_view regex) {
  return Cat(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )", JsonText(regex),
             "}}");
}

std::string ByteLevelText(bool prefix, bool regex) {
  return Cat(R"({"type": "ByteLevel", "add_prefix_space": )", JsonBool(prefix),
             R"(, "use_regex": )", JsonBool(regex), "}");
}

std::string MetaspaceText(std::string_view scheme, bool split) {
  return Cat(R"({"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": ")", scheme,
             R"(", "split": )", JsonBool(split), "}");
}

std::string SequenceText(std::string_view first, std::string_view rest) {
  return Cat(R"({"type": "Sequence", "pretokenizers": [)", first, rest.empty() ? "" : ", ", rest,
             "]}");
}

StageTexts WordPieceTexts(std::string_view unknown, bool lowercase, bool strip_accents,
                          bool chinese) {
  return {.model = Cat(R"({"continuing_subword_prefix": "##", "max_input_chars_per_word": 100, )",
                       R"("unk_token": )", unknown, "}"),
          .normalizer = Cat(R"({"type": "BertNormalizer", "clean_text": true, "lowercase": )",
                            JsonBool(lowercase), R"(, "strip_accents": )", JsonBool(strip_accents),
                            R"(, "handle_chinese_chars": )", JsonBool(chinese), "}"),
          .pre_tokenizer = R"({"type": "BertPreTokenizer"})",
          .decoder = R"({"type": "WordPiece", "prefix": "##", "cleanup": true})"};
}

std::string SentencePieceDecoderText(bool strip) {
  return Cat(R"({"type": "Sequence", "decoders": [)",
             R"({"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, )",
             R"({"type": "ByteFallback"}, {"type": "Fuse"})",
             strip ? R"(, {"type": "Strip", "content": " ", "start": 1, "stop": 0})" : "", "]}");
}

}  // namespace sardine::text
