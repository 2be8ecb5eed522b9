// Faults planted in the real kernels, each of which must be caught.
#include "kernels/reference/self_check.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/kernels/cuda/emulated_fixture.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Planted : public Emulated {
 protected:
  // Every kernel, on a fresh device, with races in global memory looked for too.
  std::string Outcome(emulator::Settings settings) {
    emulator::Reset();
    settings.find_global_races = true;
    emulator::settings() = settings;
    const auto backend = Open(1);
    absl::Status status = SampleAndAttend(*backend);
    if (status.ok())
      status = reference::SelfCheck(*backend, {.head_dim = 16, .kv_types = {DType::kInt8}});
    return ErrorOf(status);
  }

 private:
  // Draws that use each list, and more attention than there are blocks.
  static absl::Status SampleAndAttend(Backend& backend) {
    const SamplingParams params = {.top_k = 9,
                                   .top_p = 0.9F,
                                   .repetition_penalty = 2,
                                   .logit_bias = {{3, 1}, {40, 1}},
                                   .stop_ids = {40, 3},
                                   .top_logprobs = 2};
    const SamplingRequest request = {
        std::make_shared<SamplingParams>(params), 0, 0, 0, false, nullptr, 1, {50, 3, 3}};
    std::vector<SamplingRequest> requests = {request, request};
    std::vector<SampledToken> results(2);
    const Owned<Rows> narrow = RowsOf(backend, RandomFloats(2 * 90, 1), 90);
    const Owned<Rows> wide = RowsOf(backend, RandomFloats(2 * 600, 1), 600);
    const Owned<KvCache> cache = backend.AllocateKv({1, 3, 8}, 1).value();
    const KvLayer kv = {cache.get()};
    const Owned<Rows> qkv = RowsOf(backend, RandomFloats(2 * 72, 2), 72, DType::kBf16);
    const Owned<Rows> angles = RowsOf(backend, RandomFloats(2 * 8, 3), 8);
    const Owned<Rows> out = backend.Allocate(2, 24, DType::kBf16).value();
    const AttentionSpec spec = {3, 3, 8};
    Batch batch;
    batch.Append(std::vector<int32_t>(2), 0, std::vector<int32_t>{0});

    backend.BeginStep(batch, {&spec, 1});
    for (const Rows logits : {*narrow, *wide}) {
      for (SamplingRequest& one : requests) one.vocabulary = logits.width;
      backend.Sample(logits, requests, results);
    }
    backend.RopeStore(qkv, {angles}, kv);
    backend.Attend(qkv, 0, kv, out);
    return backend.EndStep();
  }
};

// This also shows that the kernels have no barrier or wait that they could do without.
TEST_F(Planted, EachBarrierAndEachWaitIsMissedWhenItIsDropped) {
  ASSERT_EQ(Outcome({.list_synchronizations = true}), "OK");
  const std::set<std::string> all = emulator::counters().synchronizations;
  for (const char* kind :
       {"barrier at attention.cu", "wait at attention.cu", "barrier at matmul_kernel.cuh",
        "wait at matmul_kernel.cuh", "barrier at sampler.cu", "barrier at experts.cu"}) {
    EXPECT_THAT(all, Contains(StartsWith(kind)));
  }
  for (const std::string& one : all) {
    EXPECT_THAT(Outcome({.dropped = one}), HasSubstr("the GPU failed")) << one;
  }
}

TEST_F(Planted, AWrongSwizzleFailsTheSelfCheck) {
  EXPECT_THAT(Outcome({.wrong_swizzle = true}), HasSubstr("where the reference gives"));
}

TEST_F(Planted, AReadPastTheEndIsAFault) {
  EXPECT_THAT(Outcome({.unguarded_copies = true}), HasSubstr("out of bounds"));
}

}  // namespace
}  // namespace sardine::kernels::gpu
