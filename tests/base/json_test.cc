#include "base/json.h"

#include "base/status.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(Json, ErrorsNameTheDocumentAndThePath) {
  ASSERT_OK_AND_ASSIGN(const Json json, Json::Parse(R"({"a": {"b": [1, "x"]}})", "f.json"));
  EXPECT_EQ(ErrorOf(json["a"]["c"]["d"].Number()), "f.json: a.c.d is missing");
  EXPECT_EQ(ErrorOf(json["a"]["b"].ForEach([](const Json& e) { return e.Number().status(); })),
            R"(f.json: a.b[1] must be a number, not "x")");
}

TEST(Json, OnlyAModelsFileMayHaveWhatIsNotFinite) {
  const TempDir dir;
  const auto load = [&](std::string_view text) { return Json::Load(dir.Write("f", text)); };
  constexpr std::string_view kText =
      R"({"a":[null,Infinity,"NaN \" null\\",-Infinity,null],"Infinity":NaN,"b":-1})";
  ASSERT_OK_AND_ASSIGN(const Json json, load(kText));
  EXPECT_EQ(json.Compact(), kText);
  EXPECT_THAT(ErrorOf(json["Infinity"].NumberOr(1)), HasSubstr("must be a number, not NaN"));
  EXPECT_THAT(ErrorOf(Json::Parse(kText, "body")), HasSubstr("not valid JSON"));
  for (const char* word : {"-NaN", "+Infinity", "nan", "Infinityy", "1NaN", "NaN NaN", "Inf"}) {
    EXPECT_THAT(ErrorOf(load(Cat(R"({"a": )", word, "}"))), HasSubstr("not valid JSON")) << word;
  }
}

TEST(Json, IntegersDoNotWrap) {
  for (const char* text : {"4294967297", "18446744073709551615", "1e300", "1.5", "-1", "true"}) {
    ASSERT_OK_AND_ASSIGN(const Json json, Json::Parse(text, "f"));
    EXPECT_THAT(ErrorOf(json.Int(0, 100)), HasSubstr("an integer from 0 to 100")) << text;
  }
  EXPECT_EQ(Json::Parse("4.0", "f")->Int(0, 100).value(), 4);
}

TEST(Json, TellsIntegersFromFloatsAndKeepsAll64Bits) {
  EXPECT_TRUE(Json::Parse("-4", "f")->IsInteger());
  EXPECT_FALSE(Json::Parse("4.0", "f")->IsInteger());
  EXPECT_EQ(Json::Parse("-4", "f")->Number().value(), -4);
  EXPECT_EQ(Json::Parse("9223372036854775807", "f")->Int(0, INT64_MAX).value(), INT64_MAX);
  EXPECT_EQ(Json::Parse("-9223372036854775808", "f")->Int(INT64_MIN, 0).value(), INT64_MIN);
  EXPECT_EQ(Json::Parse("18446744073709551615", "f")->Uint64().value(), UINT64_MAX);
  EXPECT_EQ(Json::Parse("7.0", "f")->Uint64().value(), 7);
  for (const char* text : {"18446744073709551616", "-1", "0.5", "\"1\""}) {
    EXPECT_THAT(ErrorOf(Json::Parse(text, "f")->Uint64()), HasSubstr("from 0 to 1844")) << text;
  }
}

TEST(Json, KeepsTheOrderOfKeysAndTheLastValueOfARepeatedOne) {
  ASSERT_OK_AND_ASSIGN(
      const Json json,
      Json::Parse(R"({"z": [{"x": 1}], "a": [[], {}, 1.5, "\u00e9"], "z": {"y": null}})", "f"));
  EXPECT_EQ(json.Brief(), R"({"z":{"y":null},"a":[[],{},1.5,"\u00e9"]})");
  EXPECT_EQ(json["z"]["y"].Where(), "f: z.y");

  for (const int count : {3, 8, 9, 200000}) {
    std::string text = "{";
    for (int i = count; i > 0; --i) text += Cat("\"", i, "\": ", i, ", ");
    ASSERT_OK_AND_ASSIGN(const Json object, Json::Parse(text + R"("2": 2})", "f"));
    int expected = count;
    EXPECT_OK(object.ForEachMember([&](const std::string& key, const Json& value) {
      EXPECT_EQ(key, Cat(expected));
      EXPECT_EQ(object[key].Int(0, count).value(), expected);
      --expected;
      return value.Int(expected + 1, expected + 1).status();
    }));
    EXPECT_EQ(expected, 0);
    EXPECT_FALSE(object.Has("0"));
  }
}

TEST(Json, ADetachedValueIsTheSameAndKeepsNothingElse) {
  std::string text = R"({"kept": {"z": 0, "a": [[], {}, -1.5, "é", null, true], "z": {"y": -3})";
  for (int i = 0; i < 20; ++i) text += Cat(", \"", i, "\": ", i);
  text += Cat(R"(}, "other": ")", std::string(100'000, 'a'), "\"}");
  ASSERT_OK_AND_ASSIGN(const Json whole, Json::Parse(text, "f"));
  const Json kept = whole["kept"].Detached();
  EXPECT_EQ(kept.Compact(), whole["kept"].Compact());
  EXPECT_EQ(kept["17"].Int(0, 99).value(), 17);
  EXPECT_EQ(kept["z"]["y"].Where(), "f: z.y");
  EXPECT_LT(kept.DocumentBytes(), 10'000);
  EXPECT_GT(whole["missing"].DocumentBytes(), 100'000);
  EXPECT_EQ(whole["missing"].Detached().DocumentBytes(), 0);
}

TEST(Json, SaysWhatIsWrongWithTheTextAndWhere) {
  const auto error = [](std::string_view text) { return ErrorOf(Json::Parse(text, "body")); };
  EXPECT_THAT(error("[\n\"a\xC3(\"]"), AllOf(HasSubstr("UTF-8"), HasSubstr("line 2, column 4")));
  EXPECT_THAT(error("[\xFF]"), AllOf(HasSubstr("UTF-8"), HasSubstr("line 1, column 2")));
  EXPECT_THAT(error(R"("\ud800")"), HasSubstr("surrogate"));
  EXPECT_EQ(error(std::string(65, '[')), "body: nested more than 64 deep at byte 64");
  EXPECT_EQ(error(std::string_view("{}\0x", 4)), "body: not valid JSON: a zero byte at byte 2");
}

TEST(Json, ReadsAFileAsWindowsSavesIt) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const Json json,
                       Json::Load(dir.Write("a.json", "\xEF\xBB\xBF\r\n{\r\n\"a\": 3}\r\n\r\n")));
  EXPECT_EQ(json["a"].Int(0, 9).value(), 3);
  EXPECT_THAT(ErrorOf(Json::Load(dir.Write("b.json", "\xFF\xFE{"))), HasSubstr("UTF-16"));
}

TEST(Json, RefusesBadFilesByName) {
  const TempDir dir;
  EXPECT_THAT(ErrorOf(Json::Load(dir.path() / "no.json")), HasSubstr("no.json: No such file"));
  EXPECT_THAT(ErrorOf(Json::Load(dir.path())), HasSubstr("not a regular file"));
  EXPECT_THAT(ErrorOf(Json::Load(dir.Write("cut.json", "{\n\"a\": "))),
              HasSubstr("cut.json: not valid JSON: parse error at line 2"));
  EXPECT_THAT(ErrorOf(Json::Load(dir.Write("list.json", "[]"))), HasSubstr("must be an object"));
  EXPECT_THAT(ErrorOf(Json::Load(dir.Write("deep.json", std::string(100000, '[')))),
              HasSubstr("nested more than 64 deep"));
  EXPECT_OK(Json::Parse("\"\\\"" + std::string(100, '[') + "\"", "brackets in a string"));
}

}  // namespace
}  // namespace sardine
