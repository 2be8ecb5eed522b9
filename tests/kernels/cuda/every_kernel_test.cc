// A kernel that is compiled into the product and that this does not run fails the test.
#include "kernels/reference/self_check.h"
#include "tests/kernels/attention/calls.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/lone_rank.h"
#include "tests/kernels/cuda/product_family.h"

namespace sardine::kernels::gpu {
namespace {

// So that a fault does not fail the tests that come after its own.
class FreshDevice : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { emulator::Reset(); }
};

[[gnu::constructor]] void AddFreshDevice() {
  testing::UnitTest::GetInstance()->listeners().Append(new FreshDevice());
}

// One that stands for no draw is token 0.
void RunPlaceholders(Backend& backend) {
  const Owned<Matrix> table =
      backend.LoadMatrix(RandomMatrix(2, 8, DType::kBf16, false, false, 1)).value();
  const Owned<Rows> out = backend.Allocate(2, 8, DType::kF32).value();
  Batch batch;
  batch.Append(std::vector{0, PlaceholderFor(1)}, 0, std::vector{0});
  RunStep(backend, [&] { backend.Embed(*table, {}, out); }, batch);
  EXPECT_EQ(backend.Read(out->Slice(1, 1)), backend.Read(out->First(1)));
}

TEST_F(Emulated, EveryKernelRunsAndMatchesTheReference) {
  const auto attention =
      attention::OpenAttention({.device = Device::kCuda, .open_gpu = OpenGpuAttention});
  for (const DType dtype : {DType::kBf16, DType::kF16}) {
    const auto check = [&](reference::SelfCheckSizes sizes) {
      sizes.kv_types = {dtype};
      return reference::SelfCheck(*OpenCuda({dtype, 1}, plans_).value().backend, sizes);
    };
    EXPECT_OK(check(
        {.rows = {70, 40, 20, 11}, .head_dim = 16, .codings = {CodingOf(Quantization::kInt4)}}));
    EXPECT_OK(check(
        {.head_dim = 16,
         .scans = {{ScanRule::kGatedDelta, 2, 1, 128, 19}, {ScanRule::kMamba2, 2, 1, 256, 19}}}));
    EXPECT_OK(check({.queries = 10, .head_dim = 512}));
    EXPECT_OK(check({.queries = 10, .head_dim = 576, .latent = 512}));
    for (const int dim : {32, 64, 96, 128, 256}) {
      EXPECT_OK(check({.queries = 40, .head_dim = dim})) << dim;
      EXPECT_OK(check({.queries = 10, .head_dim = dim})) << dim;
      attention::OwnedCall call;
      call.Operands(dtype, {35, 1, dim}, {70, 1, dim});
      call.in.mask = {.causal = Causal::kBottomRight, .window = 9, .sink_tokens = 2};
      EXPECT_TRUE(attention::MatchesReference(*attention, call.in)) << dim;
    }
  }
  RunPlaceholders(*Open());
  LoneRank rank;
  ASSERT_OK(rank.Join());
  rank.ExpectGatherCopies(3, 20, DType::kBf16, /*decodes=*/false);
  emulator::settings().capability = 9;
  for (const DType dtype : {DType::kBf16, DType::kF16}) {
    for (const int dim : {64, 128, 256}) {
      const OpenedGpu gpu = OpenCuda({dtype, 1, 0, {.hopper_attention = true}}, plans_).value();
      EXPECT_OK(reference::SelfCheck(*gpu.backend, {.head_dim = dim, .kv_types = {dtype}})) << dim;
    }
  }
  for (const ProductFamily& family : ProductFamilies()) {
    for (const DType dtype : {DType::kBf16, DType::kF16}) {
      ExpectEachTileToGiveTheSameRightBits(family, dtype);
    }
  }
  const std::set<std::string> compiled = emulator::CompiledKernels();
  EXPECT_THAT(compiled, testing::Not(testing::IsEmpty()));
  EXPECT_THAT(emulator::counters().kernels, testing::ContainerEq(compiled));
}

}  // namespace
}  // namespace sardine::kernels::gpu
