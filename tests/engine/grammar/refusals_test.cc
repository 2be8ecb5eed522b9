// What is malformed, not enforced, or past a limit.
#include <atomic>

#include "tests/engine/grammar/grammar_fixture.h"

namespace sardine::grammar {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Refusals = std::vector<std::pair<std::string, std::string>>;

std::string Times(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(Refusals, AKeywordThatIsNotEnforcedIsNamed) {
  TinyGrammars tiny;
  for (const auto& [keyword, value] :
       Refusals{{"uniqueItems", "true"},
                {"$dynamicRef", R"("#a")"},
                {"multipleOf", "0.01"},
                {"const", "123456789012345678901"},
                {"format", R"("regex")"},
                {"$ref", R"("other.json#/a")"},
                {"pattern", R"("(?<=a)b")"},
                {"patternProperties", R"({"(?<=a)b": {}})"},
                {"unevaluatedProperties", R"(false, "allOf": [])"}}) {
    const std::string schema = Cat(R"({"properties": {"a": {")", keyword, "\": ", value, "}}}");
    EXPECT_THAT(tiny.Refusal(SchemaOf(schema)),
                StartsWith(Cat("UNIMPLEMENTED: schema.properties.a.", keyword, " ")));
  }
}

TEST(Refusals, MalformedSchemas) {
  TinyGrammars tiny;
  for (const auto& [schema, message] :
       Refusals{{"7", "schema must be a schema, not 7"},
                {R"({"type": "text"})", R"(schema.type is not a type: "text")"},
                {R"({"items": [3]})", "schema.items[0] must be a schema"},
                {R"({"enum": "a"})", "schema.enum must be an array"},
                {R"({"required": [1]})", "schema.required[0] must be a string"},
                {R"({"properties": []})", "schema.properties must be an object"},
                {R"({"minLength": -1})", "schema.minLength must be a whole number"},
                {R"({"maximum": "1"})", "schema.maximum must be a number"},
                {R"({"multipleOf": 0})", "schema.multipleOf must be above 0"},
                {R"({"pattern": "("})", "schema.pattern has an unmatched ("},
                {R"({"$ref": "#/$defs/a"})", "schema.$ref points to nothing"},
                {R"({"anyOf": [{"$ref": "#"}]})", "schema refers to itself"}}) {
    EXPECT_THAT(tiny.Refusal(SchemaOf(schema)), StartsWith(Cat("INVALID_ARGUMENT: ", message)));
  }
}

TEST(Refusals, APathStartsAtTheField) {
  const Json request =
      Json::Parse(R"({"a": [], "b": {"items": {"$dynamicRef": ""}}})", "request").value();
  EXPECT_EQ(TinyGrammars().Refusal(ResponseFormat::Schema(request["b"], "format.schema")),
            "UNIMPLEMENTED: format.schema.items.$dynamicRef is not supported");
}

TEST(Refusals, SchemasThatNothingFits) {
  TinyGrammars tiny;
  for (const char* schema :
       {"false", R"({"enum": []})", R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})",
        R"({"type": "string", "pattern": "^(aa)*$", "minLength": 3, "maxLength": 3})",
        R"({"type": "array", "items": false, "minItems": 1})",
        R"({"type": "object", "required": ["a"], "additionalProperties": false})",
        R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})"}) {
    EXPECT_EQ(tiny.Refusal(SchemaOf(schema)),
              "INVALID_ARGUMENT: schema is met by no output: it contradicts itself, or the model "
              "cannot write it");
  }
  EXPECT_THAT(tiny.Refusal(ResponseFormat::Choice({})), HasSubstr("is met by no output"));
}

TEST(Refusals, MalformedPatterns) {
  TinyGrammars tiny;
  for (const char* pattern : {"(a", "a)", "[a", "*", "a**", "a{2,1}", "[b-a]", "[a-\\d]", "\\",
                              "\\x4", "\\u{110000}", "\\u{41", "\\p", "(?<a b>c)", "\xFF"}) {
    EXPECT_THAT(tiny.Refusal(RegexOf(pattern)), StartsWith("INVALID_ARGUMENT: regex ")) << pattern;
  }
  EXPECT_THAT(tiny.Refusal(ResponseFormat::Text("\xFF")), HasSubstr("is not valid UTF-8"));
}

TEST(Refusals, PatternsThatAreNotSupported) {
  TinyGrammars tiny;
  for (const auto& [pattern, what] : Refusals{{"(a)\\1", "a backreference"},
                                              {"(?<!a)b", "a lookbehind"},
                                              {"\\ba", "a word boundary"},
                                              {"(?i)a", "a flag"},
                                              {"a++", "a possessive quantifier"},
                                              {"((?!ab).)*", "a lookahead that repeats"},
                                              {"[[:alpha:]]", "a POSIX class"},
                                              {"\\p{Greek}", "the property"},
                                              {"\\q", "the escape \\q"}}) {
    EXPECT_THAT(tiny.Refusal(RegexOf(pattern)), StartsWith(Cat("UNIMPLEMENTED: regex has ", what)));
  }
}

TEST(Refusals, SizesAreLimited) {
  TinyGrammars tiny;
  const auto titled = [](int bytes) {
    return SchemaOf(Cat(R"({"title":")", std::string(bytes - 12, 'a'), R"("})"));
  };
  EXPECT_OK(tiny.Start(titled(256 << 10)));
  EXPECT_EQ(tiny.Refusal(titled((256 << 10) + 1)),
            "INVALID_ARGUMENT: schema has 262145 bytes, and the limit is 262144");
  EXPECT_OK(tiny.Start(RegexOf(std::string(8192, 'a'))));
  EXPECT_EQ(tiny.Refusal(RegexOf(std::string(8193, 'a'))),
            "INVALID_ARGUMENT: regex has 8193 bytes, and the limit is 8192");
  EXPECT_EQ(tiny.Refusal(SchemaOf(Cat(R"({"pattern": ")", std::string(8193, 'a'), R"("})"))),
            "INVALID_ARGUMENT: schema.pattern has 8193 bytes, and the limit is 8192");
  EXPECT_THAT(tiny.Refusal(RegexOf("((a{1000}){1000}){1000}")), HasSubstr("100000 atoms"));
  EXPECT_THAT(tiny.Refusal(ResponseFormat::Text(std::string(3 << 20, 'a'))),
              HasSubstr("2097152 bytes"));
}

TEST(Refusals, DepthsAreLimited) {
  TinyGrammars tiny;
  EXPECT_OK(tiny.Start(RegexOf(Times("(", 64) + Times(")", 64))));
  EXPECT_THAT(tiny.Refusal(RegexOf(Times("(", 4000))), HasSubstr("more than 64 deep"));
  ResponseFormat format = ResponseFormat::Text("a");
  std::string chain = R"({"$ref": "#/$defs/0", "$defs": {)";
  for (int i = 0; i < 100; ++i) {
    format = ResponseFormat::Optional(std::move(format));
    chain += Cat("\"", i, R"(": {"$ref": "#/$defs/)", i + 1, "\"},");
  }
  EXPECT_THAT(tiny.Refusal(format), HasSubstr("more than 64 deep"));
  EXPECT_THAT(tiny.Refusal(SchemaOf(chain + R"("100": {}}})")), HasSubstr("more than 64 deep"));
}

TEST(Refusals, WorkIsLimited) {
  TinyGrammars tiny;
  const std::string either = R"({"anyOf": [{"minimum": 1}, {"maximum": 0}]},)";
  for (const ResponseFormat& format :
       {RegexOf("[ab]*a[ab]{30}"), SchemaOf(R"({"minLength": 1e9})"),
        SchemaOf(Cat(R"({"allOf": [)", Times(either, 40), "{}]}"))}) {
    EXPECT_THAT(tiny.Refusal(format),
                StartsWith(Cat("INVALID_ARGUMENT: ", format.field, " is too complex")));
  }
}

TEST(Refusals, AnOutputPastALimitIsTheFaultOfItsFormat) {
  TinyGrammars tiny(text::TinyTokenizer::ByteLevel({std::string(2000, '[')}));
  absl::StatusOr<engine::Constraint::Ptr> point = tiny.Start(SchemaOf("{}"));
  int depth = 0;
  for (; point.ok() && depth < 100'000; depth += 2000) point = (*point)->After(256);
  EXPECT_GT(depth, 20'000);
  EXPECT_THAT(point.status().ToString(), StartsWith("INVALID_ARGUMENT: the output has too many"));
}

TEST(Refusals, ACompilationCanBeCancelled) {
  TinyGrammars tiny;
  const std::atomic<bool> cancelled = true;
  for (const ResponseFormat& format :
       {ResponseFormat::AnyObject(), RegexOf("a+"), ResponseFormat::Text("a")}) {
    EXPECT_TRUE(absl::IsCancelled(tiny.compiler.Start(format, false, &cancelled).status()));
    EXPECT_OK(tiny.Start(format));
  }
}

}  // namespace
}  // namespace sardine::grammar
