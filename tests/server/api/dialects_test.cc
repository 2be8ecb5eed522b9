// What the dialects do while a reply waits or fails, and the store of responses.

#include <random>

#include "server/api/responses/response_store.h"
#include "tests/server/api/api_fixture.h"

namespace sardine::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kMessagesStream[] =
    R"({"messages": [{"role": "user", "content": "hi"}], "max_tokens": 2, "stream": true})";
constexpr char kResponsesStream[] = R"({"input": "hi", "max_output_tokens": 2, "stream": true})";

std::vector<std::string> EventNames(const std::string& wire) {
  std::vector<std::string> names;
  for (const auto line : absl::StrSplit(wire, '\n')) {
    if (std::string(line).starts_with("event: ")) names.emplace_back(line.substr(7));
  }
  return names;
}

class SilenceTest : public ApiTest {
 protected:
  // What a request gets while the model is held for `silences`, and then what else it gets.
  std::pair<std::string, std::string> Hold(std::string target, std::string body, int silences) {
    Serve();
    model_.Allow(0);
    const auto writer = Send({"POST", std::move(target), std::move(body)});
    EXPECT_TRUE(Eventually([&] { return model_.started() == 1; }));
    std::chrono::steady_clock::time_point now;
    std::string early;
    for (int i = 0; i < silences; ++i) {
      const size_t before = early.size();
      EXPECT_TRUE(Eventually([&] {
        if (early.size() == before) writer->CheckSilence(now += limits_.silence);
        early += writer->Take();
        return early.size() > before && early.ends_with("\n\n");
      }));
    }
    model_.Resume();
    EXPECT_TRUE(Eventually([&] { return writer->Ended(); }));
    std::string late;
    while (!writer->Done()) late += writer->Take();
    return {early, late};
  }
};

TEST_F(SilenceTest, MessagesPingsUntilTheFirstToken) {
  const auto [early, late] = Hold("/v1/messages", kMessagesStream, 2);
  EXPECT_THAT(early, HasSubstr("200 OK"));
  EXPECT_THAT(EventNames(early),
              testing::AllOf(testing::SizeIs(testing::Ge(2)), testing::Each("ping")));
  std::vector<std::string> names = EventNames(late);
  std::erase(names, "ping");
  EXPECT_THAT(names, ElementsAre("message_start", "content_block_start", "content_block_delta",
                                 "content_block_delta", "content_block_stop", "message_delta",
                                 "message_stop"));
}

TEST_F(SilenceTest, AResponseIsCreatedOnceAndThenInProgress) {
  const auto [early, late] = Hold("/v1/responses", kResponsesStream, 2);
  EXPECT_GE(std::ranges::count(EventNames(early), "response.in_progress"), 2);
  const std::vector<std::string> names = EventNames(early + late);
  EXPECT_EQ(names.front(), "response.created");
  EXPECT_EQ(std::ranges::count(names, "response.created"), 1);
  EXPECT_EQ(names.back(), "response.incomplete");
  EXPECT_THAT(late,
              HasSubstr(Cat(R"("response.incomplete","sequence_number":)", names.size() - 1)));
}

TEST_F(SilenceTest, AStreamThatHasBegunFailsInItsOwnDialect) {
  model_.SetScript({kernels::kNoToken});
  EXPECT_THAT(
      Hold("/v1/messages", kMessagesStream, 1).second,
      HasSubstr("event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"api_error\""));
}

TEST_F(SilenceTest, AResponseThatHasBegunEndsAsFailed) {
  model_.SetScript({kernels::kNoToken});
  const auto [early, late] = Hold("/v1/responses", kResponsesStream, 1);
  EXPECT_EQ(EventNames(late).back(), "response.failed");
  EXPECT_THAT(late, HasSubstr(R"("status":"failed","error":{"code":"server_error")"));
  EXPECT_THAT(late, HasSubstr(early.substr(early.find("resp_"), 37)));
}

TEST(ResponseWriterSilence, CountsFromTheLastBytesThatWereSent) {
  const http::HttpLimits limits;
  http::UnsentBytes unsent(limits.bytes_in_flight);
  http::ResponseWriter writer({}, DefaultErrorFormat(), limits, unsent, /*tenant=*/0, [] {});
  int fills = 0;
  writer.OnSilence([&] { ++fills; });
  std::chrono::steady_clock::time_point now;
  const auto fills_after = [&](int halves) {
    for (int i = 0; i < halves; ++i) writer.CheckSilence(now += limits.silence / 2);
    return std::exchange(fills, 0);
  };
  EXPECT_EQ(fills_after(2), 0);
  EXPECT_EQ(fills_after(5), 3);
  writer.Stream("data: a\n\n", /*last=*/false);
  EXPECT_EQ(fills_after(9), 0);  // The client has something to read.
  while (!writer.Take().empty()) continue;
  EXPECT_EQ(fills_after(2), 0);
  EXPECT_EQ(fills_after(1), 1);
  writer.Close();
  EXPECT_EQ(fills_after(9), 0);
}

using responses::ResponseStore;

TEST(ResponseStoreTest, DropsTheResponseThatWasUsedLongestAgo) {
  ResponseStore store({.responses = 2});
  store.Put("key", "a", {"1"});
  store.Put("key", "b", {"2"});
  EXPECT_EQ(store.Find("key", "a")->json, "1");
  store.Put("key", "c", {"3"});
  EXPECT_EQ(store.Find("key", "b"), nullptr);
  EXPECT_TRUE(store.Erase("key", "a"));
  EXPECT_FALSE(store.Erase("key", "a"));
  EXPECT_FALSE(store.Erase("other", "c"));
  EXPECT_NE(store.Find("key", "c"), nullptr);
}

TEST(ResponseStoreTest, StaysWithinItsLimitsAndKeepsAModestTenantsResponse) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::minstd_rand random(seed + 1);
    const ResponseStore::Limits limits = {.bytes = 60'000, .responses = 12};
    ResponseStore store(limits);
    store.Put("modest", "own", {"{}"});
    std::vector<std::string> tenants;  // By id.
    for (int step = 0; step < 100; ++step) {
      const size_t size = random() % (seed % 2 == 0 ? 100 : 70'000);
      const std::string& tenant = tenants.emplace_back(Cat(random() % 3));
      store.Put(tenant, Cat(step), {.conversation = {{{"user", std::string(size, 'a')}}}});
      if (random() % 4 == 0) store.Erase(tenant, Cat(random() % tenants.size()));
      int64_t bytes = 0;
      int64_t count = 0;
      for (size_t id = 0; id < tenants.size(); ++id) {
        ASSERT_EQ(store.Find("modest", Cat(id)), nullptr);
        const auto found = store.Find(tenants[id], Cat(id));
        bytes += found != nullptr ? found->conversation.Bytes() : 0;
        count += found != nullptr ? 1 : 0;
      }
      ASSERT_LE(bytes, limits.bytes);
      ASSERT_LT(count, limits.responses);
    }
    EXPECT_NE(store.Find("modest", "own"), nullptr);
  }
}

}  // namespace
}  // namespace sardine::api
