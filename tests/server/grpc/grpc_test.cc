// What needs shorter limits than the real binary has. tests/e2e covers the rest with grpcio.
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "base/busy.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "kernels/attention/dispatcher.h"
#include "sardine/v1/inference.grpc.pb.h"
#include "server/grpc/grpc_server.h"
#include "server/service/attention_service.h"
#include "tests/server/service/service_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::rpc {
namespace {

using ::grpc::health::v1::HealthCheckResponse;
using ::testing::HasSubstr;

class GrpcTest : public service::ServiceFixture {
 protected:
  void Serve(CallLimits limits, service::ServiceOptions options = {}) {
    Start(std::move(options), /*context=*/1 << 22);
    auto listener = net::Listener::Bind("127.0.0.1", 0).value();
    // Without this, the client would keep widening its window for a stream that it never reads.
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    channel_ = grpc::CreateCustomChannel(listener->address(), grpc::InsecureChannelCredentials(),
                                         arguments);
    stub_ = v1::Inference::NewStub(channel_);
    state_.models.Open({service_.get()}, &attention_);
    server_ = GrpcServer::Start(state_, std::move(listener), limits).value();
    ASSERT_TRUE(
        channel_->WaitForConnected(std::chrono::system_clock::now() + std::chrono::minutes(1)));
  }

  static v1::GenerateRequest Request(int64_t max_tokens) {
    v1::GenerateRequest request;
    request.set_prompt("hi");
    request.mutable_stopping()->set_max_tokens(max_tokens);
    request.mutable_output()->set_logprobs(20);
    return request;
  }

  grpc::Status Generate(int64_t max_tokens) {
    grpc::ClientContext context;
    v1::GenerateResponse response;
    return stub_->Generate(&context, Request(max_tokens), &response);
  }

  // Opens a stream that would last for minutes, and reads it only once the server has dropped it.
  grpc::Status NeglectAStream() {
    grpc::ClientContext context;
    const auto stream = stub_->GenerateStream(&context, Request(4000000));
    EXPECT_TRUE(Eventually([&] { return model_.started() > 10; }));
    EXPECT_TRUE(Generate(5).ok());
    EXPECT_TRUE(Eventually([&] { return Idle(); }));
    for (v1::GenerateResponse delta; stream->Read(&delta);) EXPECT_FALSE(delta.has_usage());
    return stream->Finish();
  }

  bool Serving(const std::string& service = "") {
    grpc::ClientContext context;
    grpc::health::v1::HealthCheckRequest request;
    request.set_service(service);
    HealthCheckResponse response;
    EXPECT_TRUE(
        grpc::health::v1::Health::NewStub(channel_)->Check(&context, request, &response).ok());
    return response.status() == HealthCheckResponse::SERVING;
  }

  service::CoreSharing cores_;
  service::AttentionService attention_{kernels::attention::MakeDispatcher({}).value(), cores_};
  std::unique_ptr<GrpcServer> server_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

TEST_F(GrpcTest, AReaderThatStopsIsDroppedAfterATime) {
  Serve({.client_timeout = std::chrono::milliseconds(300), .max_unsent_bytes = INT64_MAX});
  EXPECT_EQ(NeglectAStream().error_code(), grpc::CANCELLED);
}

TEST_F(GrpcTest, WhatIsNotSentIsBounded) {
  Serve({.max_unsent_bytes = 100000});
  EXPECT_THAT(NeglectAStream().error_message(), HasSubstr("more than 100000 bytes"));
  EXPECT_THAT(Generate(5000).error_message(), HasSubstr("use GenerateStream"));
}

TEST_F(GrpcTest, ARefusalSaysHowLongToWait) {
  Serve({});
  model_.FailSteps(BusyFor(std::chrono::seconds(7), "overloaded"));
  grpc::ClientContext context;
  EXPECT_EQ(stub_->GenerateStream(&context, Request(1))->Finish().error_code(),
            grpc::RESOURCE_EXHAUSTED);
  EXPECT_THAT(context.GetServerTrailingMetadata(),
              testing::Contains(testing::Pair("grpc-retry-pushback-ms", "7000")));
}

TEST_F(GrpcTest, ARequestThatNeverArrivesTimesOut) {
  Serve({.client_timeout = std::chrono::milliseconds(300)});
  grpc::ClientContext context;
  grpc::CompletionQueue queue;
  const auto call =
      grpc::GenericStub(channel_).PrepareCall(&context, "/sardine.v1.Inference/Generate", &queue);
  void* tag = nullptr;
  bool ok = false;
  grpc::Status status;
  call->StartCall(&context);
  ASSERT_TRUE(queue.Next(&tag, &ok));
  call->Finish(&status, &context);
  ASSERT_TRUE(queue.Next(&tag, &ok));
  EXPECT_EQ(status.error_message(), "the request did not arrive in time");
}

TEST_F(GrpcTest, HealthFollowsAStuckStep) {
  Serve({}, {.step_timeout = std::chrono::milliseconds(50)});
  EXPECT_TRUE(Serving());
  model_.Allow(0);
  const std::jthread client([&] { EXPECT_TRUE(Generate(1).ok()); });
  EXPECT_TRUE(Eventually([&] { return !Serving() && !Serving("liveness"); }));
  EXPECT_TRUE(Serving("sardine.v1.Attention"));
  model_.Resume();
  EXPECT_TRUE(Eventually([&] { return Serving() && Serving("liveness"); }));
}

}  // namespace
}  // namespace sardine::rpc
