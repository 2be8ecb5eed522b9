#include "server/tools/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "base/status.h"
#include "base/utf8.h"
#include "server/tools/learn_syntax.h"
#include "tests/engine/text/tiny_tokenizer.h"

namespace sardine::tools {
namespace {

enum class CallFormat { kHermes, kLlama, kMistral, kTags, kPython };
using Place = ReplyStart::Place;

// No marker is a token.
const ChatSyntax& SyntaxOf(CallFormat format) {
  static const std::vector<ChatSyntax> syntaxes = [] {
    std::vector<ChatSyntax> learnt;
    const auto tokenizer = text::TinyTokenizer::ByteLevel().Build();
    for (const char* call : {
             "<tool_call>\n{{ f | tojson }}\n</tool_call>",
             "{{ {'name': f.name, 'parameters': f.arguments} | tojson }}",
             "{{ '[TOOL_CALLS][' if loop.first else ', ' }}{{ f | tojson }}{{ ']' if loop.last }}",
             "<call={{ f.name }}>{% for k, v in f.arguments | items %}<arg={{ k }}>\n{{ v "
             "}}\n</arg>"
             "{% endfor %}</call>",
             "{{ '[' if loop.first else ', ' }}{{ f.name }}({% for k, v in f.arguments | items %}"
             "{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}{% endfor %}){{ ']' if loop.last "
             "}}",
         }) {
      const text::TemplateSources sources = {
          .usual = Cat("{# </think> #}{{ tools }}{% for m in messages %}{{ m.content }}"
                       "{% for c in m.tool_calls %}{% set f = c.function %}",
                       call, "{% endfor %}|{% endfor %}")};
      const auto chat = chat::ChatTemplate::Load(sources, *tokenizer, {}).value();
      learnt.push_back(LearnSyntax(chat.get(), *tokenizer, {}));
    }
    return learnt;
  }();
  return syntaxes[static_cast<size_t>(format)];
}

ReplyRules RulesOf(CallFormat format, Place start = Place::kAnswer) {
  constexpr char kSchema[] = R"({"$defs": {"n": {"type": "integer"}}, "properties": {
      "s": {"type": "string"}, "n": {"$ref": "#/$defs/n"},
      "i": {"type": ["integer", "string"]}, "r": {"$ref": "#/properties/o/anyOf/0"},
      "o": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})";
  return {.syntax = &SyntaxOf(format),
          .start = start,
          .tools = {{"tide", Json::Parse(kSchema, "").value()}, {"time", {}}}};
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
              R"(<<tool_call>|tide {"a":1})");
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

TEST(ReplyParser, ReadsArgumentsThatAreNotQuiteJson) {
  const ReplyRules rules = RulesOf(CallFormat::kHermes);
  ExpectParse(rules, R"(<tool_call>{"name": "tide", "arguments": "{\"s\": \"é\"}"}</tool_call>)",
              R"(|tide {"s": "é"})");
  ExpectParse(rules, R"(<tool_call>{"name": "time", "arguments": null}</tool_call>)", "|time {}");
  ExpectParse(rules,
              R"(<tool_call>{'name': 'tide', 'arguments': {'s': '\'"\xe9', n: (None, True)}})",
              R"(|tide {"s": "'\"é", "n": [null, true]})");
}

TEST(ReplyParser, TypesBareValuesByTheSchema) {
  const ReplyRules rules = RulesOf(CallFormat::kTags);
  ExpectParse(rules, "<call=tide><arg=s>\n12\n</arg><arg=n>\n12\n</arg></call><call=time></call>",
              R"(|tide {"s": "12", "n": 12}|time {})");
  ExpectParse(rules, "<call=tide><arg=o>None</arg><arg=o>1</arg><arg=x>['a']</arg><arg=n>a</arg>",
              R"(|tide {"o": null, "o": "1", "x": ["a"], "n": "a"})");
  ExpectParse(rules, "<call=tide><arg=s>\n\n \"</arg> é\n\n</arg></call> So.",
              R"( So.|tide {"s": "\n \"</arg> é\n"})");
  ExpectParse(rules, "<call=tide><arg=i>1.5</arg><arg=i>2</arg><arg=r>3</arg><arg=s>a\n</call>\n",
              R"(|tide {"i": "1.5", "i": 2, "r": "3", "s": "a"})");
  ExpectAllText(rules, {"<call=other></call>", "<call=tid"});
}

TEST(ReplyParser, ReadsPython) {
  const ReplyRules rules = RulesOf(CallFormat::kPython);
  ExpectParse(rules, R"([tide(s='a), b', n="3", x=[True, {'a': 1}]), time()])",
              R"(|tide {"s": "a), b", "n": 3, "x": [true, {"a": 1}]}|time {})");
  ExpectParse(rules, "[tide(s=12, o=None, n=-1.5)]", R"(|tide {"s": "12", "o": null, "n": -1.5})");
  ExpectParse(rules, R"([tide(s = """a"\101\U0001F41F""", o='')])",
              R"(|tide {"s": "a\"A🐟", "o": ""})");
  ExpectAllText(rules, {"[1, 2]", "[tide]", "[tide(s) are high]", "So [tide()]"});
}

TEST(ReplyParser, SplitsThinkingOff) {
  ReplyRules rules = RulesOf(CallFormat::kHermes, Place::kOpen);
  ExpectParse(rules, "\n<think>\né < </thin\n</think>\n\n  Yes.\n", "(é < </thin)  Yes.\n");
  ExpectParse(rules, "<think>\n\n</think>\n\n\nA", "\nA");
  ExpectParse(rules, "<think>a </th", "(a </th)");
  ExpectParse(rules, R"(<think>So <tool_call>{"name":"tide"}</tool_call></think> Yes.)",
              R"((So) Yes.|tide {})");
  ExpectParse(rules, R"(<think><tool_call>{"name":"other"}</think>Yes.)",
              R"((<tool_call>{"name":"other"})Yes.)");
  ExpectAllText(rules, {" <thin", " No <think>a</think>", "a</think>b"});
  rules.start = Place::kThinking;
  rules.tools.clear();
  ExpectParse(rules, "a</think>b<tool_call>", "(a)b<tool_call>");
}

TEST(ReplyParser, KeepsToOneCallOrToText) {
  ReplyRules rules = RulesOf(CallFormat::kHermes);
  rules.one_call = rules.formatted = true;
  ExpectParse(rules, R"(<tool_call>{"name":"time"}</tool_call><tool_call>{"name":"tide"})",
              "|time {}");
  ExpectAllText(rules, {R"(a<tool_call>{"name":"time"})"});
}

TEST(ReplyParser, StreamsArgumentsAndTextAsTheyCome) {
  ReplyParser parser(std::make_shared<ReplyRules>(RulesOf(CallFormat::kHermes)), 0);
  EXPECT_EQ(Spelled(parser.Push("So <tool")), "So");
  EXPECT_EQ(Spelled(parser.Push(R"(_call>{"name":"tide","arguments":{"a)")), R"(|tide {"a)");
  EXPECT_EQ(Spelled(parser.Push(R"(":1,)")), R"(| ":1,)");
  parser = ReplyParser(std::make_shared<ReplyRules>(RulesOf(CallFormat::kTags)), 0);
  EXPECT_EQ(Spelled(parser.Push("<call=tide><arg=s>\nOb")), R"(|tide {"s": "Ob)");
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
                                         "</arg>",
                                         "<arg=n>",
                                         "</call>",
                                         ")",
                                         "'",
                                         "s=",
                                         "1"};
  constexpr std::string_view kStarts[] = {R"(<tool_call>{"name":"tide")", R"({"name":"tide")",
                                          R"([TOOL_CALLS][{"name":"tide")", "<call=tide><arg=s>",
                                          "[tide(n="};
  std::mt19937 random(1);
  int with_calls = 0;
  for (int round = 0; round < 20'000; ++round) {
    ReplyRules rules =
        RulesOf(static_cast<CallFormat>(round % 5), static_cast<Place>(round / 5 % 3));
    rules.one_call = random() % 4 == 0;
    std::string reply;
    if (random() % 2 == 0) reply = kStarts[round % 5];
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
    if (whole.calls.empty() && rules.start == Place::kAnswer) {
      ASSERT_EQ(whole.text, reply);
    }
  }
  EXPECT_GT(with_calls, 500);
}

}  // namespace
}  // namespace sardine::tools
