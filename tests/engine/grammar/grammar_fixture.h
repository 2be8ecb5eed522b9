#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "engine/grammar/compiler.h"
#include "tests/engine/grammar/walks.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/status_matchers.h"

namespace sardine::grammar {

inline ResponseFormat SchemaOf(std::string_view text) {
  return ResponseFormat::Schema(Json::Parse(text, "file").value(), "schema");
}

inline ResponseFormat RegexOf(std::string pattern) {
  return ResponseFormat::Regex(std::move(pattern), "regex");
}

// A compiler over a small vocabulary in which ids 0 to 255 are the bytes.
class TinyGrammars {
 public:
  // Tokens that cross the borders of strings, escapes and characters.
  static text::TinyTokenizer Awkward() {
    return text::TinyTokenizer::ByteLevel(absl::StrSplit(
        "{\"|\":|\":\"|\",\"|\"}|\"]}|},{|[]|]]|, |\n  |null|true|12|0.|e-|\\\"|\\u|\\u00e9|"
        "é|a\xC3|\xA9\"|\xF0\x9F|\x90\x9F|🐟|<call|<call>|>{|sixteen letters.|seventeen letters|"
        "ab|abc|abz|abab|name| a| ab| name| names|Ab|Name| Ab| Names|AB|ABCD| AB|aB|"
        "a\n|\n\"|\",\n|a\\n|twenty-one characters",
        '|'));
  }

  explicit TinyGrammars(text::TinyTokenizer tiny = Awkward(), GrammarCacheSizes sizes = {})
      : eos(tiny.Add("</s>")),
        marker(tiny.Add("<tool>")),
        tokenizer(tiny.Build()),
        compiler(*tokenizer, tokenizer->size(), {eos}, sizes),
        walker(*tokenizer, eos) {}

  absl::StatusOr<engine::Constraint::Ptr> Start(const ResponseFormat& format,
                                                bool starts_text = false) {
    return compiler.Start(format, starts_text, nullptr);
  }

  // The point after `text`, a byte at a time.
  absl::StatusOr<engine::Constraint::Ptr> After(const ResponseFormat& format,
                                                std::string_view text) {
    ASSIGN_OR_RETURN(engine::Constraint::Ptr point, Start(format));
    for (const char byte : text) {
      ASSIGN_OR_RETURN(point, point->After(static_cast<uint8_t>(byte)));
    }
    return point;
  }

  // Expects that the format lets through all that is `good` however it is tokenized, and no `bad`.
  void Check(const ResponseFormat& format, const std::vector<std::string>& good,
             const std::vector<std::string>& bad) {
    ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start, Start(format));
    for (const auto& [texts, expected] :
         {std::pair(&good, Walker::Verdict::kAlways), std::pair(&bad, Walker::Verdict::kNever)}) {
      for (const std::string& text : *texts) {
        ASSERT_OK_AND_ASSIGN(const Walker::Verdict verdict, walker.Judge(start, text));
        EXPECT_EQ(verdict, expected) << text;
      }
    }
  }

  // As "INVALID_ARGUMENT: message".
  std::string Refusal(const ResponseFormat& format) {
    return Start(format).status().ToString(absl::StatusToStringMode::kWithNoExtraData);
  }

  const int32_t eos;
  const int32_t marker;
  const std::unique_ptr<text::Tokenizer> tokenizer;
  GrammarCompiler compiler;
  const Walker walker;
};

}  // namespace sardine::grammar
