// The mixer that attends: from a layer's input to its queries, keys and values, through the KV
// cache, to its output projection.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/cache/cache_layout.h"
#include "engine/model/layers/mixer.h"
#include "engine/model/layers/rope.h"

namespace sardine::model {

struct AttentionConfig {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 1;
  float softcap = 0;   // 0 for none.
  kernels::Band mask;  // By default causal, with no window.
  int rope = 0;        // An index into the model's ropes, or -1 for no rotation.
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  // Whether each head's queries are followed by as many gates, whose sigmoids weigh its output.
  bool gated = false;
};

// What a model's attention layers share: the KV cache, the kinds of attention that a step
// announces, and the angles of each rotation.
class SharedAttention {
 public:
  // Layers whose keys have one shape share a pool. A block's number means the same in every pool.
  struct Slot {
    int pool = 0;
    int layer = 0;  // Within a block of the pool.
    cache::LayerTable table;
  };

  // Unless the model `keeps_keys` from step to step, a pool's layers all have one slot, in turn.
  SharedAttention(std::span<const Rope> ropes, DType kv_dtype, bool keeps_keys,
                  cache::CacheLayout layout, Activations& activations);

  // For each attention layer, in order.
  Slot AddSlot(const AttentionConfig& layer);
  int AddKind(const AttentionConfig& layer, Slot slot);

  // States lie in the first pool. This pads its blocks to at least so many bytes, and gives their size.
  int64_t FitStates(const kernels::Backend& backend, int64_t least_bytes);
  const kernels::KvCache* state_cache() const { return pools_.front().cache.get(); }

  // Of one page of every group, in all the pools.
  int64_t PageBytes(const kernels::Backend& backend) const;
  absl::Status Allocate(kernels::Backend& backend, int32_t pages);

  std::span<const kernels::AttentionSpec> kinds() const { return kinds_; }
  kernels::KvLayer Kv(Slot slot) const {
    return {pools_[slot.pool].cache.get(), slot.layer, slot.table.table};
  }

  // Once a step, before its layers.
  void ComputeAngles(const Step& step) const;
  // Empty for -1.
  kernels::Rows Angles(int rope, const Step& step) const;

 private:
  struct Pool {
    kernels::KvShape shape;
    kernels::Owned<kernels::KvCache> cache;
  };

  struct Rotation {
    Rope rope;
    const kernels::Rows* angles = nullptr;
    kernels::Owned<kernels::Rows> frequencies;  // A row for each of a batch's rope sets.
  };

  DType kv_dtype_;
  bool keeps_keys_;
  cache::CacheLayout layout_;
  std::vector<Slot> slots_;  // By layer.
  std::vector<Pool> pools_;
  std::vector<kernels::AttentionSpec> kinds_;
  std::vector<Rotation> rotations_;
};

std::unique_ptr<Mixer> MakeMixer(const AttentionConfig& config, int hidden);

}  // namespace sardine::model
