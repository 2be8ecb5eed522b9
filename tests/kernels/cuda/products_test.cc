// What only the emulator can show of the products: races, bank conflicts and which kernels run.
#include <random>

#include "kernels/cuda/matmul.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/product_family.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

class EmulatedProducts : public Emulated, public testing::WithParamInterface<ProductFamily> {};

TEST_P(EmulatedProducts, HaveNoRacesAndNoBankConflicts) {
  emulator::settings().count_bank_conflicts = true;
  emulator::settings().find_global_races = true;
  EXPECT_EQ(GetParam().Open(DType::kBf16, 1, plans_).paths, GetParam().paths);
  ExpectEachTileToGiveTheSameRightBits(GetParam(), DType::kBf16);
  EXPECT_EQ(emulator::counters().bank_conflicts, 0);
}

TEST_P(EmulatedProducts, SpreadTheirSegmentsOnlyWhereMultiprocessorsWouldBeIdle) {
  const MatrixSource source = GetParam().Matrix(128, 1024, DType::kBf16, false, 1);
  const std::vector<float> in = RandomFloats(40 * 1024, 1);
  const char* kernel = GetParam().paths.hopper_products ? "HopperProductKernel" : "MatmulKernel";
  const int launches = GetParam().paths.fp8_products ? 2 : 1;
  Linear(*GetParam().Open(DType::kBf16, 1, plans_).backend, source, in);
  const emulator::Counters folded = TakeCounters();
  EXPECT_EQ(folded.launches, launches);
  EXPECT_THAT(folded.kernels, Contains(HasSubstr(kernel)));
  Linear(*GetParam().Open(DType::kBf16, 4, plans_).backend, source, in);
  const emulator::Counters spread = TakeCounters();
  EXPECT_EQ(spread.launches, launches + 1);
  EXPECT_THAT(spread.kernels, Contains(HasSubstr("AddSegmentsKernel")));
}

INSTANTIATE_TEST_SUITE_P(All, EmulatedProducts, testing::ValuesIn(ProductFamilies()),
                         testing::PrintToStringParamName());

TEST_F(Emulated, EachBarrierAndEachWaitOfAProductByWgmmaIsMissedWhenItIsDropped) {
  const auto outcome = [&](const emulator::Settings& settings) {
    emulator::Reset();
    emulator::settings() = settings;
    absl::Status status;
    for (const ProductFamily& family : ProductFamilies()) {
      if (!family.paths.hopper_products || !status.ok()) continue;
      const auto backend = family.Open(DType::kBf16, 1, plans_).backend;
      const auto matrix = backend->LoadMatrix(family.Matrix(260, 800, DType::kBf16, false, 1));
      const Owned<Rows> in = RowsOf(*backend, RandomFloats(70 * 800, 1), 800, DType::kBf16);
      const Owned<Rows> out = backend->Allocate(70, 260, DType::kF32).value();
      const Batch batch;
      backend->BeginStep(batch, {});
      backend->Linear(in, **matrix, out);
      status = backend->EndStep();
    }
    return ErrorOf(status);
  };
  ASSERT_EQ(outcome({.list_synchronizations = true}), "OK");
  const std::set<std::string> all = emulator::counters().synchronizations;
  EXPECT_THAT(all, Contains(HasSubstr("product_kernel.cuh")));
  for (const std::string& one : all) {
    EXPECT_THAT(outcome({.dropped = one}), HasSubstr("the GPU failed")) << one;
  }
}

TEST(SplitFor, CutsEveryShapeIntoWholeTilesWithNoEmptySegment) {
  std::mt19937 random(1);
  for (int round = 0; round < 10000; ++round) {
    const auto inputs = static_cast<int>(1 + random() % (2 << round % 17));
    const Split split = SplitFor(static_cast<int64_t>(1 + random() % (2 << round % 19)), inputs);
    ASSERT_LE(split.segments, kMostSegments);
    ASSERT_EQ(split.inputs % kSegmentUnit, 0);
    ASSERT_LT((split.segments - 1) * split.inputs, inputs);
    ASSERT_GE(split.segments * split.inputs, inputs);
  }
}

// A change here changes every GPU's bits.
TEST(SplitFor, SplitsAllButTheTallestMatricesOfLlama8B) {
  EXPECT_EQ(SplitFor(6144, 4096), (Split{4, 1024}));
  EXPECT_EQ(SplitFor(4096, 4096), (Split{4, 1024}));
  EXPECT_EQ(SplitFor(28672, 4096), (Split{1, 4096}));
  EXPECT_EQ(SplitFor(4096, 14336), (Split{8, 1792}));
  EXPECT_EQ(SplitFor(128256, 4096), (Split{1, 4096}));
}

}  // namespace
}  // namespace sardine::kernels::gpu
