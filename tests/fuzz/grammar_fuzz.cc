// The input is a JSON schema if it starts with a brace, and otherwise a regular expression.
// One of these may come before the brace: ~ for a loose schema, and <, = or : for the members of a
// loose one, in a notation with bare strings, in Python's, or with a quote of its own.
//
// A random walk must never get stuck. What it writes must be UTF-8, be JSON for a schema, and be
// allowed however it is cut into tokens.
#include <memory>
#include <string>

#include "absl/strings/match.h"
#include "base/utf8.h"
#include "engine/grammar/compiler.h"
#include "tests/engine/grammar/walks.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

constexpr int kMaxTokens = 32;

// Its words span the parts of a JSON value, and one ends within a character.
std::unique_ptr<text::Tokenizer> TokenizerWithEosLast() {
  text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel(
      {"{\"", "\":", "\",\"", "\"}", "],", "\\u", "00", "aa", "\xF0\x9F"});
  tiny.Add("</s>");
  return tiny.Build();
}

grammar::Notation NotationOf(char style) {
  grammar::Notation notation = {.separator = ",",
                                .bare_strings = style == '<',
                                .python = style == '=',
                                .quote = style == ':' ? "aa" : ""};
  notation.members.fill({Cat("\x01", std::string(1, style)), style == '<' ? "]," : ""});
  return notation;
}

absl::StatusOr<grammar::ResponseFormat> FormatOf(std::string_view input) {
  if (input.find_first_of("~<=:") == 0 && input.substr(1).starts_with('{')) {
    ASSIGN_OR_RETURN(Json schema, Json::Parse(input.substr(1), "schema"));
    return input[0] == '~'
               ? grammar::ResponseFormat::Schema(std::move(schema), "schema", /*loose=*/true)
               : grammar::ResponseFormat::Members(std::move(schema), "schema", /*loose=*/true,
                                                  NotationOf(input[0]));
  }
  if (!input.starts_with('{')) {
    // A request's strings are UTF-8.
    return grammar::ResponseFormat::Regex(std::string(input.substr(0, ValidUtf8Prefix(input))),
                                          "regex");
  }
  ASSIGN_OR_RETURN(Json schema, Json::Parse(input, "schema"));
  return grammar::ResponseFormat::Schema(std::move(schema), "schema");
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const std::unique_ptr<text::Tokenizer> tokenizer = TokenizerWithEosLast();
  static const int32_t eos = tokenizer->size() - 1;
  static const grammar::Walker walker(*tokenizer, eos);
  static grammar::GrammarCompiler compiler(*tokenizer, tokenizer->size(), {eos},
                                           {.format_bytes = 0, .mask_bytes = 1 << 16});

  const absl::StatusOr<grammar::ResponseFormat> format = FormatOf(input);
  if (!format.ok()) return CheckRefusal(format.status());
  const absl::StatusOr<engine::Constraint::Ptr> start = compiler.Start(*format, false, nullptr);
  FUZZ_CHECK(
      start.ok() || !format->loose || absl::StrContains(start.status().message(), "too many ways"),
      start.status().message());
  if (!start.ok()) return CheckRefusal(start.status());

  // With a token for each byte there is always a way on, so only a limit may end a walk early.
  std::mt19937 random(RandomFrom(input)());
  const auto past_limit = [](const absl::Status& status) {
    FUZZ_CHECK(status.ok() || absl::StrContains(status.message(), "too many ways"),
               status.message());
    return !status.ok();
  };
  const absl::StatusOr<grammar::Walker::Walk> walk = walker.Wander(*start, kMaxTokens, random);
  if (past_limit(walk.status()) || !walk->finished) return;

  std::string text;
  for (const int32_t id : walk->ids) text += tokenizer->TokenBytes(id);
  FUZZ_CHECK(IsValidUtf8(text), Quote(text));
  if (format->kind == grammar::ResponseFormat::Kind::kSchema) {
    const absl::Status parsed = Json::Parse(text, "the output").status();
    FUZZ_CHECK(parsed.ok(), parsed.message(), ": ", text);
  }
  // What is allowed as these tokens is allowed as any others.
  const absl::StatusOr<grammar::Walker::Verdict> verdict = walker.Judge(*start, text);
  FUZZ_CHECK(past_limit(verdict.status()) || *verdict == grammar::Walker::Verdict::kAlways,
             Quote(text));
}

}  // namespace sardine
