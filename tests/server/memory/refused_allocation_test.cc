// Each allocation on a request's path is refused in turn. The request must be told to try again,
// and the server must be left as it was.

#include <grpcpp/grpcpp.h>

#include "sardine/v1/inference.grpc.pb.h"
#include "server/grpc/grpc_server.h"
#include "tests/server/api/api_fixture.h"
#include "tests/server/memory/failing_new.h"

namespace sardine {
namespace {

constexpr std::string_view kRefused = "refused";

class RefusedAllocationTest : public api::ApiTest {
 protected:
  // There is so little room that a place or a byte which is not given back soon fills the queue.
  void Open() {
    prefix_cache_ = false;
    Serve({.max_queue = 4, .max_input_bytes = 1 << 20});
  }

  // `ask` gives its answer, or kRefused for want of memory.
  void Sweep(const std::function<std::string()>& ask) {
    const std::string answer = ask();
    int64_t count = 0;
    for (bool refused = true; refused; ++count) {
      RefuseAllocationAfter(count);
      const std::string outcome = ask();
      refused = StopRefusing();
      ASSERT_TRUE(outcome == answer || (refused && outcome == kRefused)) << count << outcome;
      ASSERT_TRUE(service_->Drain(std::chrono::minutes(1)));
    }
    EXPECT_GT(count, 10);
    EXPECT_EQ(ask(), answer);
    EXPECT_TRUE(Eventually([&] { return Idle(); }));
  }

  void SweepHttp(const std::string& path, const std::string& body) {
    Sweep([&]() -> std::string {
      const api::Answer answer = Await(Send({"POST", path, body}));
      const api::Answer last = answer.body.starts_with("data") ? answer.events().back() : answer;
      if (last.body == "[DONE]") return last.body;
      if (last.json()["error"]["message"].StringOr("")->starts_with(
              "the server is out of memory")) {
        EXPECT_EQ(last.json()["error"]["code"].Brief(), R"("queue_full")");
        return std::string(kRefused);
      }
      EXPECT_EQ(answer.status, 200) << answer.body;
      return Cat(answer.json()["usage"].Compact(), answer.json()["tokens"].Compact());
    });
  }
};

TEST_F(RefusedAllocationTest, OverHttp) {
  Open();
  SweepHttp("/v1/completions", R"({"prompt": ["ab", [5, 6]], "n": 2, "max_tokens": 3, "seed": 1,
      "temperature": 0, "stop": ["a long stop string"], "logprobs": 1, "echo": true})");
  SweepHttp("/v1/chat/completions",
            R"({"messages": [{"role": "user", "content": "hi", "name": "a"}],
      "chat_template_kwargs": {"a": [1]}, "stream": true, "max_tokens": 3, "temperature": 0,
      "guided_json": {"type": "string"}})");
  SweepHttp("/tokenize", R"({"messages": [{"role": "user", "content": "hi"}],
      "tools": [{"function": {"name": "f", "parameters": {"type": "object"}}}]})");
}

TEST_F(RefusedAllocationTest, WhileEmbedding) {
  Open();
  SweepHttp("/v1/embeddings", R"({"input": ["ab", [5, 6]]})");
}

TEST_F(RefusedAllocationTest, OverGrpc) {
  Open();
  const auto server = rpc::GrpcServer::Start(state_, /*listener=*/nullptr).value();
  const auto stub = v1::Inference::NewStub(server->InProcessChannel());
  const auto outcome = [](const grpc::Status& status, const std::string& answer) {
    if (status.ok()) return answer;
    EXPECT_EQ(status.error_code(), grpc::RESOURCE_EXHAUSTED);
    EXPECT_THAT(status.error_message(), testing::HasSubstr("out of memory; try again"));
    return std::string(kRefused);
  };

  v1::GenerateRequest generate;
  v1::Chat::Message& message = *generate.mutable_chat()->add_messages();
  message.set_role("user");
  message.set_content("hi");
  generate.mutable_chat()->set_template_arguments(R"({"a": [1]})");
  generate.mutable_sampling()->set_temperature(0);
  generate.mutable_stopping()->set_max_tokens(3);
  generate.mutable_output()->set_logprobs(1);
  Sweep([&] {
    grpc::ClientContext context;
    const auto stream = stub->GenerateStream(&context, generate);
    std::string text;
    for (v1::GenerateResponse delta; stream->Read(&delta);) text += delta.choices(0).text();
    return outcome(stream->Finish(), text);
  });

  v1::ScoreRequest score;
  score.add_inputs()->set_text("abc");
  score.add_inputs()->set_text("de");
  Sweep([&] {
    grpc::ClientContext context;
    v1::ScoreResponse response;
    const grpc::Status status = stub->Score(&context, score, &response);
    return outcome(status, response.SerializeAsString());
  });
}

}  // namespace
}  // namespace sardine
