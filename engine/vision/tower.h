// The tower's forward pass, in steps that each take a chunk of rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/vision/tower_weights.h"

namespace sardine::vision {

// No step has more.
inline constexpr int kChunkRows = 1024;

// Rows to be allocated, so that they can be counted first.
struct Buffer {
  kernels::Owned<kernels::Rows>* rows = nullptr;
  int count = 0;
  int width = 0;
  DType dtype = DType::kF32;
};

int64_t BytesOf(std::span<const Buffer> buffers);
// Leaves those that exist as they are.
absl::Status AllocateMissing(std::span<const Buffer> buffers, kernels::Backend& backend);

// A chunk's part of what lasts from one step to the next.
struct ChunkRows {
  kernels::Rows residual;
  kernels::Rows queries;
  const kernels::KvCache* keys = nullptr;  // Of one layer.
};

// Each call needs the device to itself.
class Tower {
 public:
  // All three must outlive it.
  Tower(const TowerConfig& config, const TowerWeights& weights, kernels::Backend& backend)
      : config_(config), weights_(weights), backend_(backend) {}

  static int64_t WorkBytes(const TowerConfig& config, DType operands);
  // Before the first step.
  absl::Status Allocate();

  // From each patch's inputs and its place's vector.
  absl::Status Embed(std::span<const float> patches, std::span<const float> positions,
                     kernels::Rows residual);
  // The first half of a layer, which keeps the queries and caches the keys and values. Gives the
  // rows whose keys or values overflowed.
  absl::StatusOr<std::vector<int32_t>> Store(int layer, const kernels::Batch& batch,
                                             const ChunkRows& chunk);
  // The second half, once all the keys of the batch's sequences are stored. Those must be open.
  absl::Status Attend(int layer, const kernels::Batch& batch, const ChunkRows& chunk);
  // A vector for each token, of rows that are whole tokens.
  absl::StatusOr<std::vector<float>> Merge(int merger, kernels::Rows residual);

 private:
  struct Work {
    std::vector<Buffer> Buffers(const TowerConfig& config, DType operands);

    kernels::Owned<kernels::Rows> patches;
    kernels::Owned<kernels::Rows> normed;
    kernels::Owned<kernels::Rows> angles;
    kernels::Owned<kernels::Rows> qkv;
    kernels::Owned<kernels::Rows> attended;
    kernels::Owned<kernels::Rows> mlp;
    kernels::Owned<kernels::Rows> delta;
    // For clipped products.
    kernels::Owned<kernels::Rows> clipped;
    kernels::Owned<kernels::Rows> keys;
    kernels::Owned<kernels::Rows> gates;
    // With a row for each token.
    kernels::Owned<kernels::Rows> gathered;
    kernels::Owned<kernels::Rows> joined;
    kernels::Owned<kernels::Rows> tokens;
    kernels::Owned<kernels::Rows> token_mlp;
    kernels::Owned<kernels::Rows> vectors;
  };

  // A clipped product first writes its inputs to `clipped`, which may be `in`.
  void Multiply(const Product& product, kernels::Rows in, kernels::Rows clipped, kernels::Rows out);
  void FindQkv(const TowerLayer& layer, kernels::Rows normed, kernels::Rows qkv);
  void FeedForward(const TowerLayer& layer, kernels::Rows normed, kernels::Rows out);
  absl::Status Join(int merger, kernels::Rows residual, kernels::Rows joined);

  const TowerConfig& config_;
  const TowerWeights& weights_;
  kernels::Backend& backend_;
  Work work_;
};

}  // namespace sardine::vision
