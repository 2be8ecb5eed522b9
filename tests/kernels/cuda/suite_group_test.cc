// On a GPU these use the real NCCL.
#include "tests/kernels/cuda/lone_rank.h"

namespace sardine::kernels::gpu {
namespace {

TEST(Group, OfOneGathersItsOwnRows) {
  LoneRank rank;
  ASSERT_OK(rank.Join());
  for (const bool decodes : {false, true}) {
    for (const int rows : {1, 2, 5, 70}) {
      SCOPED_TRACE(Cat(rows, " rows, ", decodes ? "in a graph" : "launched plainly"));
      rank.ExpectGatherCopies(rows, 64, DType::kBf16, decodes);
      rank.ExpectGatherCopies(rows, 37, DType::kF32, decodes);
    }
  }
}

TEST(Group, OfOneFailsForEverWithItsLink) {
  LoneRank rank;
  ASSERT_OK(rank.Join());
  rank.ExpectGatherCopies(3, 64, DType::kBf16, /*decodes=*/true);
  rank.link().Fail(absl::UnavailableError("a rank is late"));
  const Batch batch;
  for (int step = 0; step < 2; ++step) {
    rank.backend().BeginStep(batch, {});
    const absl::Status status = rank.backend().EndStep();
    EXPECT_TRUE(absl::IsUnavailable(status));
    EXPECT_THAT(ErrorOf(status), testing::HasSubstr("a rank is late"));
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
