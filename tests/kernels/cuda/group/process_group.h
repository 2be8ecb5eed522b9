// Groups of emulated GPUs, with a forked process for each rank and a machine for each stage.
#pragma once

#include <functional>
#include <memory>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/group.h"

namespace sardine::kernels::gpu {

// Calls `body` in all ranks at once, and fails the test if it fails in any. A rank then waits for
// the others to end. A rank may kill itself with SIGKILL, which the link does not notice. The link
// has no deadline either, so whatever ends a wait is the test's own doing.
void RunInProcesses(GroupPlace size, const std::function<void(Link&)>& body);

// The emulated GPU of that shard. Each runs its blocks and warps in an order of its own.
std::unique_ptr<Backend> OpenShard(GroupPlace place, CudaOptions options = {.multiprocessors = 2});

}  // namespace sardine::kernels::gpu
