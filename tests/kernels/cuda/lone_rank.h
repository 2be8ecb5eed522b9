#pragma once

#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/status_matchers.h"
#include "tests/support/thread_group.h"

namespace sardine::kernels::gpu {

// A GPU that is a group by itself, which is all that one card can show of NCCL.
class LoneRank {
 public:
  Backend& backend() { return *backend_; }
  absl::Status Join() { return backend_->Join(group_.link(0)); }
  Link& link() { return group_.link(0); }

  // Gathers the last rows of 70. If `decodes`, that step is a graph.
  void ExpectGatherCopies(int rows, int width, DType dtype, bool decodes) {
    const std::vector<float> values = Rounded(RandomFloats(int64_t{70} * width, rows), dtype);
    const Owned<Rows> own = RowsOf(*backend_, values, width, dtype);
    const Owned<Rows> out = backend_->Allocate(rows, width, dtype).value();
    Batch batch;
    for (int i = 0; decodes && i < rows; ++i) batch.Append({{0}}, 0, {{i}});
    const Range all = {0, width};
    for (int round = 0; round < 2; ++round) {
      backend_->Write(std::vector<float>(out->size()), out);
      RunStep(
          *backend_, [&] { backend_->Gather(own->Slice(70 - rows, rows), {&all, 1}, out); }, batch);
      EXPECT_TRUE(SameBits(backend_->Read(out), std::span(values).last(out->size())));
    }
  }

 private:
  ThreadGroup group_{GroupPlace()};
  plan::PlanCache plans_;
  std::unique_ptr<Backend> backend_ = OpenCuda({}, plans_).value().backend;
};

}  // namespace sardine::kernels::gpu
