#include "server/tools/pattern.h"

#include <gtest/gtest.h>

#include "base/status.h"
#include "server/tools/atoms.h"

namespace sardine::tools {
namespace {

// As "size name key", "maybe" or "no". In the pattern, N, K and * are slots.
std::string Matched(std::string_view pattern, std::string_view text, bool ended = false) {
  const ToolSchemas tools = {{"tide", {}}, {"tide.high", {}}, {"a:b", {}}};
  const std::string slots = Replaced(
      pattern, {{"N", {kNameSlot}}, {"K", {kKeySlot}}, {"#", {kIndexSlot}}, {"*", {kAnySlot}}});
  const Match match = MatchPattern(slots, text, {&tools, "", ended});
  if (match.kind != Match::kYes) return match.kind == Match::kNo ? "no" : "maybe";
  return Cat(match.size, " ", match.name, " ", match.key);
}

TEST(Pattern, PassesOverWhitespaceButNotWithinATag) {
  EXPECT_EQ(Matched("<a>\n<b>", "<a><b>c"), "6  ");
  EXPECT_EQ(Matched("<a><b>", "<a> \n<b>"), "8  ");
  EXPECT_EQ(Matched("<a>", "< a>"), "no");
  EXPECT_EQ(Matched("<a> <b>", "<a> "), "maybe");
  EXPECT_EQ(Matched("<a> <b>", "<a>" + std::string(1000, ' ')), "no");
}

TEST(Pattern, ANameIsThatOfATool) {
  EXPECT_EQ(Matched("<f=N>", "<f=tide>"), "8 tide ");
  EXPECT_EQ(Matched("<f=N>", "<f=tide.high>"), "13 tide.high ");
  EXPECT_EQ(Matched("<f=N>", "<f=tides>"), "no");
  EXPECT_EQ(Matched("N:#>", "a:b:12>"), "7 a:b ");
  EXPECT_EQ(Matched("N=N;", "tide=a:b;"), "no");
  EXPECT_EQ(Matched("<f>N", "<f>tide"), "maybe");
  EXPECT_EQ(Matched("<f>N", "<f>tide", /*ended=*/true), "7 tide ");
  EXPECT_EQ(Matched("<f>N", "<f>tide.high<"), "12 tide.high ");
}

TEST(Pattern, AKeyIsNoClosingTag) {
  EXPECT_EQ(Matched("<K>", "<a b>"), "5  a b");
  EXPECT_EQ(Matched("<K>", "</a>"), "no");
  EXPECT_EQ(Matched("K=", "a b="), "no");
  EXPECT_EQ(Matched("<c>*<m>", "<c>any json<m>"), "14  ");
}

TEST(Atoms, NoTagOrWordIsSplit) {
  EXPECT_EQ(CommonStart("<a>\n<|START_A|>", "<a><|START_B|>"), "<a>");
  EXPECT_EQ(CommonEnd("x [/THINK] ab", "y[THINK]ab"), "ab");
  EXPECT_EQ(WithoutStart("<a>\n <b> c", "<a><b>"), " c");
  EXPECT_EQ(WithoutEnd("abc", "bc"), std::nullopt);
}

}  // namespace
}  // namespace sardine::tools
