// Changing a running server, over scripted weights. tests/e2e has the real ones.
#include <future>
#include <random>
#include <thread>

#include "server/service/admin.h"
#include "tests/server/api/api_fixture.h"
#include "tests/server/service/scripted_weights.h"

namespace sardine::api {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class TrainersTest : public ApiTest {
 protected:
  using Open = std::shared_ptr<http::ResponseWriter>;

  void ServeWithAdmin(service::ServiceOptions options = {}) {
    ASSERT_OK(admin_keys_.Load({.key = "boss"}));
    live_weights_ = &weights_;
    Serve(std::move(options));
    admin_ = std::make_unique<service::Admin>(state_.models, [](bool, const std::string&) {});
    state_.admin = admin_.get();
  }

  void TearDown() override {
    weights_.HoldLoads(false);
    model_.Resume();
    router_.reset();
    admin_.reset();
    ApiTest::TearDown();
  }

  Open Ask(std::string target, std::string body = "") {
    return Send({"POST", std::move(target), std::move(body), "Bearer boss"});
  }
  Answer Do(std::string target, std::string body = "") {
    return Await(Ask(std::move(target), std::move(body)));
  }
  Open Replace(std::string_view path, std::string_view more = "") {
    return Ask("/update_weights_from_disk", Cat(R"({"model_path": ")", path, "\"", more, "}"));
  }
  Answer Load(std::string_view name, std::string_view path, std::string_view more = "") {
    return Do("/v1/load_lora_adapter",
              Cat(R"({"lora_name": ")", name, R"(", "lora_path": ")", path, "\"", more, "}"));
  }
  Answer Get(std::string target) {
    return Await(Send({"GET", std::move(target), "", "Bearer boss"}));
  }

  Open Request(std::string_view model = "script") {
    return Begin(Cat(R"("prompt": "hi", "max_tokens": 3, "model": ")", model, "\""));
  }
  // Returns once it is within a step, which waits for model_.Resume.
  Open StartAndHold(std::string_view model = "script") {
    const int64_t steps = model_.started();
    model_.Allow(steps);
    Open open = Request(model);
    EXPECT_TRUE(Eventually([&] { return model_.started() > steps; }));
    return open;
  }
  Open StartAndWait(std::string_view model = "script") {
    const auto in_hand = [&] {
      const service::Load load = service_->GetLoad();
      return load.waiting + load.scheduler.running;
    };
    const int64_t before = in_hand();
    Open open = Request(model);
    EXPECT_TRUE(Eventually([&] { return in_hand() > before; }));
    return open;
  }

  // The name and the fingerprint of a reply, whose header must agree with it.
  static std::string AnsweredBy(const Open& open) {
    SARDINE_CHECK(Eventually([&] { return open->Ended(); }));
    std::string wire;
    while (!open->Done()) wire += open->Take();
    const Answer answer = {open->status(), wire.substr(wire.find("\r\n\r\n") + 4)};
    if (answer.status != 200) return answer.error();
    const std::string fingerprint = answer.json()["system_fingerprint"].String().value();
    EXPECT_THAT(wire, HasSubstr(Cat("\r\nx-system-fingerprint: ", fingerprint, "\r\n")));
    EXPECT_EQ(wire.find("x-system-fingerprint"), wire.rfind("x-system-fingerprint"));
    return Cat(answer.json()["model"].String().value(), " ", fingerprint);
  }

  ScriptedWeights weights_;
  std::unique_ptr<service::Admin> admin_;
};

TEST_F(TrainersTest, ARequestEndsOnTheVariantThatItBeganWith) {
  ServeWithAdmin();
  ASSERT_EQ(Load("a", "one").status, 200);
  const Open early = StartAndHold("a");
  ASSERT_EQ(Await(Replace("second")).status, 200);
  ASSERT_EQ(Load("a", "two", R"(, "load_inplace": true)").status, 200);
  const Open late = StartAndWait("a");
  ASSERT_EQ(Do("/v1/unload_lora_adapter", R"({"lora_name": "a"})").status, 200);
  model_.Resume();
  EXPECT_EQ(AnsweredBy(early), "a first+one");
  EXPECT_EQ(AnsweredBy(late), "a second+two");
  EXPECT_THAT(AnsweredBy(Request("a")), StartsWith("404 model model_not_found"));
}

TEST_F(TrainersTest, ALoadInPlaceWaitsForOldRequestsAndNewOnesWaitForIt) {
  ServeWithAdmin();
  const Open early = StartAndHold();
  weights_.HoldLoads(true);
  const Open change = Replace("large");
  ASSERT_TRUE(Eventually([&] { return service_->gate().Peek("") == nullptr; }));
  const Open late = StartAndWait();
  EXPECT_EQ(weights_.loads(), 0);
  model_.Resume();
  EXPECT_EQ(AnsweredBy(early), "script first");
  ASSERT_TRUE(Eventually([&] { return weights_.loads() == 1; }));
  EXPECT_EQ(Do("/tokenize", R"({"prompt": "a"})").status, 200);
  EXPECT_EQ(Get("/health").status, 200);
  EXPECT_FALSE(late->Ended());
  weights_.HoldLoads(false);
  EXPECT_EQ(Await(change).json()["system_fingerprint"].String().value(), "large");
  EXPECT_EQ(AnsweredBy(late), "script large");
}

TEST_F(TrainersTest, AReplyThatNobodyReadsHoldsNoWeights) {
  ServeWithAdmin();
  const Open unread = Begin(R"("prompt": "hi", "max_tokens": 3, "stream": true)");
  ASSERT_TRUE(Eventually([&] { return unread->Ended() && weights_.holders() == 0; }));
  EXPECT_EQ(Do("/sleep?mode=wait").status, 200);
  unread->Close();
}

TEST_F(TrainersTest, EachModeOfPauseTreatsRunningRequestsAsItSays) {
  ServeWithAdmin();
  const Open kept = StartAndHold();
  EXPECT_EQ(Do("/pause?mode=keep&clear_cache=false").body, R"({"status":"paused"})");
  const Open held = StartAndWait();
  const Open waits = Ask("/pause?mode=wait");
  ASSERT_TRUE(Eventually([&] { return service_->gate().Peek("") == nullptr; }));
  EXPECT_FALSE(waits->Ended());
  model_.Resume();
  EXPECT_EQ(Await(waits).status, 200);
  EXPECT_EQ(AnsweredBy(kept), "script first");
  ASSERT_EQ(Await(Replace("second")).status, 200);
  EXPECT_EQ(Get("/is_paused").body, R"({"is_paused":true})");
  EXPECT_FALSE(held->Ended());
  EXPECT_EQ(Do("/resume").status, 200);
  EXPECT_EQ(AnsweredBy(held), "script second");

  ASSERT_TRUE(Eventually([&] { return weights_.holders() == 0; }));
  const Open aborted = StartAndHold();
  const Open aborts = Ask("/pause");
  EXPECT_THAT(AnsweredBy(aborted), EndsWith("the server's operator aborted the request"));
  model_.Resume();
  EXPECT_EQ(Await(aborts).status, 200);
}

TEST_F(TrainersTest, ALaterAbortEndsAnEarlierChangesWait) {
  ServeWithAdmin();
  for (const bool already_waits : {true, false}) {
    const Open running = StartAndHold();
    const int loads = weights_.loads();
    weights_.HoldLoads(!already_waits);
    const Open first = Replace("second");
    ASSERT_TRUE(Eventually([&] { return weights_.loads() > loads; }));
    const auto submit = [&](const service::Change::Action& action) {
      admin_->Submit({action}, {}, [](const auto& states) { EXPECT_OK(states.status()); });
    };
    submit(service::Pause{service::InFlight::kWait});
    ASSERT_TRUE(Eventually([&] { return service_->gate().shut() == already_waits; }));
    EXPECT_FALSE(running->Ended());
    submit(service::Pause{service::InFlight::kAbort});
    weights_.HoldLoads(false);
    EXPECT_THAT(AnsweredBy(running), EndsWith("the server's operator aborted the request"));
    model_.Resume();
    EXPECT_EQ(Await(first).status, 200);
    EXPECT_EQ(Do("/resume").status, 200);
  }
}

TEST_F(TrainersTest, WhatWaitsAtTheGateIsCountedAndCanLeave) {
  ServeWithAdmin({.max_queue = 0});
  ASSERT_EQ(Load("a", "one").status, 200);
  ASSERT_EQ(Do("/pause").status, 200);
  const std::vector<Open> held = {StartAndWait(), StartAndWait(), StartAndWait("a"),
                                  StartAndWait()};
  EXPECT_THAT(AnsweredBy(Request()), StartsWith("429 - queue_full"));
  // The client may leave before the router has asked to hear of it.
  held[0]->Close();
  ASSERT_TRUE(Eventually([&] { return service_->GetLoad().waiting == 3; }));
  ASSERT_EQ(Do("/v1/unload_lora_adapter", R"({"lora_name": "a"})").status, 200);
  ASSERT_EQ(Do("/resume").status, 200);
  EXPECT_EQ(AnsweredBy(held[1]), "script first");
  EXPECT_EQ(AnsweredBy(held[2]), R"(404 model model_not_found: model "a" has been unloaded)");
  EXPECT_EQ(AnsweredBy(held[3]), "script first");
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

TEST_F(TrainersTest, AWaitAtTheGateEndsAtTheQueuesTimeoutOrTheDeadline) {
  ServeWithAdmin({.queue_timeout = std::chrono::milliseconds(50)});
  ASSERT_EQ(Do("/pause").status, 200);
  EXPECT_THAT(AnsweredBy(Request()), HasSubstr("longer than queue-timeout"));
  std::promise<absl::Status> ended;
  service::ClientInfo client;
  client.deadline = client.arrived + std::chrono::milliseconds(20);
  service_->Run<service::GenerateJob>(
      {.input = "hi"}, [&](const auto& delta) { ended.set_value(delta.status()); }, client);
  EXPECT_TRUE(absl::IsDeadlineExceeded(ended.get_future().get()));
  EXPECT_EQ(model_.started(), 0);
}

TEST_F(TrainersTest, SleepRefusesRequestsAndFailsReadinessUntilBothPartsWake) {
  ServeWithAdmin();
  EXPECT_EQ(Do("/sleep?level=2").body, R"({"is_sleeping":true})");
  EXPECT_EQ(Do("/wake_up?tags=weights").body, R"({"is_sleeping":true})");
  EXPECT_THAT(AnsweredBy(Request()), StartsWith("503 - unavailable"));
  EXPECT_EQ(Get("/health").status, 503);
  EXPECT_EQ(Get("/health/live").status, 200);
  EXPECT_EQ(Do("/tokenize", R"({"prompt": "a"})").status, 200);
  EXPECT_EQ(Do("/wake_up?tags=kv_cache").body, R"({"is_sleeping":false})");
  EXPECT_EQ(AnsweredBy(Request()), "script first");
  EXPECT_EQ(Get("/health").status, 200);
}

TEST_F(TrainersTest, NoCachedPrefixOutlivesItsWeightsOrASleep) {
  ServeWithAdmin();
  const auto cached_after = [&](const Open& change) {
    EXPECT_EQ(Await(change).status, 200);
    const int64_t pages = service_->GetLoad().scheduler.pages_evictable;
    EXPECT_EQ(Do("/wake_up").status, 200);
    EXPECT_EQ(Complete(Prompt(40)).status, 200);
    EXPECT_TRUE(Eventually([&] { return Idle(); }));
    return pages;
  };
  cached_after(Ask("/resume"));
  EXPECT_GT(cached_after(Ask("/resume")), 0);
  EXPECT_EQ(cached_after(Replace("second")), 0);
  EXPECT_EQ(cached_after(Replace("large")), 0);
  EXPECT_EQ(cached_after(Ask("/sleep")), 0);
  EXPECT_EQ(cached_after(Ask("/reset_prefix_cache")), 0);
}

TEST_F(TrainersTest, RequestsAreAbortedOnlyOnceTheNewWeightsAreThere) {
  ServeWithAdmin();
  const Open running = StartAndHold();
  const Answer failed = Await(Replace("missing", R"(, "abort_all_requests": true)"));
  EXPECT_EQ(failed.status, 400);
  EXPECT_EQ(failed.body, R"({"success":false,"message":"model_path: there is no such folder"})");
  EXPECT_FALSE(running->Ended());
  EXPECT_EQ(Await(Replace("second", R"(, "abort_all_requests": true)")).status, 200);
  EXPECT_THAT(AnsweredBy(running), StartsWith("503"));
}

TEST_F(TrainersTest, ChangesAreBoundedAndThoseThatWaitEndAtShutdown) {
  ServeWithAdmin();
  ASSERT_EQ(Do("/pause").status, 200);
  const Open held = StartAndWait();
  weights_.HoldLoads(true);
  const Open running = Replace("second");
  ASSERT_TRUE(Eventually([&] { return weights_.loads() == 1; }));
  std::vector<Open> queued(service::Admin::kMaxWaiting + 1);
  for (Open& open : queued) open = Ask("/resume");
  ASSERT_TRUE(
      Eventually([&] { return std::ranges::any_of(queued, &http::ResponseWriter::Ended); }));
  EXPECT_EQ(Get("/is_sleeping").status, 200);
  admin_->StopAccepting();
  service_->StopAccepting();
  std::map<int, size_t> statuses;
  for (const Open& open : queued) ++statuses[Await(open).status];
  EXPECT_EQ(statuses, (std::map<int, size_t>{{429, 1}, {503, service::Admin::kMaxWaiting}}));
  EXPECT_THAT(AnsweredBy(held), EndsWith("the server is shutting down"));
  weights_.HoldLoads(false);
  EXPECT_EQ(Await(running).status, 200);
}

TEST_F(TrainersTest, WhatCannotBeDoneIsRefusedByName) {
  ServeWithAdmin();
  ASSERT_EQ(Load("a", "one").status, 200);
  EXPECT_THAT(Load("a", "two").error(), EndsWith("already; set load_inplace to replace it"));
  EXPECT_THAT(Load("script", "two").error(), EndsWith(R"("script" is taken by a model)"));
  EXPECT_THAT(Load("b\\n", "two").error(), StartsWith("400 lora_name invalid_value"));
  EXPECT_THAT(Load("b", "missing").error(), StartsWith("400 lora_path invalid_value"));
  EXPECT_THAT(Load("b", "x\\u0000y").error(), HasSubstr("lora_path must be one line"));
  EXPECT_THAT(Load("b", "one", R"(, "model": "c")").error(), StartsWith("404 model"));
  EXPECT_THAT(Do("/v1/unload_lora_adapter", R"({"lora_name": "script"})").error(),
              StartsWith("404 lora_name"));
  EXPECT_THAT(Do("/collective_rpc", R"({"method": "save"})").error(), HasSubstr(R"(it is "save")"));
  EXPECT_THAT(Do("/update_weights", R"({"update_info": {}})").error(), HasSubstr("NCCL"));
  EXPECT_THAT(Do("/sleep?level=3").error(), EndsWith(R"(level must be 1 or 2, not "3")"));
  EXPECT_THAT(Do("/sleep?levle=2").error(), EndsWith("levle is not supported in the query"));
  EXPECT_THAT(Do("/sleep?level=1&level=2").error(), EndsWith("is given more than once"));
  EXPECT_THAT(Do("/sleep", R"({"level": 2})").error(), EndsWith("level is not supported"));
  EXPECT_THAT(Do("/sleep?mode=keep").error(), StartsWith("400 mode unsupported_parameter"));
  EXPECT_THAT(Do("/wake_up?tags=weights&tags=all").error(), EndsWith(R"(not "all")"));
  EXPECT_EQ(AnsweredBy(Request("a")), "a first+one");
}

// The scripted weights abort if a variant is held, or asked for, when it must not be.
TEST_F(TrainersTest, NoRequestFailsAmongRandomChanges) {
  ServeWithAdmin();
  ASSERT_EQ(Load("a", "one").status, 200);
  std::atomic<bool> done = false;
  std::vector<std::jthread> clients;
  for (const std::string model : {"script", "a", "script", "a"}) {
    clients.emplace_back([&, model] {
      do {
        EXPECT_THAT(AnsweredBy(Request(model)), StartsWith(model + " "));
        Request(model)->Close();
      } while (!done);
    });
  }
  std::mt19937 random(5);
  for (int round = 0; round < 100; ++round) {
    const std::vector<std::vector<std::string>> scripts = {
        {}, {"/pause?mode=keep", "/resume"}, {"/pause?mode=wait", "/sleep", "/wake_up", "/resume"}};
    for (const std::string& step : scripts[random() % scripts.size()])
      EXPECT_EQ(Do(step).status, 200);
    EXPECT_EQ(Await(Replace(Cat(random() % 2 == 0 ? "large" : "small", round))).status, 200);
    EXPECT_EQ(Load("a", Cat(round), R"(, "load_inplace": true)").status, 200);
  }
  done = true;
  clients.clear();
  EXPECT_TRUE(Eventually([&] { return Idle() && weights_.holders() == 0; }));
}

}  // namespace
}  // namespace sardine::api
