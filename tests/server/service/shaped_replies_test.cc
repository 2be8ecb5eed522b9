// Constraints, tools and thinking through the service, on a model that says what it is told to.
#include "tests/server/service/generate_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::service {
namespace {

using ::testing::HasSubstr;

class ShapedRepliesTest : public ServiceTest {
 protected:
  static constexpr int32_t kEos = 2;

  ShapedRepliesTest() {
    text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel();
    for (const char* text : {"<tool_call>", "</tool_call>", "<think>", "</think>", "<|other|>"}) {
      tiny.Add(text);
    }
    tokenizer_ = tiny.Build();
    folder_.Write("chat_template.jinja",
                  "{% for m in messages %}{{ m.content }}{% endfor %}{{ '<think>' if begun }}");
    chat_ = chat::ChatTemplate::Load(text::TemplateSources::Read(folder_.path()), *tokenizer_, {})
                .value();
  }

  void Say(std::string_view reply) {
    std::vector<int32_t> script = tokenizer_->Encode(reply).value();
    script.push_back(kEos);
    model_.SetScript(script);
  }

  static GenerateRequest Asking(bool strict = false) {
    constexpr char kSchema[] = R"({"properties": {"n": {"const": 1}}, "required": ["n"]})";
    GenerateRequest request = Request(200);
    request.input =
        chat::Chat{.messages = {{"user", "When?"}},
                   .tools = {{"tide", "", Json::Parse(kSchema, "").value(), strict, "tool"}}};
    return request;
  }

  TempDir folder_;
};

TEST_F(ShapedRepliesTest, MarkersAreReadEvenIfTheyAreSpecialTokensAndOthersStayHidden) {
  Start({}, 1024);
  const std::string call =
      "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"n\": 7}}\n</tool_call>";
  Say("<think>Hm.</think>\n\nSo<|other|>." + call + call);
  GenerateRequest request = Asking();
  request.seed = 1;
  request.n = 2;
  const Generated reply = Call(request);
  const tools::ReplyParts& parts = reply.choice().parts;
  EXPECT_EQ(parts.reasoning, "Hm.");
  EXPECT_EQ(parts.text, "So.");
  ASSERT_EQ(parts.calls.size(), 2);
  EXPECT_EQ(parts.calls[1].arguments, "{\"n\": 7}");
  EXPECT_NE(parts.calls[0].id, parts.calls[1].id);
  EXPECT_NE(parts.calls[0].id, reply.whole.choices.at(1).parts.calls.at(0).id);

  request.tool_choice.parallel = false;
  const Generated one = Call(request);
  ASSERT_EQ(one.choice().parts.calls.size(), 1);
  EXPECT_EQ(one.choice().parts.calls[0].id, parts.calls[0].id);
  EXPECT_TRUE(one.choice().called && one.choice().finish == engine::FinishReason::kStop);
  request.tool_choice.mode = ToolChoice::Mode::kNone;
  EXPECT_FALSE(Call(request).choice().called);
}

TEST_F(ShapedRepliesTest, AStrictToolLeavesTheTextFreeAndHoldsTheArguments) {
  Start({}, 1024);
  Say("No need.");
  EXPECT_EQ(Call(Asking(true)).choice().parts.text, "No need.");
  Say("So.<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"n\":1}}\n</tool_call>");
  EXPECT_EQ(Call(Asking(true)).choice().parts.calls.at(0).arguments, "{\"n\":1}");
  Say("So.<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"n\":7}}\n</tool_call>");
  const tools::ReplyParts parts = Call(Asking(true)).choice().parts;
  EXPECT_EQ(parts.text, "So.");
  EXPECT_EQ(Json::Parse(parts.calls.at(0).arguments, "").value().Compact(), "{\"n\":1}");
}

TEST_F(ShapedRepliesTest, AResponseFormatHoldsForTheAnswerAndNotForTheThinking) {
  Start({}, 1024);
  GenerateRequest request = Asking();
  request.format = grammar::ResponseFormat::Regex(" [xy]", "regex");
  Say("<think>free</think>\n\n y");
  tools::ReplyParts parts = Call(request).choice().parts;
  EXPECT_EQ(parts.reasoning + "/" + parts.text, "free/ y");
  std::get<chat::Chat>(request.input).arguments = Json::Parse(R"({"begun": true})", "").value();
  Say("free</think>\n\n z");
  parts = Call(request).choice().parts;
  EXPECT_EQ(parts.reasoning + "/" + parts.text, "free/ x");
}

TEST_F(ShapedRepliesTest, WhatAStopLeavesUnfinishedDoesNotPassForWhole) {
  Start({}, 1024);
  Say("abc");
  GenerateRequest request = Request(9);
  request.format = grammar::ResponseFormat::Text("abc");
  EXPECT_EQ(Call(request).choice().finish, engine::FinishReason::kStop);
  request.stop = {"b"};
  EXPECT_EQ(Call(request).choice().finish, engine::FinishReason::kLength);
  request.stop = {};
  request.stop_token_ids = {'b'};
  EXPECT_EQ(Call(request).choice().finish, engine::FinishReason::kLength);

  Say("So.<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"n\":1}}\n</tool_call>");
  request = Asking();
  request.stop = {"."};
  EXPECT_EQ(Call(request).choice().finish, engine::FinishReason::kStop);
  request.stop = {"1"};
  EXPECT_EQ(Call(request).choice().finish, engine::FinishReason::kLength);
}

TEST_F(ShapedRepliesTest, ACallThatIsRequiredHasNoTextWhereverItEnds) {
  Start({}, 1024);
  Say("<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"n\":1}}\n</tool_call>");
  GenerateRequest request = Asking();
  request.tool_choice.mode = ToolChoice::Mode::kRequired;
  request.stop = {"\n", "1"};
  const Generated whole = Call(request);
  EXPECT_EQ(whole.choice().parts.calls.at(0).arguments, "{\"n\":1}");
  EXPECT_EQ(whole.choice().finish, engine::FinishReason::kStop);
  for (int64_t tokens = 1; tokens < std::ssize(whole.choice().tokens); ++tokens) {
    request.max_tokens = tokens;
    EXPECT_EQ(Call(request).choice().parts.text, "") << tokens;
  }
}

// The script copies the prompt, so drafts run into what the response format forbids.
TEST_F(ShapedRepliesTest, DraftsChangeNoConstrainedReply) {
  const std::string text = "abcdefghijklmnopqrstuvwxyz";
  const auto tokens = [&](bool speculation) {
    speculation_ = speculation;
    Start();
    Say(text);
    GenerateRequest request = Request(30, text);
    request.format = grammar::ResponseFormat::Regex("[a-km-z]{20}", "regex");
    request.logprobs = 1;
    Call(request);  // Drafts go only where masks are ready.
    const Generated reply = Call(request);
    EXPECT_EQ(reply.choice().parts.text, "abcdefghijkamnopqrst");
    EXPECT_EQ(service_->GetLoad().scheduler.accepted_tokens > 0, speculation);
    return reply.choice().tokens;
  };
  EXPECT_EQ(tokens(true), tokens(false));
}

TEST_F(ShapedRepliesTest, AResponseFormatThatCannotBeUsedIsRefusedAndLeavesNothingBehind) {
  Start();
  GenerateRequest request = Request(5);
  request.format = grammar::ResponseFormat::Regex("(", "regex");
  EXPECT_THAT(ErrorOf(Call(request).status), HasSubstr("regex"));
  request.format = grammar::ResponseFormat::Text("a");
  request.min_tokens = 2;
  EXPECT_THAT(ErrorOf(Call(request).status), HasSubstr("min_tokens cannot be set"));
  request.min_tokens = 0;
  info_.generation.eos_ids.clear();
  EXPECT_THAT(ErrorOf(Call(request).status), HasSubstr("no EOS token"));
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

}  // namespace
}  // namespace sardine::service
