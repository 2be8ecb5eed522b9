// The formats that tool calls are made of.
#include <random>

#include "tests/engine/grammar/grammar_fixture.h"

namespace sardine::grammar {
namespace {

using ::testing::HasSubstr;

constexpr char kTrip[] = R"({"properties": {
    "city": {"type": "string", "minLength": 1}, "days": {"type": "integer", "maximum": 9},
    "by": {"enum": ["sea", "air"]}, "note": {"type": ["string", "null"]}, "return": {"type": "boolean"},
    "stops": {"type": "array", "items": {"type": "object", "properties": {"at": {"type": "string"}}}}},
  "required": ["city", "days"]})";

Notation Alike(const Notation::Member& member, std::string separator) {
  Notation notation = {.separator = std::move(separator)};
  notation.members.fill(member);
  return notation;
}

Notation Tags() {
  Notation notation = Alike({"<p=\x01>\n", "\n</p>"}, "\n");
  notation.bare_strings = true;
  return notation;
}

ResponseFormat MembersOf(std::string_view schema, Notation notation, bool loose = false) {
  return ResponseFormat::Members(Json::Parse(schema, "file").value(), "schema", loose,
                                 std::move(notation));
}

ResponseFormat LooseOf(std::string_view schema) {
  return ResponseFormat::Schema(Json::Parse(schema, "file").value(), "schema", /*loose=*/true);
}

std::string Tagged(const std::vector<std::pair<std::string, std::string>>& members) {
  std::string text;
  for (const auto& [key, value] : members)
    text += Cat(text.empty() ? "" : "\n", "<p=", key, ">\n", value, "\n</p>");
  return text;
}

TEST(Notations, BareStringsObeyTheSchema) {
  const auto with = [](const char* key, const char* value) {
    return Tagged({{"city", "Vigo"}, {key, value}, {"days", "2"}});
  };
  TinyGrammars().Check(
      MembersOf(kTrip, Tags()),
      {Tagged({{"city", "12"}, {"days", "2"}}), Tagged({{"city", "a \"b\"\n\\é</"}, {"days", "2"}}),
       with("by", "sea"), with("note", "null"), with("note", "12"), with("return", "true"),
       with("stops", R"([{"at": "a\n"}])")},
      {"", Tagged({{"city", ""}, {"days", "2"}}), Tagged({{"days", "2"}, {"city", "a"}}),
       Tagged({{"city", "a</p>b"}, {"days", "2"}}), Tagged({{"city", "a"}, {"days", "10"}}),
       with("by", "\"sea\""), with("note", "None"), with("note", " null"), with("city", "b"),
       with("other", "1"), with("stops", "[{at: 1}]")});
}

TEST(Notations, PythonHasItsOwnWords) {
  Notation notation = Alike({"\x01=", ""}, ", ");
  notation.python = true;
  TinyGrammars().Check(
      MembersOf(kTrip, notation),
      {R"(return=True, city="a", days=1, note=None)",
       R"(city='a"\'\n', days=1, return=true, stops=[{'at': "'"}])"},
      {"city='a\", days=1", "city='a'b', days=1", "city=a, days=1", R"(city="a", days=1, )"});
  TinyGrammars().Check(MembersOf(R"({"additionalProperties": {"type": "array"}})", notation),
                       {"", "_a-1=[False], b=[{\"é\": None}]"}, {"1a=[]", "é=[]", "a=1"});
}

TEST(Notations, AQuoteMayBeAnyMarker) {
  Notation notation = Alike({"\x01:", ""}, ",");
  notation.quote = "<q>";
  TinyGrammars().Check(MembersOf(kTrip, notation),
                       {"city:<q>a\"\n<q>,days:1,stops:[{at:<q><q>},{}]"},
                       {"city:\"a\",days:1", "city:<q>a<q>b<q>,days:1",
                        "city:<q>a<q>,days:1,stops:[{\"at\":<q><q>}]"});
}

TEST(Notations, MarkersMayTellTheTypeAndRepeatTheKey) {
  Notation notation = Alike({"<\x01 json>", "</\x01>"}, "");
  notation.members[Notation::kString].before = "<\x01>";
  notation.bare_strings = true;
  TinyGrammars().Check(
      MembersOf(
          R"({"properties": {"a": {"type": ["string", "integer"]}}, "additionalProperties": true})",
          notation),
      {"", "<a>12</a>", "<a json>12</a>", "<a></b></a>"},
      {"<a json>x</a>", "<a json>\"x\"</a>", "<a></a></a>", "<b>x</b>"});
}

TEST(Notations, MembersMayHaveAlternatives) {
  TinyGrammars().Check(
      MembersOf(
          R"({"anyOf": [{"$ref": "#/$defs/a"}, {"properties": {"b": {"const": 2}}, "required": ["b"]}],
                    "$defs": {"a": {"properties": {"a": {"const": 1}}, "required": ["a"]}}})",
          Alike({"\x01=", ""}, ";")),
      {"a=1", "b=2"}, {"", "a=2"});
}

TEST(Notations, NoWalkGetsStuck) {
  TinyGrammars tiny;
  Notation python = Alike({"\x01=", ""}, ", ");
  python.python = true;
  Notation quoted = Alike({"\x01:", ""}, ",");
  quoted.quote = "<tool>";
  const std::string counted = R"({"type": "object", "minProperties": 3, "maxProperties": 4,
      "propertyNames": {"enum": ["a", "ab", "b'", "c", "d"]}, "additionalProperties": {"type": "array",
      "uniqueItems": true, "minItems": 2, "items": {"enum": ["", "é", "'", true, 1]}}})";
  std::mt19937 random(3);
  for (const Notation& notation : {Tags(), python, quoted}) {
    for (const std::string& schema :
         {std::string(kTrip), std::string("{}"), counted,
          Cat(R"({"required": ["x"], "properties": {"x": )", counted, "}}")}) {
      ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start,
                           tiny.Start(MembersOf(schema, notation)));
      for (int round = 0; round < 10; ++round)
        ASSERT_OK(tiny.walker.Wander(start, 150, random)) << schema;
    }
  }
}

TEST(Markers, MixTokensWithText) {
  text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel({"</think>"});
  constexpr int32_t kThink = 256;
  const int32_t start = tiny.Add("<s>");
  const int32_t longer = tiny.Add("<s>>");
  const int32_t eos = tiny.Add("</s>");
  const std::unique_ptr<text::Tokenizer> tokenizer = tiny.Build();
  GrammarCompiler compiler(*tokenizer, tokenizer->size(), {eos}, {}, {kThink});
  const auto begin = [&](const ResponseFormat& format) {
    return compiler.Start(format, false, nullptr);
  };

  ASSERT_OK_AND_ASSIGN(engine::Constraint::Ptr point,
                       begin(ResponseFormat::Marker("a</think><s>><s><")));
  for (const int32_t token : {int32_t{'a'}, kThink, longer, start, int32_t{'<'}}) {
    for (int32_t other = 0; other <= eos; ++other)
      ASSERT_EQ(kernels::Allows(*point->allowed(), other), other == token);
    ASSERT_OK_AND_ASSIGN(point, point->After(token));
  }
  EXPECT_TRUE(kernels::Allows(*point->allowed(), eos));

  for (const ResponseFormat& format : {ResponseFormat::TextWithout({}), RegexOf(".*")}) {
    ASSERT_OK_AND_ASSIGN(point, begin(format));
    EXPECT_FALSE(kernels::Allows(*point->allowed(), kThink));
    EXPECT_TRUE(kernels::Allows(*point->allowed(), '<'));
  }
  EXPECT_THAT(begin(ResponseFormat::Marker("a</s>")).status().ToString(),
              HasSubstr("met by no output"));
}

TEST(Markers, TextMayLackSeveral) {
  TinyGrammars().Check(ResponseFormat::TextWithout({"abc", "bz"}), {"", "abab", "zb"},
                       {"abz", "aabc"});
}

TEST(Prefills, AreGoneOnFrom) {
  TinyGrammars tiny;
  const ResponseFormat format =
      ResponseFormat::Sequence({ResponseFormat::Marker("<tool>"), SchemaOf(kTrip)});
  tiny.Check(ResponseFormat::After(
                 R"(<tool>{"by": "sea", "city": "<tool>)" + std::string(5000, 'a'), format),
             {R"(b", "days": 1})"}, {R"("})", R"(", "by": "air", "days": 1})", "{}"});
  EXPECT_THAT(tiny.Refusal(ResponseFormat::After(R"(<tool>{"days)", format)),
              HasSubstr("the prefill cannot be the start"));
  EXPECT_THAT(tiny.Refusal(ResponseFormat::Optional(ResponseFormat::After("", format))),
              HasSubstr("only the whole"));
}

TEST(LooseSchemas, EnforceAllButWhatIsPassedOver) {
  TinyGrammars tiny;
  for (const char* unenforced :
       {R"("pattern": "(?<=a)b")", R"("format": "regex")", R"("$ref": "other.json")",
        R"("multipleOf": 0.1)", R"("uniqueItems": true)", R"("type": "list")",
        R"("required": true)", R"("items": 7)", R"("not": {"pattern": "\\b"})",

        R"("patternProperties": {"\\b": {}}, "additionalProperties": false)"}) {
    SCOPED_TRACE(unenforced);
    tiny.Check(LooseOf(Cat(R"({"properties": {"a": {"maxItems": 2, )", unenforced,
                           R"(}}, "required": ["a"]})")),
               {R"({"a": [{}, {}]})", R"({"a": 0.25})", R"({"a": "("})", R"({"a": {"b": 1}})"},
               {"{}", R"({"a": [1, 2, 3]})"});
  }
}

TEST(LooseSchemas, KeepTheirOutlineIfTheyAreTooComplexOrImpossible) {
  TinyGrammars tiny;
  for (const char* hard :
       {R"("pattern": "^[ab]*a[ab]{30}$")", R"("minLength": 2, "maxLength": 1)"}) {
    const ResponseFormat format =
        LooseOf(Cat(R"({"type": "object", "properties": {"a": {"type": "string", )", hard,
                    R"(}}, "required": ["a"]})"));
    EXPECT_OK(tiny.compiler.StartIfQuick(format, false));
    tiny.Check(ResponseFormat::Sequence({format, format}), {R"({"a":"z"}{"a":""})"},
               {R"({"a":"z"}{"a":1})", "{}{}"});
  }
  tiny.Check(LooseOf(R"({"type": "object", "$ref": "#"})"), {R"({"a":1})"}, {"1"});
  tiny.Check(LooseOf("false"), {"1"}, {"a"});
  tiny.Check(MembersOf(R"({"type": "string"})", Alike({"\x01=", ""}, ";"), /*loose=*/true), {"a=1"},
             {"a"});
}

}  // namespace
}  // namespace sardine::grammar
