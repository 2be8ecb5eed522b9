// The mixer that attends: from a layer's input to its queries, keys and values, through the KV
// cache, to its output projection.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/cache/cache_layout.h"
#include "engine/model/layers/activations.h"
#include "engine/model/layers/rope.h"
#include "engine/model/layers/weight_loader.h"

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

  // For each layer, in order.
  Slot AddSlot(const AttentionConfig& layer);
  int AddKind(const AttentionConfig& layer, Slot slot);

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

class Attention {
 public:
  Attention(const AttentionConfig& config, int hidden) : config_(config), hidden_(hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix);
  // `kept_rows` is the most that KeepOutputRows will keep. Both must outlive it.
  void Reserve(Activations& activations, SharedAttention& shared, int kept_rows);

  // As far as caching the step's keys and values.
  void Start(const Step& step) const;
  // Sets aside the queries of the step's `count` output rows, for Finish in a narrowed step.
  void KeepOutputRows(const Step& step, int count) const;
  void Finish(const Step& step) const;

 private:
  AttentionConfig config_;
  int hidden_;

  kernels::Owned<kernels::Matrix> to_qkv_;
  Norm q_norm_;
  Norm k_norm_;
  kernels::Owned<kernels::Matrix> output_;

  const SharedAttention* shared_ = nullptr;
  SharedAttention::Slot slot_;
  int kind_ = 0;
  const kernels::Rows* qkv_ = nullptr;
  const kernels::Rows* kept_qkv_ = nullptr;
  const kernels::Rows* attended_ = nullptr;
};

}  // namespace sardine::model
