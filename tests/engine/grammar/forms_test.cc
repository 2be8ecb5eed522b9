// What each kind of form allows. tests/e2e holds schemas and patterns to outside references.
#include <random>

#include "engine/text/detokenizer.h"
#include "tests/engine/grammar/grammar_fixture.h"

namespace sardine {
namespace {

using ::testing::HasSubstr;

TEST(Forms, ChoicesMayStartAlike) {
  TinyGrammars().Check(Form::Choice({Form::Text("ab"), Form::Text("abc"), Form::Text("é🐟"),
                                     Form::Text(""), RegexOf("ab\\d+")}),
                       {"ab", "abc", "é🐟", "", "ab12"}, {"a", "abab", "é", "abc1", " ab"});
}

TEST(Forms, NestInEachOther) {
  const Form item = SchemaOf(R"({"type": ["integer", "array"]})");
  const Form more = Form::Repeat(Form::Sequence({Form::Text(";"), Form::Space(), item}));
  TinyGrammars().Check(Form::Sequence({Form::Optional(Form::Text("ab")), item, more}),
                       {"12", "ab[];12", "[[]];\n  [null];" + std::string(16, ' ') + "1"},
                       {"ab", "1;", "1 ;2", "abab1", "1;" + std::string(17, ' ') + "1"});
}

TEST(Forms, RepeatWhatMayBeEmpty) {
  TinyGrammars().Check(Form::Repeat(Form::Repeat(Form::Optional(Form::Text("ab")))),
                       {"", "ab", "ababab"}, {"a", "abb"});
}

TEST(Forms, AnyObjectIsNoOtherValue) {
  TinyGrammars().Check(Form::AnyObject(), {"{}", R"({"name":[{"":null},5.0e-1],"é":"\u00e9"})"},
                       {"[]", "null", "{", "{} ", "{\"a\":\"\xFF\"}", "{\"a\":\"\xED\xA0\x80\"}"});
}

TEST(Forms, TextWithoutAMarker) {
  TinyGrammars().Check(
      Form::TextWithout("<call>"), {"", "<call", "<call<cal>", "🐟\n\"seventeen letters"},
      {"<call>", "a<<call>b", "<call<call>", "\xC3", "\xC0\x80", "\xF4\x90\x80\x80"});
}

TEST(Forms, AMarkerIsSpelledOrIsItsSpecialToken) {
  TinyGrammars tiny;
  const Form form = Form::Sequence({Form::TextWithout("<tool>"), Form::Marker("<tool>"),  //
                                    Form::AnyObject()});
  tiny.Check(form, {"<tool>{}", "ab<tool>{}"}, {"ab", "<tool>", "<tool><tool>{}"});
  ASSERT_OK_AND_ASSIGN(Constraint::Ptr point, tiny.After(form, "ab"));
  ASSERT_OK_AND_ASSIGN(point, point->After(tiny.marker));
  EXPECT_TRUE(Allows(*point->allowed(), '{'));
  EXPECT_FALSE(Allows(*point->allowed(), 'a'));
  EXPECT_FALSE(Allows(*point->allowed(), tiny.marker));
}

TEST(Forms, NothingElseAllowsASpecialToken) {
  TinyGrammars tiny;
  for (const Form& form : {Form::Text("<tool>"), RegexOf(".+"), Form::Marker("</s>")}) {
    ASSERT_OK_AND_ASSIGN(const Constraint::Ptr start, tiny.Start(form));
    EXPECT_FALSE(Allows(*start->allowed(), tiny.marker));
    EXPECT_FALSE(Allows(*start->allowed(), tiny.eos));
  }
}

TEST(Forms, MembersComeInTheOrderOfTheSchema) {
  TinyGrammars().Check(SchemaOf(R"({"properties": {"b": {}, "a": {}}, "type": "object"})"),
                       {"{}", R"({"a":1})", R"({"b":1,"a":1})"},
                       {R"({"a":1,"b":1})", R"({"b":1,"b":1})", R"({"c":1})"});
}

TEST(Forms, AnEscapeDoesNotDisguiseADeclaredName) {
  TinyGrammars().Check(
      SchemaOf(R"({"properties": {"é": {"type": "null"}}, "additionalProperties": true})"),
      {R"({"\u00e9":null,"\u00e8":1})"}, {R"({"\u00e9":1})", R"({"a":1,"\u00E9":1})"});
}

TEST(Forms, NullableIsAsInOpenApi) {
  TinyGrammars().Check(SchemaOf(R"({"type": "integer", "format": "int32", "nullable": true})"),
                       {"null", "2147483647", "-2147483648"}, {"2147483648", "true"});
}

TEST(Forms, LengthsHoldFarFromTheStart) {
  const auto quoted = [](int chars) { return Cat("\"", std::string(chars, 'a'), "\""); };
  for (const std::string_view pattern : {"", R"(, "pattern": "^.*a$")"}) {
    TinyGrammars().Check(SchemaOf(Cat(R"({"minLength": 70, "maxLength": 200)", pattern, "}")),
                         {quoted(70), quoted(200)}, {quoted(69), quoted(201)});
  }
}

// The shortcuts that find a mask, against the plainest way: a token's bytes one at a time.
TEST(Forms, ATokenIsAllowedJustIfItsBytesAre) {
  TinyGrammars tiny;
  std::mt19937 random(1);
  for (const Form& form :
       {Form::AnyObject(), Form::TextWithout("<call>"), RegexOf("(ab|é|🐟)*.{0,20}"),
        RegexOf("([A-Z]?[a-z]{1,4} ){1,9}[A-Z]{2,3}"), RegexOf("( ?[a-z]{0,3}[a-m]| [A-Z]+,)+"),
        SchemaOf(R"({"type": "array", "items": {"anyOf": [{"maxLength": 18, "type": "string"},
            {"type": "string", "pattern": "^[^b]*$", "maxLength": 45}, {"enum": ["abc", 12]}]}})")}) {
    for (int round = 0; round < 6; ++round) {
      ASSERT_OK_AND_ASSIGN(Constraint::Ptr point, tiny.Start(form));
      ASSERT_OK_AND_ASSIGN(const Walker::Walk walk, tiny.walker.Wander(point, 60, random));
      for (const int32_t drawn : walk.ids) {
        for (int32_t token = 256; token < tiny.eos; ++token) {
          absl::StatusOr<Constraint::Ptr> end = point;
          for (const char byte : tiny.tokenizer->TokenBytes(token)) {
            if (end.ok()) end = (*end)->After(static_cast<uint8_t>(byte));
          }
          ASSERT_EQ(Allows(*point->allowed(), token), end.ok()) << token;
        }
        ASSERT_OK_AND_ASSIGN(point, point->After(drawn));
      }
    }
  }
}

TEST(Forms, HoldForWhatTheDecoderGives) {
  const std::vector<std::string> words = {"▁", "▁▁", "▁a", "a▁", "a", "▁b"};
  TinyTokenizer metaspace = TinyTokenizer::SentencePiece(words);
  metaspace.decoder = R"({"type": "Sequence", "decoders": [
      {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
      {"type": "ByteFallback"}]})";
  std::mt19937 random(2);
  for (const TinyTokenizer& family : {TinyTokenizer::SentencePiece(words), metaspace}) {
    TinyGrammars tiny(family);
    for (const std::string text : {"a b", " a", "  b ", ""}) {
      for (int round = 0; round < 60; ++round) {
        const std::vector<int32_t> prompt(round % 2, 'x');
        ASSERT_OK_AND_ASSIGN(const auto start, tiny.Start(Form::Text(text), prompt.empty()));
        ASSERT_OK_AND_ASSIGN(const Walker::Walk walk, tiny.walker.Wander(start, 100, random));
        Detokenizer detokenizer(*tiny.tokenizer, prompt, nullptr, /*skip_special_tokens=*/false);
        std::string decoded;
        for (const int32_t id : walk.ids) decoded += detokenizer.Push(id);
        EXPECT_TRUE(walk.finished);
        EXPECT_EQ(decoded + detokenizer.Finish(), text);
      }
    }
    // A model starts a text with the token that it would use after a space.
    ASSERT_OK_AND_ASSIGN(const auto start, tiny.Start(Form::Text("a"), /*starts_text=*/true));
    EXPECT_TRUE(Allows(*start->allowed(), 258));
  }
}

TEST(Forms, KeepToWhatTheVocabularyCanWrite) {
  TinyTokenizer ascii = TinyTokenizer::SentencePiece();
  ascii.tokens.resize(128);
  TinyGrammars tiny(ascii);
  tiny.Check(SchemaOf(R"({"const": "é"})"), {R"("\u00e9")"}, {});
  ASSERT_OK_AND_ASSIGN(const Constraint::Ptr start, tiny.Start(RegexOf("aé|b")));
  EXPECT_FALSE(Allows(*start->allowed(), 'a'));
  EXPECT_EQ(tiny.Refusal(RegexOf("é")),
            "INVALID_ARGUMENT: regex is met by no output: it contradicts itself, or the model "
            "cannot write it");

  ascii.tokens.resize('z');
  EXPECT_THAT(TinyGrammars(ascii).Refusal(RegexOf("a")), HasSubstr("no token for the byte 0x7a"));
}

}  // namespace
}  // namespace sardine
