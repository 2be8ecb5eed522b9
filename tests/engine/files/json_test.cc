#include "engine/files/json.h"

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

using ::testing::HasSubstr;

TEST(Json, ErrorsNameTheDocumentAndThePath) {
  ASSERT_OK_AND_ASSIGN(const Json json, Json::Parse(R"({"a": {"b": [1, "x"]}})", "f.json"));
  EXPECT_EQ(ErrorOf(json["a"]["c"]["d"].Number()), "f.json: a.c.d is missing");
  EXPECT_EQ(ErrorOf(json["a"]["b"].ForEach([](const Json& e) { return e.Number().status(); })),
            R"(f.json: a.b[1] must be a number, not "x")");
}

TEST(Json, IntegersDoNotWrap) {
  for (const char* text : {"4294967297", "18446744073709551615", "1e300", "1.5", "-1", "true"}) {
    ASSERT_OK_AND_ASSIGN(const Json json, Json::Parse(text, "f"));
    EXPECT_THAT(ErrorOf(json.Int(0, 100)), HasSubstr("an integer from 0 to 100")) << text;
  }
  EXPECT_EQ(Json::Parse("4.0", "f")->Int(0, 100).value(), 4);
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
