#include "engine/text/detokenizer.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "engine/text/stop_strings.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/status_matchers.h"

namespace sardine::text {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<int32_t>;
using Strings = std::vector<std::string>;

Detokenizer Start(const Tokenizer& tokenizer, const Ids& prompt = {}) {
  return {tokenizer, prompt, /*skip_special_tokens=*/true};
}

// A delta for each id, and one from Finish.
Strings Deltas(Detokenizer detokenizer, const Ids& ids) {
  Strings deltas;
  for (const int32_t id : ids) deltas.push_back(detokenizer.Push(id));
  deltas.push_back(detokenizer.Finish());
  return deltas;
}

TEST(DetokenizerTest, HoldsACharacterUntilItIsWhole) {
  const auto byte_level = TinyTokenizer::ByteLevel({"ok ", "\xF0\x9F"}).Build();
  EXPECT_THAT(Deltas(Start(*byte_level), {256, 257, 0xA6, 0x8A}),
              ElementsAre("ok ", "", "", "🦊", ""));
  const auto fallback = TinyTokenizer::SentencePiece().Build();
  EXPECT_THAT(Deltas(Start(*fallback), {0xF0, 0x9F, 0xA6, 0x8A, '\n'}),
              ElementsAre("", "", "", "🦊", "\n", ""));
}

TEST(DetokenizerTest, RepairsInvalidBytes) {
  const auto byte_level = TinyTokenizer::ByteLevel().Build();
  EXPECT_THAT(Deltas(Start(*byte_level), {0xE2, 'x'}), ElementsAre("", "\uFFFDx", ""));
  EXPECT_THAT(Deltas(Start(*byte_level), {0xF0, 0x9F}), ElementsAre("", "", "\uFFFD"));
  const auto fallback = TinyTokenizer::SentencePiece({"x"}).Build();
  EXPECT_THAT(Deltas(Start(*fallback), {0xE2, 256}), ElementsAre("", "\uFFFDx", ""));
  EXPECT_THAT(Deltas(Start(*fallback), {0xF0, 0x9F}), ElementsAre("", "", "\uFFFD\uFFFD"));
}

TEST(DetokenizerTest, KeepsWhatItReleasedOfAFallbackRunThatGoesWrong) {
  const auto tokenizer = TinyTokenizer::SentencePiece().Build();
  const Ids ids = {'\n', 0xFF, '\n'};
  EXPECT_THAT(Deltas(Start(*tokenizer), ids), ElementsAre("\n", "\uFFFD", "\uFFFD", ""));
  EXPECT_EQ(tokenizer->Decode(ids, /*skip_special_tokens=*/true), "\uFFFD\uFFFD\uFFFD");
}

TEST(DetokenizerTest, KeepsALeadingSpaceAfterAPromptWithText) {
  TinyTokenizer tiny = TinyTokenizer::SentencePiece({"▁The", "▁kettle", "▁is", "▁hot"});
  const int32_t bos = tiny.Add("<s>");
  for (const std::string& decoder :
       Strings{tiny.decoder, R"({"type": "Metaspace", "replacement": "▁"})"}) {
    tiny.decoder = decoder;
    const auto tokenizer = tiny.Build();
    EXPECT_THAT(Deltas(Start(*tokenizer, {bos, 256, 257}), {258, 259}),
                ElementsAre(" is", " hot", ""));
    EXPECT_THAT(Deltas(Start(*tokenizer, {256, bos}), {258}), ElementsAre(" is", ""));
    EXPECT_THAT(Deltas(Start(*tokenizer, {bos}), {258, 259}), ElementsAre("is", " hot", ""));
  }
}

TEST(DetokenizerTest, CompletesACharacterThatThePromptBegan) {
  const auto tokenizer = TinyTokenizer::ByteLevel().Build();
  EXPECT_THAT(Deltas(Start(*tokenizer, {'a', 0xC3}), {0xA9}), ElementsAre("é", ""));
}

TEST(StopCutterTest, NoPartOfAStopStringLeaks) {
  StopCutter cutter(std::make_shared<StopStrings>(Strings{"", "STOP"}));
  EXPECT_EQ(cutter.Push("go S"), "go ");
  EXPECT_EQ(cutter.Push("TO"), "");
  EXPECT_EQ(StopCutter(cutter).Finish(), "STO");
  EXPECT_EQ(cutter.Push("P now"), "");
  EXPECT_EQ(cutter.Push("x"), "");
  EXPECT_EQ(cutter.Finish(), "");
  EXPECT_EQ(cutter.matched(), "STOP");
}

TEST(DetokenizerTest, DeltasJoinToTheWholeDecode) {
  TinyTokenizer tiny =
      TinyTokenizer::ByteLevel({" a", "\xF0\x9F", "\xA6\x8A\xE2", "\x82\xAC", "é"});
  tiny.Add("<s>");
  const auto tokenizer = tiny.Build();
  for (int seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    Ids ids(random() % 16);
    for (int32_t& id : ids) id = random() % 3 == 0 ? random() % 256 : 256 + random() % 7;
    const bool skip = seed % 2 == 0;
    const Strings deltas = Deltas(Detokenizer(*tokenizer, {}, skip), ids);
    ASSERT_TRUE(std::ranges::all_of(deltas, IsValidUtf8)) << "seed " << seed;
    ASSERT_EQ(absl::StrJoin(deltas, ""), tokenizer->Decode(ids, skip)) << "seed " << seed;
  }
}

// Stop strings, by comparing each with the end of the text after every byte.
struct TrivialStops {
  void Push(std::string_view bytes, bool may_stop) {
    for (const char byte : bytes) {
      if (stopped) return;
      text += byte;
      size_t longest = 0;
      for (const std::string& stop : stops) {
        if (may_stop && text.ends_with(stop)) longest = std::max(longest, stop.size());
      }
      text.resize(text.size() - longest);
      stopped = longest > 0;
    }
  }

  std::string Released() const {
    for (size_t start = 0; start < text.size() && !stopped; ++start) {
      const std::string tail = text.substr(start);
      for (const std::string& stop : stops) {
        if (stop != tail && stop.starts_with(tail)) return text.substr(0, start);
      }
    }
    return text;
  }

  Strings stops;
  std::string text;
  bool stopped = false;
};

TEST(StopCutterTest, StopsAsATrivialModelDoes) {
  const auto tokenizer = TinyTokenizer::ByteLevel({"ab", "aab", "é", "è", "béa"}).Build();
  const Ids alphabet = {'a', 'b', 256, 257, 258, 259, 260};
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&] { return alphabet[random() % alphabet.size()]; };
    TrivialStops model{Strings(1 + random() % 4)};
    for (std::string& stop : model.stops) {
      for (size_t left = 1 + random() % 3; left > 0; --left) stop += tokenizer->TokenBytes(pick());
    }
    StopCutter cutter(std::make_shared<StopStrings>(model.stops));
    const size_t min_tokens = random() % 8;
    std::string released;
    for (size_t step = 0; step < 16; ++step) {
      const int32_t id = pick();
      model.Push(tokenizer->TokenBytes(id), step >= min_tokens);
      released += cutter.Push(tokenizer->TokenBytes(id), step >= min_tokens);
      ASSERT_EQ(released, model.Released()) << "seed " << seed;
      ASSERT_EQ(!cutter.matched().empty(), model.stopped) << "seed " << seed;
      ASSERT_TRUE(IsValidUtf8(released)) << "seed " << seed;
    }
    ASSERT_EQ(released + cutter.Finish(), model.text) << "seed " << seed;
  }
}

}  // namespace
}  // namespace sardine::text
