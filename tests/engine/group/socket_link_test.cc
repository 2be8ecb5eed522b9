#include "engine/group/socket_link.h"

#include <array>
#include <atomic>
#include <future>
#include <random>

#include <gmock/gmock.h>

#include "engine/group/peers.h"
#include "tests/engine/group/tree.h"
#include "tests/support/status_matchers.h"

namespace sardine::group {
namespace {

using testing::HasSubstr;

// Some are empty, and some larger than a socket holds.
std::string MessageOf(int from, int to, int number) {
  std::minstd_rand random(1 + from * 1000 + to * 10 + number);
  random.discard(3);
  std::string message(random() % 5 == 0 ? 0 : random() % (1 << random() % 20), '\0');
  for (size_t i = 0; i < message.size(); i += 97) message[i] = static_cast<char>(random());
  return message;
}

TEST(SocketLink, EveryRankReachesEveryOtherInOrderThoughAllSendBeforeAnyTakes) {
  constexpr int kMessages = 6;
  for (const auto& [nodes, per_node] : {std::pair(1, 4), {3, 1}, {3, 2}}) {
    Tree(nodes, per_node).OnEveryRank([](SocketLink& link, int own) {
      const auto channel = [](int number) { return static_cast<Channel>(number % 2); };
      for (int i = 0; i < kMessages * link.place().ranks(); ++i) {
        const int to = i / kMessages;
        if (to == own) continue;
        EXPECT_OK(link.Post(to, channel(i), MessageOf(own, to, i % kMessages)));
      }
      for (int i = 0; i < kMessages * link.place().ranks(); ++i) {
        const int from = i / kMessages;
        if (from == own) continue;
        // The second channel is read first.
        const int number = i % kMessages ^ 1;
        EXPECT_TRUE(link.Take(from, channel(number)).value() == MessageOf(from, own, number));
      }
    });
  }
}

TEST(SocketLink, AFailureWakesEveryRankWithItsReason) {
  Tree tree(3, 2);
  std::promise<absl::Status> noticed;
  tree[0].OnFailure([&](const absl::Status& why) { noticed.set_value(why); });
  tree.OnEveryRank([](SocketLink& link, int own) {
    if (own == 3) link.Fail(Invalid("no\nluck"));
    const absl::Status status = link.Take(3, Channel::kRows).status();
    EXPECT_TRUE(absl::IsUnavailable(status));
    EXPECT_THAT(std::string(status.message()), HasSubstr("rank 3 on node 1 has failed: no"));
    EXPECT_EQ(link.Post(1, Channel::kRows, "a"), status);
    EXPECT_FALSE(link.stopped());
  });
  EXPECT_EQ(noticed.get_future().get().message(), "rank 3 on node 1 has failed: no?luck");
  tree[0].OnFailure(nullptr);
  bool late = false;
  tree[0].OnFailure([&](const absl::Status& /*why*/) { late = true; });
  EXPECT_TRUE(late);
}

TEST(SocketLink, OnlyTheLeaderStopsTheGroupInGoodOrder) {
  for (const int stopping : {0, 2}) {
    Tree(2, 2).OnEveryRank([&](SocketLink& link, int own) {
      if (own == stopping) link.Stop();
      EXPECT_FALSE(link.Take(stopping, Channel::kSteps).ok());
      EXPECT_EQ(link.stopped(), stopping == 0);
    });
  }
}

TEST(SocketLink, SilenceFreesASenderThatIsStuck) {
  SocketLink link({{.shards = 2}, 2, std::chrono::milliseconds(50)});
  auto [own, deaf] = SocketPair();
  link.Connect(1, std::move(own));
  EXPECT_EQ(link.Post(1, Channel::kRows, std::string(32 << 20, 'a')).message(),
            "rank 1 has been silent for longer than rank-timeout");
}

TEST(SocketLink, RowsOfAnotherSizeLoseTheGroup) {
  Tree tree(1, 2);
  std::array<std::byte, 8> bytes = {};
  EXPECT_OK(tree[1].Send(0, std::span(bytes).first(7)));
  EXPECT_THAT(tree[0].Receive(1, bytes).ToString(), HasSubstr("7 bytes in place of 8"));
  EXPECT_FALSE(tree[1].Take(0, Channel::kRows).ok());
}

TEST(Peers, AllRanksDecideAlikeAndTheLeaderCommitsLast) {
  std::atomic<int> committed = 0;
  Tree(2, 2).OnEveryRank([&](SocketLink& link, int own) {
    const Peers peers(&link);
    EXPECT_EQ(peers.Most(own == 1 ? 9 : -own).value(), 9);
    EXPECT_OK(peers.AllSucceed(absl::OkStatus()));
    EXPECT_EQ(peers.AllSucceed(own == 2 ? Exhausted("full") : absl::OkStatus()),
              Exhausted(own == 2 ? "" : "rank 2: ", "full"));
    EXPECT_OK(peers.CheckSame("hue", "red"));
    EXPECT_EQ(peers.CheckSame("hue", own == 3 ? "blue" : "red").message(),
              R"(ranks 0 and 3 differ in hue: "red" and "blue")");
    EXPECT_OK(peers.LeaderLast([&] { EXPECT_EQ(committed++ == 3, own == 0); }));
  });
  EXPECT_EQ(committed, 4);
}

}  // namespace
}  // namespace sardine::group
