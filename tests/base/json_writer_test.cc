#include "base/json_writer.h"

#include <bit>
#include <cmath>
#include <random>

#include "base/json.h"
#include "base/utf8.h"
#include "tests/support/status_matchers.h"

namespace sardine {
namespace {

TEST(JsonWriter, AnyBytesGiveValidJsonAndValidTextReadsBack) {
  const std::vector<std::string> pieces = {"a",      "\"",   "\\",       "\n",
                                           {'\0'},   "\x1F", "\x7F",     "é",
                                           "\u2028", "🦊",   "\xF0\x9F", "\xED\xA0\x80"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (int i = round % 6; i > 0; --i) text += pieces[random() % pieces.size()];
    const std::string written = JsonWriter().String(text).Take();
    ASSERT_OK_AND_ASSIGN(const Json json, Json::Parse(written, "written"));
    EXPECT_EQ(json.String().value() == text, IsValidUtf8(text));
    EXPECT_EQ(written.find("\u2028"), std::string::npos);
  }
}

TEST(JsonWriter, FloatsReadBackBitForBit) {
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
    const Json json = Json::Parse(JsonWriter().Floats({&value, 1}).Take(), "written").value();
    if (std::isfinite(value)) {
      ASSERT_EQ(json.size(), 1);
      ASSERT_OK(json.ForEach([&](const Json& read) {
        EXPECT_EQ(static_cast<float>(read.Number().value()), value);
        return absl::OkStatus();
      }));
    } else {
      ASSERT_EQ(json.Brief(), "[null]");
    }
  }
  EXPECT_EQ(JsonWriter().Floats(std::vector{-0.0F, 1.0F, 0.1F}).Take(), "[-0.0,1.0,0.1]");
}

}  // namespace
}  // namespace sardine
