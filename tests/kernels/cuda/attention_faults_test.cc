// What only the emulator can show of the attention library.
#include "tests/kernels/attention/calls.h"
#include "tests/kernels/cuda/emulated_fixture.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::HasSubstr;

class EmulatedAttention : public Emulated {
 protected:
  // What is wrong with a GPU that has these settings, or "OK".
  static std::string Opening(const emulator::Settings& settings) {
    emulator::Reset();
    emulator::settings() = settings;
    return ErrorOf(
        attention::MakeDispatcher({.device = Device::kCuda, .open_gpu = OpenGpuAttention}));
  }
};

TEST_F(EmulatedAttention, HasNoRaceAndNeedsEachBarrierAndWait) {
  ASSERT_EQ(Opening({.find_global_races = true, .list_synchronizations = true}), "OK");
  int general = 0;
  for (const std::string& one : std::set(emulator::counters().synchronizations)) {
    if (one.find("attention_general.cu") == std::string::npos) continue;
    ++general;
    EXPECT_THAT(Opening({.dropped = one}), HasSubstr("the GPU failed")) << one;
  }
  EXPECT_EQ(general, 3);
}

TEST_F(EmulatedAttention, AGpuThatIsTooOldOrGoesWrongIsRefused) {
  EXPECT_THAT(Opening({.capability = 7}),
              HasSubstr("compute capability 7.0, and the kernels need 8.0 (sm_80)"));
  EXPECT_THAT(Opening({.wrong_swizzle = true}), HasSubstr("failed its trial"));
  attention::OwnedCall call;
  const Explanation explanation = attention::OpenAttention({.open_gpu = OpenGpuAttention})
                                      ->Explain(call.Operands(DType::kF16, {1, 1, 8}, {1, 1, 8}).in)
                                      .value();
  EXPECT_EQ(explanation.kernel, "cpu-plain");
  EXPECT_THAT(explanation.candidates[0].refusal, HasSubstr("failed its trial"));
}

TEST_F(EmulatedAttention, ReadsNoTileThatThePlanSkips) {
  const auto attention = attention::OpenAttention({.open_gpu = OpenGpuAttention});
  attention::OwnedCall call;
  call.Operands(DType::kF16, {1, 1, 64}, {2000, 1, 64});
  call.in.mask = {.causal = Causal::kBottomRight, .window = 10, .sink_tokens = 4};
  TakeCounters();
  ASSERT_OK(attention->Attend(call.in));
  EXPECT_EQ(TakeCounters().async_bytes, 14 * 2 * 64 * 2);
}

TEST_F(EmulatedAttention, WhatItStagesIsBounded) {
  const auto attention =
      attention::OpenAttention({.limits = {.device_bytes = 1000}, .open_gpu = OpenGpuAttention});
  EXPECT_THAT(ErrorOf(attention->Attend(
                  attention::OwnedCall().Operands(DType::kF16, {1, 1, 1}, {9, 1, 1}).in)),
              HasSubstr("the GPU would stage 2176 bytes"));
}

TEST_F(EmulatedAttention, RunningOutOfMemoryFailsOneCall) {
  const auto attention = attention::OpenAttention({.open_gpu = OpenGpuAttention});
  emulator::settings().memory_bytes = 4 << 20;
  const absl::Status status =
      attention->Attend(attention::OwnedCall().Operands(DType::kF16, {1, 1, 1}, {100000, 1, 1}).in)
          .status();
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  EXPECT_TRUE(attention::MatchesReference(
      *attention, attention::OwnedCall().Operands(DType::kF16, {1, 1, 1}, {9, 1, 1}).in));
}

}  // namespace
}  // namespace sardine::kernels::gpu
