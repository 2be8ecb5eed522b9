// What each kind of response format allows. tests/e2e holds schemas and patterns to outside
// references.
#include <random>

#include "engine/text/detokenizer.h"
#include "tests/engine/grammar/grammar_fixture.h"

namespace sardine::grammar {
namespace {

using ::testing::HasSubstr;

TEST(Formats, ChoicesMayStartAlike) {
  TinyGrammars().Check(
      ResponseFormat::Choice({ResponseFormat::Text("ab"), ResponseFormat::Text("abc"),
                              ResponseFormat::Text("é🐟"), ResponseFormat::Text(""),
                              RegexOf("ab\\d+")}),
      {"ab", "abc", "é🐟", "", "ab12"}, {"a", "abab", "é", "abc1", " ab"});
}

TEST(Formats, NestInEachOther) {
  const ResponseFormat item = SchemaOf(R"({"type": ["integer", "array"]})");
  const ResponseFormat more = ResponseFormat::Repeat(
      ResponseFormat::Sequence({ResponseFormat::Text(";"), ResponseFormat::Space(), item}));
  TinyGrammars().Check(
      ResponseFormat::Sequence({ResponseFormat::Optional(ResponseFormat::Text("ab")), item, more}),
      {"12", "ab[];12", "[[]];\n  [null];" + std::string(16, ' ') + "1"},
      {"ab", "1;", "1 ;2", "abab1", "1;" + std::string(17, ' ') + "1"});
}

TEST(Formats, RepeatWhatMayBeEmpty) {
  TinyGrammars().Check(ResponseFormat::Repeat(ResponseFormat::Repeat(
                           ResponseFormat::Optional(ResponseFormat::Text("ab")))),
                       {"", "ab", "ababab"}, {"a", "abb"});
}

TEST(Formats, AnyObjectIsNoOtherValue) {
  TinyGrammars().Check(ResponseFormat::AnyObject(),
                       {"{}", R"({"name":[{"":null},5.0e-1],"é":"\u00e9"})"},
                       {"[]", "null", "{", "{} ", "{\"a\":\"\xFF\"}", "{\"a\":\"\xED\xA0\x80\"}"});
}

TEST(Formats, TextWithoutAMarker) {
  TinyGrammars().Check(
      ResponseFormat::TextWithout({"<call>"}),
      {"", "<call", "<call<cal>", "🐟\n\"seventeen letters"},
      {"<call>", "a<<call>b", "<call<call>", "\xC3", "\xC0\x80", "\xF4\x90\x80\x80"});
}

TEST(Formats, AMarkerIsWrittenOnlyByItsSpecialToken) {
  TinyGrammars tiny;
  const ResponseFormat format = ResponseFormat::Sequence({ResponseFormat::TextWithout({"<tool>"}),
                                                          ResponseFormat::Marker("<tool>"),  //
                                                          ResponseFormat::AnyObject()});
  tiny.Check(format, {}, {"<tool>{}", "ab", "<tool>"});
  ASSERT_OK_AND_ASSIGN(engine::Constraint::Ptr point, tiny.After(format, "ab"));
  ASSERT_OK_AND_ASSIGN(point, point->After(tiny.marker));
  EXPECT_TRUE(kernels::Allows(*point->allowed(), '{'));
  EXPECT_FALSE(kernels::Allows(*point->allowed(), 'a'));
  EXPECT_FALSE(kernels::Allows(*point->allowed(), tiny.marker));
}

TEST(Formats, NothingElseAllowsASpecialToken) {
  TinyGrammars tiny;
  for (const ResponseFormat& format : {ResponseFormat::Text("<tool>"), RegexOf(".+")}) {
    ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start, tiny.Start(format));
    EXPECT_FALSE(kernels::Allows(*start->allowed(), tiny.marker));
    EXPECT_FALSE(kernels::Allows(*start->allowed(), tiny.eos));
  }
}

TEST(Formats, OnlyRequiredMembersKeepTheirOrder) {
  for (const char* open : {"", R"(, "additionalProperties": true)"}) {
    TinyGrammars().Check(
        SchemaOf(
            Cat(R"({"properties": {"b": {}, "ab": {}, "a": {}, "é": {}}, "required": ["a", "b"])",
                open, "}")),
        {R"({"b":1,"a":1})", R"({"é":1,"b":1,"ab":1,"a":1})", R"({"b":1,"a":1,"\u00e9":1,"ab":1})"},
        {R"({"a":1,"b":1})", R"({"b":1,"b":1,"a":1})", R"({"é":1,"b":1,"a":1,"\u00e9":1})",
         R"({"b":1})"});
  }
}

TEST(Formats, AReferenceIsWithinItsOwnDocument) {
  TinyGrammars().Check(SchemaOf(R"({"type": "array", "maxItems": 1,
                                    "items": {"$id": "b", "type": "array", "items": {"$ref": "#"}}})"),
                       {"[[[[],[]]]]"}, {"[[],[]]"});
}

TEST(Formats, UniqueItemsDifferAsValues) {
  TinyGrammars().Check(
      SchemaOf(R"({"uniqueItems": true, "items": {"type": ["string", "number"]}})"),
      {R"(["ab","a","abc",1,"1",12,1.5])"},
      {R"(["ab","a","ab"])", "[1,1.0]", "[2.0,2]", "[1.5,1.50]", "[0,-0.0]", R"(["a","\u0061"])"});
}

TEST(Formats, IntegerFormatsAreRanges) {
  TinyGrammars tiny;
  tiny.Check(SchemaOf(R"({"type": "integer", "format": "uint8"})"), {"0", "255"},
             {"-1", "256", "300"});
  tiny.Check(SchemaOf(R"({"type": "integer", "format": "uint32"})"), {"300", "4294967295"},
             {"-1", "4294967296"});
  tiny.Check(SchemaOf(R"({"type": "integer", "format": "uint"})"), {"18446744073709551615"},
             {"-1", "18446744073709551616"});
  tiny.Check(SchemaOf(R"({"type": "integer", "format": "int16"})"), {"-32768"}, {"32768"});
}

TEST(Formats, AnEscapeDoesNotDisguiseADeclaredName) {
  TinyGrammars().Check(
      SchemaOf(R"({"properties": {"é": {"type": "null"}}, "additionalProperties": true})"),
      {R"({"\u00e9":null,"\u00e8":1})"}, {R"({"\u00e9":1})", R"({"a":1,"\u00E9":1})"});
}

TEST(Formats, NullableIsAsInOpenApi) {
  TinyGrammars().Check(SchemaOf(R"({"type": "integer", "format": "int32", "nullable": true})"),
                       {"null", "2147483647", "-2147483648"}, {"2147483648", "true"});
}

TEST(Formats, LengthsHoldFarFromTheStart) {
  const auto quoted = [](int chars) { return Cat("\"", std::string(chars, 'a'), "\""); };
  for (const std::string_view pattern : {"", R"(, "pattern": "^.*a$")"}) {
    TinyGrammars().Check(SchemaOf(Cat(R"({"minLength": 70, "maxLength": 200)", pattern, "}")),
                         {quoted(70), quoted(200)}, {quoted(69), quoted(201)});
  }
}

// The shortcuts that find a mask, against the plainest way: a token's bytes one at a time.
TEST(Formats, ATokenIsAllowedJustIfItsBytesAre) {
  TinyGrammars tiny;
  std::mt19937 random(1);
  for (const ResponseFormat& format :
       {ResponseFormat::AnyObject(), ResponseFormat::TextWithout({"<call>"}),
        RegexOf("(ab|é|🐟)*.{0,20}"), RegexOf("([A-Z]?[a-z]{1,4} ){1,9}[A-Z]{2,3}"),
        RegexOf("( ?[a-z]{0,3}[a-m]| [A-Z]+,)+"),
        SchemaOf(R"({"type": "array", "uniqueItems": true, "minItems": 9,
            "items": {"enum": ["", "a", "ab", "abc", "é", "a\n", 1, 12, null, true]}})"),
        SchemaOf(R"({"type": "object", "minProperties": 9, "additionalProperties": {"const": 1}})"),
        SchemaOf(R"({"type": "array", "items": {"anyOf": [{"maxLength": 18, "type": "string"},
            {"type": "string", "pattern": "^[^b]*$", "maxLength": 45}, {"enum": ["abc", 12]}]}})")}) {
    for (int round = 0; round < 6; ++round) {
      ASSERT_OK_AND_ASSIGN(engine::Constraint::Ptr point, tiny.Start(format));
      ASSERT_OK_AND_ASSIGN(const Walker::Walk walk, tiny.walker.Wander(point, 60, random));
      for (const int32_t drawn : walk.ids) {
        for (int32_t token = 256; token < tiny.eos; ++token) {
          absl::StatusOr<engine::Constraint::Ptr> end = point;
          for (const char byte : tiny.tokenizer->TokenBytes(token)) {
            if (end.ok()) end = (*end)->After(static_cast<uint8_t>(byte));
          }
          ASSERT_EQ(kernels::Allows(*point->allowed(), token), end.ok()) << token;
        }
        ASSERT_OK_AND_ASSIGN(point, point->After(drawn));
      }
    }
  }
}

TEST(Formats, HoldForWhatTheDecoderGives) {
  const std::vector<std::string> words = {"▁", "▁▁", "▁a", "a▁", "a", "▁b"};
  text::TinyTokenizer metaspace = text::TinyTokenizer::SentencePiece(words);
  metaspace.decoder = R"({"type": "Sequence", "decoders": [
      {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
      {"type": "ByteFallback"}]})";
  std::mt19937 random(2);
  for (const text::TinyTokenizer& family : {text::TinyTokenizer::SentencePiece(words), metaspace}) {
    TinyGrammars tiny(family);
    for (const std::string text : {"a b", " a", "  b ", ""}) {
      for (int round = 0; round < 60; ++round) {
        const std::vector<int32_t> prompt(round % 2, 'x');
        ASSERT_OK_AND_ASSIGN(const auto start,
                             tiny.Start(ResponseFormat::Text(text), prompt.empty()));
        ASSERT_OK_AND_ASSIGN(const Walker::Walk walk, tiny.walker.Wander(start, 100, random));
        text::Detokenizer detokenizer(*tiny.tokenizer, prompt,
                                      /*skip_special_tokens=*/false);
        std::string decoded;
        for (const int32_t id : walk.ids) decoded += detokenizer.Push(id);
        EXPECT_TRUE(walk.finished);
        EXPECT_EQ(decoded + detokenizer.Finish(), text);
      }
    }
    // A model starts a text with the token that it would use after a space.
    ASSERT_OK_AND_ASSIGN(const auto start,
                         tiny.Start(ResponseFormat::Text("a"), /*starts_text=*/true));
    EXPECT_TRUE(kernels::Allows(*start->allowed(), 258));
  }
}

TEST(Formats, KeepToWhatTheVocabularyCanWrite) {
  text::TinyTokenizer ascii = text::TinyTokenizer::SentencePiece();
  ascii.tokens.resize(128);
  TinyGrammars tiny(ascii);
  tiny.Check(SchemaOf(R"({"const": "é"})"), {R"("\u00e9")"}, {});
  ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start, tiny.Start(RegexOf("aé|b")));
  EXPECT_FALSE(kernels::Allows(*start->allowed(), 'a'));
  EXPECT_EQ(tiny.Refusal(RegexOf("é")),
            "INVALID_ARGUMENT: regex is met by no output: it contradicts itself, or the model "
            "cannot write it");

  ascii.tokens.resize('z');
  EXPECT_THAT(TinyGrammars(ascii).Refusal(RegexOf("a")), HasSubstr("no token for the byte 0x7a"));
}

}  // namespace
}  // namespace sardine::grammar
