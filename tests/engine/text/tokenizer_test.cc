#include "engine/text/tokenizer.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "engine/text/steps.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/status_matchers.h"

namespace sardine::text {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

std::vector<int32_t> Encoded(const TinyTokenizer& tiny, std::string_view text) {
  return tiny.Build()->Encode(text).value();
}

// The tokens' bytes, with bars between them.
std::string Cut(const TinyTokenizer& tiny, std::string_view text) {
  const auto tokenizer = tiny.Build();
  const std::vector<int32_t> ids = tokenizer->Encode(text).value();
  return absl::StrJoin(ids, "|",
                       [&](std::string* out, int32_t id) { *out += tokenizer->TokenBytes(id); });
}

TinyTokenizer WithBos() {
  TinyTokenizer tiny = TinyTokenizer::ByteLevel();
  tiny.Add("<s>");
  tiny.post_processor = R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [256]}}})";
  return tiny;
}

TEST(TokenizerTest, DigitsSplitAsTheFileSays) {
  TinyTokenizer tiny = TinyTokenizer::ByteLevel({"867", "542", "8675421"});
  tiny.model_options += R"(, "ignore_merges": true)";
  const auto split = [](std::string_view regex) {
    return Cat(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")", regex,
               "\"}}");
  };
  tiny.pre_tokenizer = split(R"(\\p{N}{1,3})");
  EXPECT_EQ(Cut(tiny, "8675421"), "867|542|1");
  tiny.pre_tokenizer = split(R"(\\p{N})");
  EXPECT_EQ(Cut(tiny, "8675421"), "8|6|7|5|4|2|1");
}

TEST(TokenizerTest, Normalizes) {
  TinyTokenizer tiny = TinyTokenizer::ByteLevel();
  EXPECT_NE(Encoded(tiny, "e\u0301"), Encoded(tiny, "\u00E9"));
  tiny.normalizer = R"({"type": "NFC"})";
  EXPECT_EQ(Encoded(tiny, "e\u0301"), Encoded(tiny, "\u00E9"));
  tiny.normalizer = R"({"type": "Sequence", "normalizers":
      [{"type": "NFD"}, {"type": "StripAccents"}, {"type": "Lowercase"}]})";
  EXPECT_EQ(Cut(tiny, "Kōbe"), "k|o|b|e");
}

TEST(TokenizerTest, AddedTokensFollowTheirFlags) {
  const auto cut = [](std::string_view flags, std::string_view text) {
    TinyTokenizer tiny = TinyTokenizer::ByteLevel();
    tiny.normalizer = R"({"type": "Lowercase"})";
    tiny.Add("<turn>", flags);
    return Cut(tiny, text);
  };
  EXPECT_EQ(cut(R"("rstrip": true)", "<turn>hey"), "<turn>|h|e|y");
  EXPECT_EQ(cut(R"("rstrip": true)", "<turn>\n hey"), "<turn>|h|e|y");
  EXPECT_EQ(cut(R"("rstrip": false)", "<turn>\n hey"), "<turn>|\n| |h|e|y");
  EXPECT_EQ(cut(R"("lstrip": true)", "a \t<turn> "), "a|<turn>| ");
  EXPECT_EQ(cut(R"("single_word": true)", "a<turn> <turn>"), "a|<|t|u|r|n|>| |<turn>");
  EXPECT_EQ(cut(R"("normalized": true)", "<TURN>"), "<turn>");
  EXPECT_EQ(cut(R"("normalized": false)", "<TURN>"), "<|t|u|r|n|>");
}

TEST(TokenizerTest, ReadsBothSpellingsOfMerges) {
  TinyTokenizer tiny{.tokens = {"l", "o", " ", "lo", "lo "}, .merges = R"(["l o"])"};
  EXPECT_THAT(Encoded(tiny, "lo l"), ElementsAre(3, 2, 0));
  tiny.merges = R"([["l", "o"]])";
  EXPECT_THAT(Encoded(tiny, "lo l"), ElementsAre(3, 2, 0));
  tiny.merges = R"([["l", "o"], ["lo", " "]])";
  EXPECT_THAT(Encoded(tiny, "lo l"), ElementsAre(4, 0));
}

using MergeList = std::vector<std::pair<std::string, std::string>>;

std::string MergeSlowly(const MergeList& merges, const std::string& text) {
  std::vector<std::string> parts;
  for (const char c : text) parts.emplace_back(1, c);
  for (size_t rank = 0; rank < merges.size();) {
    const auto& merge = merges[rank++];
    const auto left = std::ranges::adjacent_find(
        parts, [&](const auto& a, const auto& b) { return a == merge.first && b == merge.second; });
    if (left == parts.end()) continue;
    *left += merge.second;
    parts.erase(left + 1);
    rank = 0;
  }
  return absl::StrJoin(parts, "|");
}

TEST(TokenizerTest, MergesAsATrivialModelDoes) {
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    TinyTokenizer tiny{.tokens = {"a", "b", "c"}, .decoder = R"({"type": "Fuse"})"};
    MergeList merges;
    while (merges.size() < 1 + seed % 20) {
      const std::string left = tiny.tokens[random() % tiny.tokens.size()];
      const std::string right = tiny.tokens[random() % tiny.tokens.size()];
      if (std::ranges::count(tiny.tokens, left + right) > 0) continue;
      tiny.tokens.push_back(left + right);
      merges.emplace_back(left, right);
    }
    std::ranges::shuffle(merges, random);
    tiny.merges = Cat("[\"", absl::StrJoin(merges, "\", \"", absl::PairFormatter(" ")), "\"]");
    std::string text;
    while (text.size() < 300) text += tiny.tokens[random() % tiny.tokens.size()];
    EXPECT_EQ(Cut(tiny, text), MergeSlowly(merges, text)) << "seed " << seed;
  }
}

TEST(TokenizerTest, EncodesALongWordAndHoldsItToTheLimit) {
  TinyTokenizer tiny = TinyTokenizer::ByteLevel({"==", "===="});
  tiny.merges = R"(["= =", "== =="])";
  const auto tokenizer = tiny.Build();
  const std::string text(200'000, '=');
  ASSERT_OK_AND_ASSIGN(const auto ids, tokenizer->Encode(text, {.max_tokens = 50'000}));
  EXPECT_TRUE(ids == std::vector<int32_t>(50'000, 257));
  EXPECT_TRUE(absl::IsOutOfRange(tokenizer->Encode(text, {.max_tokens = 49'999}).status()));
}

TEST(TokenizerTest, RefusesALongTextBeforeReachingItsEnd) {
  // With its unk_token missing, this tokenizer fails on reaching the question mark.
  const TinyTokenizer tiny{.tokens = {"a", "b", "aa"},
                           .merges = R"(["a a"])",
                           .model_options = R"("unk_token": "<unk>")"};
  const auto tokenizer = tiny.Build();
  for (const char letter : {'a', 'b'}) {
    const std::string text = std::string(1000, letter) + "?";
    EXPECT_THAT(ErrorOf(tokenizer->Encode(text)), HasSubstr("no token for"));
    EXPECT_EQ(ErrorOf(tokenizer->Encode(text, {.max_tokens = 100})),
              "the text has more than 100 tokens");
  }
}

TEST(TokenizerTest, TheLimitCountsAddedTokens) {
  const auto tokenizer = WithBos().Build();
  EXPECT_OK(tokenizer->Encode("ab", {.max_tokens = 3}));
  EXPECT_TRUE(absl::IsOutOfRange(tokenizer->Encode("ab", {.max_tokens = 2}).status()));
  EXPECT_TRUE(absl::IsOutOfRange(tokenizer->Encode("<s><s>", {.max_tokens = 2}).status()));
}

TEST(TokenizerTest, HeedsCancellation) {
  const auto tokenizer = WithBos().Build();
  std::atomic<bool> cancelled = false;
  EXPECT_OK(tokenizer->Encode("ab", {.cancelled = &cancelled}));
  cancelled = true;
  EXPECT_TRUE(absl::IsCancelled(tokenizer->Encode("ab", {.cancelled = &cancelled}).status()));
}

TEST(TokenizerTest, RefusesInvalidUtf8) {
  const auto tokenizer = WithBos().Build();
  for (const char* text :
       {"a\xFF", "a\xE2\x82", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"}) {
    EXPECT_EQ(tokenizer->Encode(text).status(), Invalid("the text is not valid UTF-8 at byte 1"));
  }
}

TEST(TokenizerTest, ATemplatedTextNeedNotGetASecondBos) {
  const auto tokenizer = WithBos().Build();
  ASSERT_OK_AND_ASSIGN(const auto plain, tokenizer->Encode("Morning"));
  ASSERT_OK_AND_ASSIGN(const auto chat,
                       tokenizer->Encode("<s>Morning", {.add_special_tokens = false}));
  EXPECT_EQ(plain, chat);
  EXPECT_THAT(plain, ElementsAre(256, 'M', 'o', 'r', 'n', 'i', 'n', 'g'));
}

TEST(TokenizerTest, UnknownIdsDecodeToNothing) {
  const auto tokenizer = WithBos().Build();
  EXPECT_EQ(tokenizer->size(), 257);
  const std::vector<int32_t> ids = {'a', 257, 310, -1, INT32_MAX, 256, 'b'};
  EXPECT_EQ(tokenizer->Decode(ids, /*skip_special_tokens=*/false), "a<s>b");
  EXPECT_EQ(tokenizer->Decode(ids, /*skip_special_tokens=*/true), "ab");
  EXPECT_THAT(tokenizer->TokenBytes(310), IsEmpty());
  EXPECT_THAT(tokenizer->TokenBytes(-1), IsEmpty());
}

TEST(TokenizerTest, SkipsASpecialTokenThatIsNormalized) {
  TinyTokenizer tiny = TinyTokenizer::SentencePiece();
  const std::vector<int32_t> ids = {'a',
                                    tiny.Add("</s>", R"("special": true, "normalized": true)")};
  EXPECT_EQ(tiny.Build()->Decode(ids, /*skip_special_tokens=*/true), "a");
}

TEST(TokenizerTest, TokenBytesAreRaw) {
  const auto tokenizer = TinyTokenizer::SentencePiece({"▁is"}).Build();
  EXPECT_EQ(tokenizer->TokenBytes(256), " is");
  EXPECT_EQ(tokenizer->TokenBytes(0xF0), "\xF0");
  EXPECT_EQ(TinyTokenizer::ByteLevel({" \xF0\x9F"}).Build()->TokenBytes(256), " \xF0\x9F");
}

TEST(TokenizerTest, FindsItsEos) {
  const TempDir folder;
  const TinyTokenizer tiny = WithBos();
  EXPECT_EQ(tiny.Load(folder).value()->eos_id(), std::nullopt);
  folder.Write("special_tokens_map.json", R"({"eos_token": {"content": "<s>"}})");
  folder.Write("tokenizer_config.json", R"({"eos_token": null})");
  EXPECT_EQ(tiny.Load(folder).value()->eos_id(), 256);
  folder.Write("tokenizer_config.json", R"({"eos_token": "x"})");
  EXPECT_EQ(tiny.Load(folder).value()->eos_id(), 256);
  folder.Write("tokenizer_config.json", R"({"eos_token": "x", "added_tokens_decoder": {}})");
  EXPECT_EQ(tiny.Load(folder).value()->eos_id(), 'x');
  folder.Write("tokenizer_config.json", R"({"eos_token": "<end>", "added_tokens_decoder": {}})");
  EXPECT_THAT(ErrorOf(tiny.Load(folder)), HasSubstr("tokenizer_config.json: eos_token"));
}

TEST(TokenizerTest, BoundsWhatANormalizerMakes) {
  TinyTokenizer tiny = TinyTokenizer::ByteLevel();
  const std::vector<std::string> steps(
      30, R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"})");
  tiny.normalizer =
      Cat(R"({"type": "Sequence", "normalizers": [)", absl::StrJoin(steps, ","), "]}");
  EXPECT_THAT(Encoded(tiny, "b"), SizeIs(1));
  EXPECT_THAT(ErrorOf(tiny.Build()->Encode("a")), HasSubstr("times longer"));
}

// A file that uses every stage.
std::string FullFile() {
  TinyTokenizer tiny = TinyTokenizer::SentencePiece();
  tiny.tokens = {"a", "b", "ab"};
  tiny.merges = R"(["a b"])";
  tiny.Add("<s>");
  tiny.pre_tokenizer = R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "b+"}})";
  tiny.post_processor = ReplaceAll(WithBos().post_processor, "256", "3");
  return tiny.ToJson();
}

TEST(TokenizerTest, NamesWhatItCannotLoad) {
  const struct {
    const char *from, *to, *error;
  } edits[] = {
      {R"("BPE")", R"("WordLevel")", R"(model.type "WordLevel" is not supported)"},
      {R"("BPE")", R"("BPE", "dropout": 0.1)", "model.dropout 0.1 is not supported"},
      {R"("BPE")", R"("BPE", "end_of_word_suffix": "</w>")", "model.end_of_word_suffix"},
      {"Prepend", "ByteLevel", R"(normalizer.normalizers[0].type "ByteLevel" is not)"},
      {"Split", "UnicodeScripts", R"(pre_tokenizer.type "UnicodeScripts" is not)"},
      {"Isolated", "Shuffled", R"(pre_tokenizer.behavior "Shuffled" is not)"},
      {"b+", "(b", "pre_tokenizer.pattern.Regex: missing closing parenthesis"},
      {"TemplateProcessing", "BertProcessing", "post_processor.cls must be a token and its id"},
      {"TemplateProcessing", "Novel", R"(post_processor.type "Novel" is not)"},
      {"[3]", "[4]", "ids[0] must be an integer from 0 to 3"},
      {R"({"id": "<s>"})", R"({"id": "bos"})", "special_tokens.bos.ids must be an array"},
      {"Fuse", "CTC", R"(decoder.decoders[2].type "CTC" is not)"},
      {"Fuse", "ByteLevel", "ByteLevel is not supported at this place"},
      {R"("stop": 0)", R"("stop": 1)", "decoder.decoders[3].stop 1 is not"},
      {R"("ab": 2)", R"("ab": 2000000000)", "model.vocab.ab must be an integer"},
      {R"("ab": 2)", R"("ab": -1)", "model.vocab.ab must be an integer"},
      {R"("ab": 2)", R"("ab": 1)", "two tokens with id 1"},
      {R"("ab": 2)", R"("ab": 3)", "added_tokens[0].id belongs to"},
      {"a b", "a c", "model.merges[0] needs"},
      {"a b", "b a", "model.merges[0] needs"},
      {"a b", "a b a", "model.merges[0] must be a pair"},
      {R"("id": 3)", R"("id": 2000000000)", "added_tokens[0].id must be 3"},
      {R"("content": "<s>")", R"("content": "")", "added_tokens[0].content must"},
  };
  const TempDir folder;
  for (const auto& [from, to, error] : edits) {
    folder.Write("tokenizer.json", ReplaceAll(FullFile(), from, to));
    EXPECT_THAT(ErrorOf(Tokenizer::Load(folder.path())),
                AllOf(HasSubstr("tokenizer.json: "), HasSubstr(error), Not(HasSubstr("\n"))));
  }
}

TEST(TokenizerTest, ADamagedFileIsRefusedOrWorks) {
  const TempDir folder;
  const std::string intact = FullFile();
  int loaded = 0;
  for (size_t at = 0; at < intact.size(); ++at) {
    for (const char* damage : {"", "9"}) {
      folder.Write("tokenizer.json", std::string(intact).replace(at, 1, damage));
      const auto tokenizer = Tokenizer::Load(folder.path());
      if (!tokenizer.ok()) {
        EXPECT_THAT(ErrorOf(tokenizer), HasSubstr("tokenizer.json"));
        continue;
      }
      ++loaded;
      ASSERT_OK_AND_ASSIGN(const auto ids, (*tokenizer)->Encode("ab <s>é ba"));
      for (const int32_t id : ids) EXPECT_LT(id, (*tokenizer)->size());
      EXPECT_TRUE(IsValidUtf8((*tokenizer)->Decode(ids, /*skip_special_tokens=*/false)));
    }
  }
  EXPECT_GT(loaded, 0);
}

}  // namespace
}  // namespace sardine::text
