// Caches, threads, and the contract of a constraint.
#include <random>
#include <thread>

#include "tests/engine/grammar/grammar_fixture.h"

namespace sardine::grammar {
namespace {

using ::testing::HasSubstr;

ResponseFormat Records() {
  return SchemaOf(R"({"type": "array", "maxItems": 4, "items": {"type": "object", "properties": {
      "name": {"type": "string", "maxLength": 40}, "more": {"$ref": "#"}}, "required": ["name"]}})");
}

// A walk's tokens follow from the masks on its way.
std::vector<std::vector<int32_t>> SeededWalks(TinyGrammars& tiny) {
  std::mt19937 random(3);
  std::vector<std::vector<int32_t>> walks;
  for (int round = 0; round < 30; ++round) {
    const ResponseFormat format = round % 3 == 0 ? RegexOf(Cat("[a-c]{0,", round, "}")) : Records();
    walks.push_back(tiny.walker.Wander(tiny.Start(format).value(), 100, random).value().ids);
  }
  return walks;
}

TEST(GrammarCompiler, CachesAFormatByItsValue) {
  TinyGrammars tiny;
  ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start, tiny.Start(Records()));
  EXPECT_EQ(tiny.Start(Records()).value(), start);
  EXPECT_NE(tiny.compiler.Start(Records(), true, nullptr).value(), start);

  const engine::Constraint::Ptr either =
      tiny.Start(ResponseFormat::Choice({ResponseFormat::Text("a"), ResponseFormat::Text("b")}))
          .value();
  for (const ResponseFormat& other :
       {ResponseFormat::Sequence({ResponseFormat::Text("a"), ResponseFormat::Text("b")}),
        ResponseFormat::Choice({ResponseFormat::Text("ab"), ResponseFormat::Text("")}),
        ResponseFormat::Choice({ResponseFormat::Text("a"), ResponseFormat::Marker("b")})}) {
    EXPECT_NE(tiny.Start(other).value(), either);
  }
}

TEST(GrammarCompiler, EvictsTheFormatLeastRecentlyUsed) {
  TinyGrammars tiny(TinyGrammars::Awkward(), {.format_bytes = 20'000});
  const auto start = [&](int i) { return tiny.Start(ResponseFormat::Text(Cat(i))).value(); };
  std::vector<engine::Constraint::Ptr> starts;
  for (int i = 0; i < 100; ++i) {
    starts.push_back(start(i));
    EXPECT_EQ(start(0), starts[0]);
  }
  EXPECT_EQ(start(99), starts[99]);
  EXPECT_NE(start(1), starts[1]);
}

TEST(GrammarCompiler, AQuickStartLeavesOnlySlowWorkUndone) {
  TinyGrammars tiny;
  const auto quickly = [&](const ResponseFormat& format) {
    return tiny.compiler.StartIfQuick(format, false);
  };
  EXPECT_NE(quickly(Records()).value(), nullptr);
  EXPECT_EQ(quickly(RegexOf("(")).status(), tiny.Start(RegexOf("(")).status());
  EXPECT_EQ(quickly(RegexOf("[ab]*a[ab]{30}")).value(), nullptr);

  const ResponseFormat slow = RegexOf("[ab]*a[ab]{12}");
  EXPECT_EQ(quickly(slow).value(), nullptr);
  ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start, tiny.Start(slow));
  EXPECT_EQ(quickly(slow).value(), start);
}

TEST(GrammarCompiler, SharesTheMaskWithinAString) {
  TinyGrammars tiny;
  const ResponseFormat format = SchemaOf(R"({"type": "string", "maxLength": 1000})");
  EXPECT_EQ(tiny.After(format, "\"a").value()->allowed(),
            tiny.After(format, "\"é12").value()->allowed());
}

TEST(GrammarCompiler, NeitherCachesNorThreadsChangeAMask) {
  TinyGrammars uncached(TinyGrammars::Awkward(), {.format_bytes = 0, .mask_bytes = 0});
  const std::vector<std::vector<int32_t>> expected = SeededWalks(uncached);
  for (const int64_t bytes : {10'000, 10'000'000}) {
    TinyGrammars shared(TinyGrammars::Awkward(), {.format_bytes = bytes, .mask_bytes = bytes});
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { EXPECT_EQ(SeededWalks(shared), expected); });
    }
  }
}

TEST(GrammarCompiler, AQuickStepAgreesWithASlowOne) {
  TinyGrammars quick;
  TinyGrammars slow;
  std::mt19937 random(4);
  for (int round = 0; round < 10; ++round) {
    engine::Constraint::Ptr a = quick.Start(Records()).value();
    engine::Constraint::Ptr b = slow.Start(Records()).value();
    ASSERT_OK_AND_ASSIGN(const Walker::Walk walk, slow.walker.Wander(b, 100, random));
    for (const int32_t token : walk.ids) {
      a = a->QuicklyAfter(token);
      ASSERT_NE(a, nullptr);
      ASSERT_OK_AND_ASSIGN(b, b->After(token));
      ASSERT_EQ(*a->allowed(), *b->allowed());
    }
  }
}

TEST(GrammarCompiler, AQuickStepDeclinesMuchWork) {
  std::vector<ResponseFormat> ways;
  ways.reserve(5000);
  for (int i = 0; i < 5000; ++i) ways.push_back(RegexOf(Cat("ab", i)));
  TinyGrammars tiny;
  ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start,
                       tiny.Start(ResponseFormat::Choice(ways)));
  EXPECT_EQ(start->QuicklyAfter('a'), nullptr);
  ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr next, start->After('a'));
  EXPECT_TRUE(kernels::Allows(*next->allowed(), 'b'));
}

TEST(GrammarCompiler, AlternativesThatStartAlikeDoNotMultiply) {
  const ResponseFormat format = SchemaOf(R"({"anyOf": [
      {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": 1}], "minItems": 2},
      {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": 2}], "minItems": 2},
      {"type": "null"}]})");
  std::string text = "null";
  for (int depth = 0; depth < 100; ++depth) text = Cat("[", text, ",", 1 + depth % 2, "]");
  TinyGrammars().Check(format, {text}, {text + "]"});
}

TEST(GrammarCompiler, RefusesATokenThatIsNotAllowed) {
  TinyGrammars tiny;
  ASSERT_OK_AND_ASSIGN(const engine::Constraint::Ptr start, tiny.Start(RegexOf("a?")));
  for (const int32_t token : {int32_t{'b'}, tiny.eos, tiny.marker, -1, INT32_MAX}) {
    EXPECT_TRUE(absl::IsInvalidArgument(start->After(token).status())) << token;
    EXPECT_EQ(start->QuicklyAfter(token), nullptr);
  }
}

TEST(GrammarCompiler, KeepsToTheModelsVocabularyAndItsEos) {
  const std::unique_ptr<text::Tokenizer> tokenizer =
      text::TinyTokenizer::ByteLevel({"a!", "ab", "ac"}).Build();
  const ResponseFormat format = RegexOf(".+");
  // The constraint outlives its compiler.
  ASSERT_OK_AND_ASSIGN(
      engine::Constraint::Ptr point,
      GrammarCompiler(*tokenizer, 258, {0, 256, 900}).Start(format, false, nullptr));
  EXPECT_FALSE(kernels::Allows(*point->allowed(), 256));
  EXPECT_TRUE(kernels::Allows(*point->allowed(), 257));
  EXPECT_FALSE(kernels::Allows(*point->allowed(), 258));
  ASSERT_OK_AND_ASSIGN(point, point->After(257));
  EXPECT_TRUE(kernels::Allows(*point->allowed(), 0));
  EXPECT_TRUE(kernels::Allows(*point->allowed(), 256));

  ASSERT_OK_AND_ASSIGN(point,
                       GrammarCompiler(*tokenizer, 320, {300}).Start(format, false, nullptr));
  EXPECT_TRUE(kernels::Allows(*point->allowed(), 258));
  EXPECT_FALSE(kernels::Allows(*point->allowed(), 259));
  EXPECT_THAT(ErrorOf(GrammarCompiler(*tokenizer, 259, {}).Start(format, false, nullptr)),
              HasSubstr("the model has no EOS"));
}

TEST(GrammarCompiler, OffersForcedTextSpacedAsTheOutputIs) {
  TinyGrammars tiny;
  const auto forced = [&](const ResponseFormat& format, std::string_view written,
                          int32_t most = 99) {
    std::string text;
    for (const int32_t id : tiny.After(format, written).value()->Forced(most))
      text += tiny.tokenizer->TokenBytes(id);
    return text;
  };
  const ResponseFormat pair =
      SchemaOf(R"({"type": "object", "required": ["a", "b/é", "c"], "properties": {
      "a": {"type": "string"}, "b/é": {"const": "x"}, "c": {"type": "boolean"}}})");
  EXPECT_EQ(forced(pair, ""), R"({"a": ")");
  EXPECT_EQ(forced(pair, R"({"a": "some)"), "");
  EXPECT_EQ(forced(pair, R"({"a": "some")"), R"(, "b/é": "x", "c":)");
  EXPECT_EQ(forced(pair, R"({"a":"",)"), R"( "b/é":"x", "c":)");
  EXPECT_EQ(forced(pair, "{\n  \"a\": \"\",\n"), "  \"b/é\": \"x\",\n  \"c\":");
  const ResponseFormat call =
      ResponseFormat::Sequence({ResponseFormat::Marker("x<tool>y"), RegexOf("z?")});
  EXPECT_EQ(forced(call, ""), "x<tool>y");
  EXPECT_EQ(forced(call, "", 2), "x<tool>");
}

}  // namespace
}  // namespace sardine::grammar
