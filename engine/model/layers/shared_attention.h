#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/cache/cache_layout.h"
#include "engine/model/layers/activations.h"
#include "engine/model/layers/attention_config.h"
#include "engine/model/layers/rope.h"

namespace sardine::model {

// Models of one shape may share a pool.
using KvPool = std::shared_ptr<const kernels::Owned<kernels::KvCache>>;

// What it takes to allocate one.
struct KvPoolShape {
  kernels::KvShape block;
  int32_t blocks = 0;

  absl::StatusOr<KvPool> Allocate(kernels::Backend& backend) const;
};

// What a model's attention layers share: the KV cache, the kinds of attention that a step
// announces, and the angles of each rotation. A block of the cache holds one table's layers end to
// end, whatever their shapes.
class SharedAttention {
 public:
  // Unless the model `keeps_keys` past their own layer, all layers use the same room in turn.
  // A stage that is `one_of_several` spreads its layers over their groups' tables, so that its
  // blocks are small. `backend` must outlive it.
  SharedAttention(std::span<const Rope> ropes, DType kv_dtype, bool keeps_keys, bool one_of_several,
                  cache::CacheLayout layout, const kernels::Backend& backend,
                  Activations& activations);

  // For each attention layer, in order. Gives the number by which it is known below.
  int Add(const AttentionConfig& layer);
  // In place of Add, for a layer that another stage has.
  void Pass(const AttentionConfig& layer);

  // States lie in the same blocks. This pads them to at least so many bytes, and gives their size.
  int64_t FitStates(int64_t least_bytes);
  const kernels::KvCache* state_cache() const { return pool_ ? pool_->get() : nullptr; }

  // Of one page of every group.
  int64_t PageBytes() const { return backend_.KvPageBytes(block_) * layout_.BlocksPerPage(); }
  KvPoolShape ShapeOfPool(int32_t pages) const { return {block_, pages * layout_.BlocksPerPage()}; }
  // All but the pool.
  absl::Status Allocate(kernels::Backend& backend);
  // With null, no step may run until it has one again.
  void UsePool(KvPool pool);

  std::span<const kernels::AttentionSpec> kinds() const { return kinds_; }
  int KindOf(int layer) const { return slots_[layer].kind; }
  kernels::KvLayer KvOf(int layer) const {
    return {&slots_[layer].cache, 0, slots_[layer].table.table};
  }

  // Once a step, before its layers.
  void ComputeAngles(const Step& step) const;
  // Without norms. -1 is no rotation.
  kernels::RopeArgs RotationOf(int rope, const Step& step) const;

 private:
  struct Slot {
    kernels::KvCache cache;
    int64_t offset = 0;  // Within a block.
    cache::LayerTable table;
    int kind = 0;
  };

  struct Rotation {
    Rope rope;
    const kernels::Rows* angles = nullptr;
    kernels::Owned<kernels::Rows> frequencies;  // A row for each of a batch's rope sets.
    kernels::Owned<kernels::Rows> query_gains;
    kernels::Owned<kernels::Rows> axes;
  };

  int EmptiestTable(int first_of_group);
  Slot MakeRoom(const kernels::KvShape& shape);

  DType kv_dtype_;
  bool keeps_keys_;
  bool one_of_several_;
  cache::CacheLayout layout_;
  const kernels::Backend& backend_;
  std::vector<Slot> slots_;      // By layer.
  size_t owners_ = 0;            // Those with keys of their own, in any stage.
  std::map<int, int64_t> used_;  // By table, the bytes of a block.
  kernels::KvShape block_;       // The first layer's shape, as many times as fill a block.
  KvPool pool_;
  std::vector<kernels::AttentionSpec> kinds_;
  std::vector<Rotation> rotations_;
};

}  // namespace sardine::model
