#include "base/counted_heap.h"

#include <gmock/gmock.h>

#include <list>
#include <string>
#include <thread>
#include <vector>

#include "base/json.h"
#include "base/out_of_memory.h"

namespace sardine {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr double kSlack = 256 << 10;

class CountedHeapTest : public testing::Test {
 protected:
  void TearDown() override { LimitHeap(INT64_MAX); }

  // In small blocks, as a tree grows.
  void Take(int64_t bytes) {
    std::list<std::string> blocks(bytes / 1024, std::string(1024, 'a'));
    held_.splice(held_.end(), blocks);
  }
  absl::Status TryToTake(int64_t bytes) {
    return CatchOutOfMemory([&] { Take(bytes); });
  }

  std::list<std::string> held_;
};

TEST_F(CountedHeapTest, WorkIsRefusedAtTheLimitAndGivesBackWhatItTook) {
  const int64_t before = HeapBytes();
  LimitHeap(before + 8 * kMiB);
  EXPECT_TRUE(IsBusy(TryToTake(9 * kMiB)));
  EXPECT_NEAR(HeapBytes(), before, kSlack);
  EXPECT_TRUE(TryToTake(6 * kMiB).ok());
  EXPECT_TRUE(IsBusy(TryToTake(3 * kMiB)));
  held_.clear();
  EXPECT_TRUE(TryToTake(3 * kMiB).ok());
}

TEST_F(CountedHeapTest, LittleWorkPassesWhereLargeWorkDoesNotButHasALimitToo) {
  Take(8 * kMiB);
  const int64_t limit = HeapBytes();
  LimitHeap(limit);
  EXPECT_TRUE(IsBusy(TryToTake(kMiB)));
  for (int i = 0; i < 1000 && TryToTake(kMiB / 16).ok();) ++i;
  EXPECT_NEAR(HeapBytes(), 1.25 * limit, kSlack);
}

TEST_F(CountedHeapTest, OnlyARequestsOwnWorkIsRefused) {
  LimitHeap(0);
  Take(kMiB);
  const auto shared_work = [&] {
    const MustAllocate must_allocate;
    Take(kMiB);
  };
  EXPECT_TRUE(CatchOutOfMemory(shared_work).ok());
}

TEST_F(CountedHeapTest, AReservationIsRefusedAtOnceOrNeverAndCountsWhileItLives) {
  LimitHeap(HeapBytes() + 8 * kMiB);
  const auto reserve = [&](int64_t bytes) {
    return CatchOutOfMemory([&] {
      const Reservation reservation(bytes);
      EXPECT_TRUE(IsBusy(TryToTake(3 * kMiB)));
      Take(9 * kMiB);
      held_.clear();
    });
  };
  EXPECT_TRUE(IsBusy(reserve(9 * kMiB)));
  EXPECT_TRUE(reserve(6 * kMiB).ok());
  EXPECT_TRUE(TryToTake(6 * kMiB).ok());
}

TEST_F(CountedHeapTest, ThreadsThatEndLeaveTheCountRight) {
  const int64_t before = HeapBytes();
  for (int i = 0; i < 200; ++i) std::thread([&] { Take(32 << 10); }).join();
  EXPECT_GT(HeapBytes(), before + 6 * kMiB);
  held_.clear();
  EXPECT_NEAR(HeapBytes(), before, kSlack);
}

TEST_F(CountedHeapTest, AJsonDocumentKnowsItsSize) {
  const std::string words = Cat("\"", std::string(200, 'a'), "\"");
  for (const std::string& value :
       {std::string("0"), std::string(R"({"a":[]})"), words, Cat("{", words, ":", words, "}")}) {
    for (const int copies : {1, 5000}) {
      std::string text = Cat("[", value);
      for (int i = 1; i < 5000 / copies; ++i) text += Cat(",", value);
      text += "]";
      const int64_t before = HeapBytes();
      std::vector<Json> documents(copies);
      for (Json& document : documents) document = Json::Parse(text, "").value();
      const auto real = static_cast<double>(HeapBytes() - before);
      EXPECT_NEAR(documents[0].DocumentBytes() * copies, real, real / 5) << value << copies;
    }
  }
}

}  // namespace
}  // namespace sardine
