// How the harness reads what OpenAI-compatible servers send.
#include <gmock/gmock.h>

#include <random>

#include "server/bench/openai.h"

namespace sardine::bench {
namespace {

TEST(EventStream, GivesTheSameEventsHoweverItIsCut) {
  const std::string_view bytes =
      "\xEF\xBB\xBF"
      "data: a\r\n\r\n: comment\n\ndata:b\rdata:  c\r\revent: error\nid: 1\ndata: d\n\ndata: e";
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::string> events;
    const auto note = [&](std::string_view type, std::string_view data) {
      events.push_back(std::string(type) + "|" + std::string(data));
    };
    EventStream stream;
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = 1 + random() % (1 + trial);
      ASSERT_TRUE(stream.Feed(bytes.substr(at, size), note));
    }
    stream.Flush(note);
    ASSERT_THAT(events, testing::ElementsAre("|a", "|b\n c", "error|d", "|e"));
  }
}

// Event i comes at time i + 1.
Outcome ReadEvents(const std::vector<std::string>& events, std::string_view fault = "") {
  const Body body;
  Outcome outcome;
  ReplyReader reader(body, 200, outcome);
  double now = 0;
  for (const std::string& event : events) {
    if (!reader.Feed("data: " + event + "\n\n", ++now)) break;
  }
  reader.Finish(fault, now);
  return outcome;
}

TEST(ReplyReader, CountsNeitherARoleNorABareFinishAsAToken) {
  const Outcome outcome = ReadEvents({
      R"({"choices": [{"delta": {"role": "assistant", "content": ""}}]})",
      R"({"choices": [{"delta": {"reasoning_content": "hm"}}]})",
      R"({"choices": [{"delta": {"content": ""}}]})",  // Part of a character.
      R"({"choices": [{"delta": {"content": "é"}}]})",
      R"({"choices": [{"delta": {}, "finish_reason": "length"}]})",
      (R"({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 3,)"
       R"( "prompt_tokens_details": {"cached_tokens": 4}}})"),
      "[DONE]",
  });
  EXPECT_EQ(outcome.error, "");
  EXPECT_THAT(outcome.arrivals, testing::ElementsAre(2, 3, 4));
  EXPECT_EQ(outcome.prompt_tokens, 9);
  EXPECT_EQ(outcome.output_tokens, 3);
  EXPECT_EQ(outcome.cached_tokens, 4);
}

TEST(ReplyReader, TakesABareFinishForATokenIfTheUsageHasOneMore) {
  const Outcome outcome = ReadEvents({R"({"choices": [{"text": "a"}]})",
                                      R"({"choices": [{"text": "", "finish_reason": "stop"}]})",
                                      R"({"usage": {"completion_tokens": 2}})"});
  EXPECT_THAT(outcome.arrivals, testing::ElementsAre(1, 2));
}

TEST(ReplyReader, NamesEachKindOfFailure) {
  const std::string token = R"({"choices": [{"text": "a"}]})";
  EXPECT_EQ(ReadEvents({token}).error, "cut");
  EXPECT_EQ(ReadEvents({token}, "reset").error, "cut");
  EXPECT_EQ(ReadEvents({token, "[DONE]"}, "reset").error, "");
  EXPECT_EQ(ReadEvents({}).error, "malformed");
  EXPECT_EQ(ReadEvents({"[DONE]"}).error, "malformed");
  EXPECT_EQ(ReadEvents({token, "{"}).error, "malformed");
  EXPECT_EQ(ReadEvents({R"({"choices": 1})"}).error, "malformed");
  EXPECT_EQ(ReadEvents({std::string(EventStream::kMaxEventBytes, ' ')}).error, "malformed");
  EXPECT_EQ(ReadEvents({R"({"choices": [{"finish_reason": "abort"}]})"}).error, "stream_error");
  const Outcome failed = ReadEvents({token, R"({"error": {"message": "no room"}})", "[DONE]"});
  EXPECT_EQ(failed.error, "stream_error");
  EXPECT_EQ(failed.message, "no room");
}

TEST(OpenAiBase, IsFoundFromAnyUsualAddress) {
  const auto base = [](const char* url) { return OpenAiBase(Url::Parse(url).value_or(Url())); };
  for (const char* url : {"http://h:1", "http://h:1/", "http://h:1/v1", "http://h:1/v1/",
                          "http://h:1/v1/completions", "http://h:1/v1/chat/completions"}) {
    EXPECT_EQ(base(url), "http://h:1/v1") << url;
  }
  EXPECT_EQ(base("http://h/team/v2"), "http://h/team/v2");
  EXPECT_EQ(base("http://embeddings"), "http://embeddings/v1");
}

TEST(OpenAiBody, LetsExtraFieldsAddReplaceAndRemove) {
  const Json extra =
      Json::Parse(R"({"ignore_eos": null, "stream_options": null, "model": "b", "x": [1, {}]})", "")
          .value();
  EXPECT_EQ(OpenAiBody({.prompts = {"\"hi\""}, .max_tokens = 2}, {.model = "a", .extra = extra}),
            R"({"prompt":"\"hi\"","max_tokens":2,"temperature":0.0,"stream":true,)"
            R"("model":"b","x":[1,{}]})");
}

}  // namespace
}  // namespace sardine::bench
