#include "engine/leader.h"

#include <new>

#include <gmock/gmock.h>

#include "engine/group/step_messages.h"
#include "tests/engine/group/tree.h"
#include "tests/support/status_matchers.h"

namespace sardine::engine {
namespace {

// Or the next step would take this one's reports for its own.
TEST(Leader, AStepThatRunsOutOfMemoryInEitherHalfLosesTheGroup) {
  for (const bool at_start : {true, false}) {
    group::Tree tree(2, 1);
    int started = 0;
    const auto start = [&](const kernels::Batch& /*batch*/,
                           StepModel::Requests /*requests*/) -> kernels::PendingOutput {
      if (++started > 1) return StepModel::Ended(kernels::ModelOutput());
      if (at_start) throw std::bad_alloc();
      return []() -> StepModel::Result { throw std::bad_alloc(); };
    };
    const StepModel model = LeadSteps({start, nullptr}, /*hidden=*/1, tree[0]);
    EXPECT_OK(tree[1].Post(0, group::Channel::kSteps, group::EncodeReport({})));
    const kernels::PendingOutput first = model.start({}, {});
    const kernels::PendingOutput second = model.start({}, {});
    const absl::Status lost =
        absl::UnavailableError("rank 0 on node 0 has failed: it is out of memory");
    EXPECT_EQ(first().status(), lost);
    EXPECT_EQ(second().status(), lost);
    EXPECT_EQ(tree[1].Take(0, group::Channel::kRows).status(), lost);
  }
}

}  // namespace
}  // namespace sardine::engine
