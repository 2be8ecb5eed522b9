#include "engine/text/pattern.h"

#include <string>

#include "tests/support/status_matchers.h"

namespace sardine::text {
namespace {

using ::testing::HasSubstr;

// The text with its matches in angle brackets.
absl::StatusOr<std::string> Mark(std::string_view regex, std::string_view text) {
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Regex(regex));
  std::string marked;
  RETURN_IF_ERROR(pattern.Partition(text, [&](std::string_view part, bool is_match) {
    marked += is_match ? Cat("<", part, ">") : Cat(part);
    return absl::OkStatus();
  }));
  return marked;
}

TEST(PatternTest, ReadsOnigurumaSyntax) {
  const struct {
    const char *regex, *text, *marked;
  } cases[] = {
      {R"(\s)", "\u180E\u0085\x1C", "\u180E<\u0085>\x1C"},
      {R"([^\S\n]+)", "a \t\n", "a< \t>\n"},
      {R"(\w+)", "e\u0301-_", "<e\u0301>-<_>"},
      {R"(\h+)", "fg 9", "<f>g <9>"},
      {R"(\p{Han})", "、中", "、<中>"},
      {"(?i:'s)", "'S'ſ", "<'S><'ſ>"},
      {"a{1,2}+", "aaaaa", "<aaaaa>"},
      {"a{,2}", "aaa", "<aa><a>"},
      {"[a[bc]]+", "abc]", "<abc>]"},
      {R"(\p{Alpha}+)", "a1aé", "<a>1<aé>"},
      {R"([^1[:^alnum:]]+)", "a12 b", "<a>1<2> <b>"},
      {"a$", "a\na\r", "<a>\na\r"},
      {"a*", "éaab", "<>é<aa>b<>"},
  };
  for (const auto& [regex, text, marked] : cases) {
    ASSERT_OK_AND_ASSIGN(const std::string result, Mark(regex, text));
    EXPECT_EQ(result, marked) << regex;
  }
}

TEST(PatternTest, RefusesSyntaxThatDoesNotCarryOver) {
  for (const char* regex : {"[a-c&&b]", "[a[^b]]", "[[:vowel:]]", "(?i:ss)", "(?i:ß)", "a(?i)b",
                            "(*ACCEPT)", R"(\C)", R"(a\K)", R"((a)\1)", R"(\pL)", R"(\xE9)"}) {
    EXPECT_THAT(ErrorOf(Pattern::Regex(regex)), HasSubstr("is not supported")) << regex;
  }
}

TEST(PatternTest, RefusesBrokenSyntax) {
  for (const char* regex : {"(", ")", "[a", "a\\", "*", R"(\p{L)", R"(\p{Nothing})", R"(\x{)"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Pattern::Regex(regex).status())) << regex;
  }
}

TEST(PatternTest, RepeatsAGroupOverALongRun) {
  const std::string run(500'000, '\n');
  ASSERT_OK_AND_ASSIGN(const std::string marked, Mark(R"((?:\r?\n)+)", run));
  EXPECT_TRUE(marked == Cat("<", run, ">"));
}

TEST(PatternTest, RunawayBacktrackingEnds) {
  EXPECT_THAT(ErrorOf(Mark("(a|aa)+$", std::string(200, 'a') + "!")), HasSubstr("gave up"));
}

}  // namespace
}  // namespace sardine::text
