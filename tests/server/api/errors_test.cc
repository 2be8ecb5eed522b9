// An error's field and code come from where it arose, and each dialect words it.

#include "server/api/errors.h"

#include "base/json_writer.h"
#include "server/api/generation.h"
#include "tests/server/api/api_fixture.h"

namespace sardine::api {
namespace {

// The names that the service, gRPC and the routes have for fields, and words of our own messages.
constexpr std::string_view kLookalikes[] = {"max_tokens",
                                            "stopping.max_tokens",
                                            "sampling.top_p",
                                            "logprobs",
                                            "chat",
                                            "prompt_token_ids",
                                            "tokens.ids",
                                            "template_arguments",
                                            "a template argument",
                                            "chat has",
                                            "messages",
                                            "model",
                                            "prompt is too long: "};

TEST_F(ApiTest, AnUnknownFieldKeepsItsOwnName) {
  Serve();
  for (const std::string_view name : kLookalikes) {
    EXPECT_EQ(Talk(Cat(R"("stream_options": {")", name, R"(": 1})")).error(),
              Cat("400 stream_options.", name, " unsupported_parameter: stream_options.", name,
                  " is not supported"));
  }
  EXPECT_EQ(Talk(R"("chat": 1)").error(), "400 chat unsupported_parameter: chat is not supported");
}

TEST_F(ApiTest, ASchemasPropertyKeepsItsOwnName) {
  Serve();
  for (const std::string_view name : kLookalikes) {
    const std::string schema = Cat(R"({"properties": {")", name, R"(": {"minLength": "a"}}})");
    const std::string path = Cat("guided_json.properties.", name, ".minLength");
    const std::string expected =
        Cat("400 ", path, " invalid_value: ", path, R"( must be a number, not "a")");
    EXPECT_EQ(Talk(Cat(R"("guided_json": )", schema)).error(), expected);
    EXPECT_EQ(Talk(Cat(R"("guided_json": )", JsonWriter().String(schema).Take())).error(),
              expected);
  }
}

TEST_F(ApiTest, TextThatATemplateRaisesIsNeitherRewrittenNorTakenForAField) {
  template_ = "{% if why %}{{ raise_exception(why) }}{% endif %}{{ messages[0].content }}";
  Serve();
  for (const std::string_view text : kLookalikes) {
    EXPECT_EQ(Talk(Cat(R"("chat_template_kwargs": {"why": ")", text, R"(!"})")).error(),
              Cat("400 - invalid_value: chat template: line 1: ", text, "!"));
  }
}

TEST_F(ApiTest, AnErrorNamesTheFieldAsTheClientSpelledIt) {
  Serve();
  for (const std::string name : {"max_tokens", "max_completion_tokens"}) {
    EXPECT_EQ(
        Talk(Cat("\"", name, "\": 63")).error(),
        Cat("400 ", name, " context_length_exceeded: prompt is too long: ", name,
            " must be from 1 to 62, not 63: max_model_len is 64, and the prompt has 2 tokens"));
  }
}

// A dialect of a few lines, with its own names, events and errors.
class PlainWriter final : public ReplyWriter {
  std::string Whole(const service::GenerateDelta& reply) override {
    return JsonWriter().String(reply.choices[0].parts.text).Take();
  }
  void AppendEvents(const service::GenerateDelta& delta, std::string& events) override {
    events += DataEvent(delta.choices[0].parts.text);
  }
  std::string LastEvents() override { return "event: end\n\n"; }
};

void Plain(FieldReader& fields, RequestContext& context) {
  context.field_names = {{"max_tokens", "length"}};
  Generation generation = {
      .settings = {.temperature = 0, .max_tokens = fields.Int(fields.Take("length"))},
      .prompts = {"hi"},
      .stream = fields.Bool(fields.Take("stream")).value_or(false)};
  if (context.Accept(fields))
    Generate(std::move(generation), std::make_unique<PlainWriter>(), context);
}

TEST_F(ApiTest, AFurtherDialectIsOneRoute) {
  const http::ErrorFormat errors = {
      [](const http::HttpError& error) { return Cat("\"", error.param, "\""); },
      [](const http::HttpError& error) { return Cat("event: ", error.code, "\n\n"); }};
  routes_.push_back({"/plain", Plain, "generate", errors});
  Serve();
  const auto post = [&](std::string body) {
    return Await(Send({"POST", "/plain", std::move(body)})).body;
  };
  model_.SetScript({'a', 'b', kernels::kNoToken});
  EXPECT_EQ(post(R"({"length": 2})"), R"("ab")");
  EXPECT_EQ(post(R"({"length": 2, "stream": true})"), "data: a\n\ndata: b\n\nevent: end\n\n");
  EXPECT_EQ(post(R"({"length": 0})"), R"("length")");
  EXPECT_THAT(post(R"({"length": 9, "stream": true})"),
              testing::EndsWith("event: internal_error\n\n"));
  EXPECT_EQ(Complete(R"("prompt": "hi", "max_tokens": 0)").json()["error"]["param"].Brief(),
            R"("max_tokens")");
}

}  // namespace
}  // namespace sardine::api
