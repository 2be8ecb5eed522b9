#pragma once

#include <map>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/shard_vote.h"

namespace sardine::kernels::gpu {

// Puts launches into the context's stream, one by one or as a graph, and keeps the graphs.
class StepGraphs {
 public:
  explicit StepGraphs(Context& context) : context_(context) {}

  absl::Status LaunchAll(std::span<const LaunchPtr> launches, const StepData& step);

  // It may take the launches. `shards` is null unless they have gathers. NCCL requires that all
  // shards then launch plainly, or all launch graphs that they captured together. But each drops
  // graphs, moves buffers and fails captures by itself, so they vote on every such step.
  absl::Status Replay(std::vector<LaunchPtr>& launches, const StepData& step, Link* shards);

  void Clear() { graphs_.clear(); }

 private:
  struct Graph {
    std::vector<LaunchPtr> launches;
    StepData step;
    int64_t number = 0;  // If it has gathers, from 1, and the same on all shards.
    int64_t last_used = 0;
    // Null if CUDA has refused it.
    std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, cudaError_t (*)(cudaGraphExec_t)> exec =
        {nullptr, cudaGraphExecDestroy};
  };

  absl::StatusOr<Graph*> Find(uint64_t key, std::span<const LaunchPtr> launches,
                              const StepData& step, Link* shards);
  absl::StatusOr<Graph*> Add(uint64_t key, Graph graph, Link* shards);
  cudaError_t Capture(Graph& graph);
  cudaError_t EnqueueAll(std::span<const LaunchPtr> launches, const StepData& step,
                         cudaStream_t stream) const;

  Context& context_;
  std::multimap<uint64_t, Graph> graphs_;
  int64_t releases_ = 0;  // The context's, at the last replay.
  int64_t replays_ = 0;
  int64_t joint_captures_ = 0;
};

}  // namespace sardine::kernels::gpu
