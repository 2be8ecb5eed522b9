#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"

namespace sardine::kernels::gpu {

// The GPUs that run a step together. NCCL requires that they all launch it plainly, or all launch
// graphs of one capture. But each drops graphs, moves buffers and fails captures by itself, so they
// agree on every step that could be a graph. Each call waits for the same call on all of them.
class Peers {
 public:
  static constexpr int64_t kNoGraph = 0;

  struct Capture {
    int64_t number = kNoGraph;
    bool usable = false;  // If not, its steps are launched plainly.
  };

  virtual ~Peers() = default;

  // Takes the numbers of the captures that fit the step here, the most recently used first. Gives
  // one that fits everywhere, or else kNoGraph, and then all must capture.
  virtual absl::StatusOr<int64_t> ChooseGraph(std::span<const int64_t> fitting) = 0;

  virtual absl::StatusOr<Capture> EndCapture(bool succeeded) = 0;
};

}  // namespace sardine::kernels::gpu
