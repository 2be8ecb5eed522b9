// The input is a JSON schema if it starts with a brace, and otherwise a regular expression.
#include <memory>
#include <string>

#include "absl/strings/match.h"
#include "engine/grammar/compiler.h"
#include "engine/text/utf8.h"
#include "tests/engine/grammar/walks.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

constexpr int kMaxTokens = 32;

// Its words span the parts of a JSON value, and one ends within a character.
std::unique_ptr<Tokenizer> TokenizerWithEosLast() {
  TinyTokenizer tiny =
      TinyTokenizer::ByteLevel({"{\"", "\":", "\",\"", "\"}", "],", "\\u", "00", "aa", "\xF0\x9F"});
  tiny.Add("</s>");
  return tiny.Build();
}

absl::StatusOr<Form> FormOf(std::string_view input) {
  if (!input.starts_with('{')) {
    // A request's strings are UTF-8.
    return Form::Regex(std::string(input.substr(0, ValidUtf8Prefix(input))), "regex");
  }
  ASSIGN_OR_RETURN(Json schema, Json::Parse(input, "schema"));
  return Form::Schema(std::move(schema), "schema");
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const std::unique_ptr<Tokenizer> tokenizer = TokenizerWithEosLast();
  static const int32_t eos = tokenizer->size() - 1;
  static const Walker walker(*tokenizer, eos);
  static GrammarCompiler compiler(*tokenizer, tokenizer->size(), {eos},
                                  {.form_bytes = 0, .mask_bytes = 1 << 16});

  const absl::StatusOr<Form> form = FormOf(input);
  if (!form.ok()) return CheckRefusal(form.status());
  const absl::StatusOr<Constraint::Ptr> start = compiler.Start(*form, false, nullptr);
  if (!start.ok()) return CheckRefusal(start.status());

  // With a token for each byte there is always a way on, so only a limit may end a walk early.
  std::mt19937 random(RandomFrom(input)());
  const auto past_limit = [](const absl::Status& status) {
    FUZZ_CHECK(status.ok() || absl::StrContains(status.message(), "too many ways"),
               status.message());
    return !status.ok();
  };
  const absl::StatusOr<Walker::Walk> walk = walker.Wander(*start, kMaxTokens, random);
  if (past_limit(walk.status()) || !walk->finished) return;

  std::string text;
  for (const int32_t id : walk->ids) text += tokenizer->TokenBytes(id);
  FUZZ_CHECK(IsValidUtf8(text), Quote(text));
  if (form->kind == Form::Kind::kSchema) {
    const absl::Status parsed = Json::Parse(text, "the output").status();
    FUZZ_CHECK(parsed.ok(), parsed.message(), ": ", text);
  }
  // What is allowed as these tokens is allowed as any others.
  const absl::StatusOr<Walker::Verdict> verdict = walker.Judge(*start, text);
  FUZZ_CHECK(past_limit(verdict.status()) || *verdict == Walker::Verdict::kAlways, Quote(text));
}

}  // namespace sardine
