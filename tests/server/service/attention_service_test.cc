#include "server/service/attention_service.h"

#include <cmath>
#include <thread>

#include "base/busy.h"
#include "server/service/attention_calls.h"
#include "tests/kernels/attention/calls.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::service {
namespace {

using Kind = AttentionService::Kind;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class AttentionServiceTest : public testing::Test {
 protected:
  static AttentionService::Cancelled Flag() { return std::make_shared<std::atomic<bool>>(false); }

  // Work that goes on until it is cancelled, and counts its tiles.
  absl::Status PostEndless(const AttentionService::Cancelled& cancelled, int64_t bytes = 0) {
    return service_.Post(Kind::kAttend, bytes, cancelled,
                         [this](Attention&, const Proceed& proceed) {
                           ++started_;
                           for (; proceed(); ++tiles_) std::this_thread::yield();
                         });
  }

  std::atomic<int> started_ = 0;
  std::atomic<int64_t> tiles_ = 0;
  CoreSharing cores_;
  AttentionService service_{kernels::attention::OpenAttention(), cores_};
};

TEST_F(AttentionServiceTest, TheQueueIsBoundedInBytesAndCalls) {
  const auto all = Flag();
  ASSERT_OK(PostEndless(all, AttentionService::kMaxBytes));
  EXPECT_THAT(ErrorOf(PostEndless(all, 1)), HasSubstr("the attention queue is full"));
  for (int i = 1; i < AttentionService::kMaxCalls; ++i) ASSERT_OK(PostEndless(all));
  EXPECT_TRUE(absl::IsResourceExhausted(PostEndless(all)));
  ASSERT_TRUE(Eventually([&] { return started_ > 0; }));
  EXPECT_FALSE(service_.Drain({}));
  *all = true;
  EXPECT_TRUE(service_.Drain(std::chrono::minutes(1)));
  EXPECT_EQ(started_, 1);
  EXPECT_OK(PostEndless(Flag(), AttentionService::kMaxBytes));
  service_.StopAccepting();
  EXPECT_TRUE(absl::IsUnavailable(PostEndless(Flag())));
}

TEST_F(AttentionServiceTest, OnlyAReplyThatAnIdleServerWouldHoldIsWorthAskingForAgain) {
  const absl::Status never = service_.HoldReply(AttentionService::kMaxBytes + 1).status();
  EXPECT_TRUE(absl::IsResourceExhausted(never) && !IsBusy(never));
  const auto held = service_.HoldReply(AttentionService::kMaxBytes, /*tenant=*/1);
  ASSERT_OK(held.status());
  EXPECT_TRUE(IsBusy(service_.HoldReply(1, /*tenant=*/1).status()));
  EXPECT_OK(service_.HoldReply(1, /*tenant=*/2).status());
}

TEST_F(AttentionServiceTest, AQuestionDoesNotWaitForAComputation) {
  ASSERT_OK(PostEndless(Flag()));
  const auto answered = Flag();
  ASSERT_OK(service_.Post(Kind::kExplain, 0, Flag(),
                          [=](Attention&, const Proceed&) { *answered = true; }));
  EXPECT_TRUE(Eventually([&] { return answered->load(); }));
}

TEST_F(AttentionServiceTest, AttendStandsStillDuringAStepAndCanBeCancelledThere) {
  const auto cancelled = Flag();
  ASSERT_OK(PostEndless(cancelled));
  for (int step = 0; step < 3; ++step) {
    const int64_t before = tiles_;
    ASSERT_TRUE(Eventually([&] { return tiles_ > before + 1; }));
    cores_.BeginStep();
    const int64_t at_start = tiles_;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_LE(tiles_, at_start + 1);
    cores_.EndStep();
  }
  cores_.BeginStep();
  *cancelled = true;
  EXPECT_TRUE(service_.Drain(std::chrono::minutes(1)));
}

TEST(AttendCall, PaddingIsNeverReadAndSeesNothing) {
  kernels::attention::OwnedCall owner;
  AttendCall call = {.pack = Pack::From(PackForm::kIdMask, {{0, 1, 1, 0}}).value()};
  call.inputs.q = call.inputs.k = owner.Hold(DType::kF32, {4, 1, 1}, {NAN, 0, 0, NAN});
  call.inputs.v = owner.Hold(DType::kF32, {4, 1, 1}, {NAN, 2, 4, NAN});
  call.inputs.mask.causal = Causal::kTopLeft;
  const AttentionResult result = Answer(*kernels::attention::OpenAttention(), call, {}).value();
  EXPECT_THAT(result.output.shape, ElementsAre(4, 1, 1));
  EXPECT_THAT(kernels::attention::Floats(result.output), ElementsAre(0, 2, 3, 0));
  EXPECT_THAT(kernels::attention::Floats(result.lse),
              ElementsAre(-INFINITY, 0, testing::FloatEq(std::log(2)), -INFINITY));
  call.inputs.k.shape = {2, 2, 1};
  EXPECT_THAT(ErrorOf(Answer(*kernels::attention::OpenAttention(), call, {})),
              HasSubstr("k has the shape [2, 2, 1], and pack needs [1, 4"));
}

}  // namespace
}  // namespace sardine::service
