#include "server/tools/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "base/status.h"
#include "base/utf8.h"

namespace sardine::tools {
namespace {

ReplyRules RulesOf(CallFormat format, Thinking thinking = Thinking::kNever) {
  return {.thinking = thinking, .format = format, .tools = {"tide", "time"}};
}

ReplyParts ParsePieces(const ReplyRules& rules, const std::vector<std::string_view>& pieces) {
  ReplyParser parser(std::make_shared<ReplyRules>(rules), 0);
  ReplyParts whole;
  for (const std::string_view piece : pieces) {
    ReplyParts parts = parser.Push(piece);
    EXPECT_TRUE(IsValidUtf8(parts.text) && IsValidUtf8(parts.reasoning));
    for (const CallDelta& call : parts.calls) {
      EXPECT_TRUE(IsValidUtf8(call.arguments));
      EXPECT_EQ(call.id.empty(), call.index < std::ssize(whole.calls));
    }
    whole.Append(std::move(parts));
  }
  whole.Append(parser.Finish());
  return whole;
}

// As "(thinking)text|name arguments|name arguments".
std::string Spelled(const ReplyParts& parts) {
  std::string all = (parts.reasoning.empty() ? "" : Cat("(", parts.reasoning, ")")) + parts.text;
  for (const CallDelta& call : parts.calls) all += Cat("|", call.name, " ", call.arguments);
  return all;
}

std::vector<size_t> CharacterEnds(std::string_view text) {
  std::vector<size_t> ends = {0};
  while (ends.back() < text.size()) {
    ends.push_back(ends.back() + FirstUnit(text.substr(ends.back())).size);
  }
  return ends;
}

// Whole, with every one or two cuts, and cut everywhere.
void ExpectParse(const ReplyRules& rules, std::string_view reply, std::string_view expected) {
  const std::vector<size_t> ends = CharacterEnds(reply);
  std::vector<std::string_view> characters;
  for (size_t i = 0; i < ends.size(); ++i) {
    if (i > 0) characters.push_back(reply.substr(ends[i - 1], ends[i] - ends[i - 1]));
    for (size_t j = i; j < ends.size(); ++j) {
      const std::vector pieces = {reply.substr(0, ends[i]),
                                  reply.substr(ends[i], ends[j] - ends[i]), reply.substr(ends[j])};
      ASSERT_EQ(Spelled(ParsePieces(rules, pieces)), expected) << reply << ' ' << i << ' ' << j;
    }
  }
  EXPECT_EQ(Spelled(ParsePieces(rules, characters)), expected) << reply;
}

void ExpectAllText(const ReplyRules& rules, std::initializer_list<std::string_view> replies) {
  for (const std::string_view reply : replies) ExpectParse(rules, reply, reply);
}

TEST(ReplyParser, ReadsHermes) {
  const ReplyRules rules = RulesOf(CallFormat::kHermes);
  ExpectParse(rules,
              "Soon.\n<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"at\": \"Kōbe\"}}\n"
              "</tool_call>\n<tool_call>{\"name\":\"time\"}</tool_call>\n",
              R"(Soon.|tide {"at": "Kōbe"}|time {})");
  ExpectParse(rules, R"(<tool_call>{"arguments": {"a": [1, {}]}, "name": "tide"}</tool_call> Done)",
              R"( Done|tide {"a": [1, {}]})");
  ExpectParse(rules, R"(<tool_call>{"name":"tide","arguments":{"a":"\\\"}</tool_call>"},"n":1})",
              R"(|tide {"a":"\\\"}</tool_call>"})");
  ExpectParse(rules, R"(<<tool_call> <tool_call>{"name":"tide","arguments":{"a":1}</tool_call>)",
              R"(<<tool_call> |tide {"a":1})");
  ExpectParse(rules, R"(<tool_call>{"name":"tide","arguments":{"a":"cu)", R"(|tide {"a":"cu)");
  ExpectAllText(rules, {"", " \n", " a < b \n", "<tool_ca", "<tool_call>\n", "<tool_call>tide()",
                        R"(<tool_call>{"name": "ti)", R"({"name": "tide", "arguments": {}})",
                        R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)",
                        R"(<tool_call>{"name": "tide", "arguments": 1}</tool_call>)"});
}

TEST(ReplyParser, ReadsLlama) {
  const ReplyRules rules = RulesOf(CallFormat::kLlama);
  ExpectParse(rules, R"( {"name": "tide", "parameters": {"at": 1}})", R"(|tide {"at": 1})");
  ExpectParse(
      rules,
      R"(So.<|python_tag|>{"type":"function","name":"tide","parameters":{}}; {"name":"time"})",
      "So.|tide {}|time {}");
  ExpectAllText(rules, {R"({"name": "tide"})", R"({"name": "Al", "age": 3})", R"({"a": 1})", "{",
                        "{}", R"(Say {"name": "tide", "parameters": {}})"});
}

TEST(ReplyParser, ReadsMistral) {
  const ReplyRules rules = RulesOf(CallFormat::kMistral);
  ExpectParse(
      rules,
      R"([TOOL_CALLS] [{"name": "tide", "arguments": {"a": "]"}, "id": "x"}, {"name": "time"}])",
      R"(|tide {"a": "]"}|time {})");
  ExpectParse(rules, R"(Hm. [TOOL_CALLS][{"name":"time"}] Yes.)", "Hm. Yes.|time {}");
  ExpectAllText(rules, {"[TOOL", "[TOOL_CALLS][]", "[1, 2]", R"([{"name": "tide"}])"});
}

TEST(ReplyParser, SplitsThinkingOff) {
  ReplyRules rules = RulesOf(CallFormat::kHermes, Thinking::kMaybe);
  ExpectParse(rules, "\n<think>\né < </thin\n</think>\n\n  Yes.\n", "(é < </thin)  Yes.\n");
  ExpectParse(rules, "<think>\n\n</think>\n\n\nA", "\nA");
  ExpectParse(rules, "<think>a </th", "(a </th)");
  ExpectParse(rules, R"(<think><tool_call>{"name":"tide"}</think><tool_call>{"name":"time"})",
              R"((<tool_call>{"name":"tide"})|time {})");
  ExpectAllText(rules, {" <thin", " No <think>a</think>", "a</think>b"});
  rules.thinking = Thinking::kBegun;
  rules.tools.clear();
  ExpectParse(rules, "a</think>b<tool_call>", "(a)b<tool_call>");
}

TEST(ReplyParser, KeepsToOneCallOrToText) {
  ReplyRules rules = RulesOf(CallFormat::kHermes);
  rules.one_call = rules.calls_or_text = true;
  ExpectParse(rules, R"(<tool_call>{"name":"time"}</tool_call><tool_call>{"name":"tide"})",
              "|time {}");
  ExpectAllText(rules, {R"(a<tool_call>{"name":"time"})"});
}

TEST(ReplyParser, StreamsArgumentsAndTextAsTheyCome) {
  ReplyParser parser(std::make_shared<ReplyRules>(RulesOf(CallFormat::kHermes)), 0);
  EXPECT_EQ(Spelled(parser.Push("So <tool")), "So");
  EXPECT_EQ(Spelled(parser.Push(R"(_call>{"name":"tide","arguments":{"a)")), R"(|tide {"a)");
  EXPECT_EQ(Spelled(parser.Push(R"(":1)")), R"(| ":1)");
}

TEST(ReplyParser, RandomRepliesReadAlikeHoweverTheyAreCutAndLoseNoText) {
  constexpr std::string_view kWords[] = {"<tool_call>",
                                         "</tool_call>",
                                         "[TOOL_CALLS]",
                                         "<|python_tag|>",
                                         "<think>",
                                         "</think>",
                                         "{",
                                         "}",
                                         R"({"name":"tide")",
                                         R"(,"arguments":{)",
                                         R"("a":)",
                                         "\"",
                                         "\\",
                                         "[",
                                         "]",
                                         ",",
                                         ";",
                                         " ",
                                         "\n",
                                         "é",
                                         "<",
                                         "1"};
  std::mt19937 random(1);
  int with_calls = 0;
  for (int round = 0; round < 20'000; ++round) {
    ReplyRules rules =
        RulesOf(static_cast<CallFormat>(round % 3), static_cast<Thinking>(round / 3 % 3));
    rules.one_call = random() % 4 == 0;
    std::string reply;
    if (random() % 2 == 0) reply = Cat(CallMarker(rules.format), kWords[8]);
    for (size_t left = random() % 12; left > 0; --left)
      reply += kWords[random() % std::size(kWords)];
    std::vector<std::string_view> pieces;
    size_t from = 0;
    for (const size_t end : CharacterEnds(reply)) {
      if (end < reply.size() && random() % 3 != 0) continue;
      pieces.push_back(std::string_view(reply).substr(from, end - from));
      from = end;
    }
    const ReplyParts whole = ParsePieces(rules, {reply});
    ASSERT_EQ(Spelled(ParsePieces(rules, pieces)), Spelled(whole)) << reply;
    with_calls += whole.calls.empty() ? 0 : 1;
    if (whole.calls.empty() && rules.thinking == Thinking::kNever) {
      ASSERT_EQ(whole.text, reply);
    }
  }
  EXPECT_GT(with_calls, 500);
}

}  // namespace
}  // namespace sardine::tools
