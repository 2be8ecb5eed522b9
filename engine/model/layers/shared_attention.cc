#include "engine/model/layers/shared_attention.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sardine::model {

absl::StatusOr<KvPool> KvPoolShape::Allocate(kernels::Backend& backend) const {
  ASSIGN_OR_RETURN(kernels::Owned<kernels::KvCache> cache, backend.AllocateKv(block, blocks));
  return std::make_shared<const kernels::Owned<kernels::KvCache>>(std::move(cache));
}

SharedAttention::SharedAttention(std::span<const Rope> ropes, DType kv_dtype, bool keeps_keys,
                                 bool one_of_several, cache::CacheLayout layout,
                                 const kernels::Backend& backend, Activations& activations)
    : kv_dtype_(kv_dtype),
      keeps_keys_(keeps_keys),
      one_of_several_(one_of_several),
      layout_(std::move(layout)),
      backend_(backend) {
  for (const Rope& rope : ropes) {
    const int width = 2 * static_cast<int>(rope.frequencies.size());
    rotations_.push_back({rope, activations.Reserve(Cat("angles ", rotations_.size()),
                                                    activations.rows(), width, DType::kF32)});
  }
}

int SharedAttention::EmptiestTable(int first_of_group) {
  int best = first_of_group;
  for (const cache::LayerTable& layer : layout_.layers) {
    if (layer.first_of_group != first_of_group) continue;
    if (used_[layer.table] < used_[best]) best = layer.table;
  }
  return best;
}

SharedAttention::Slot SharedAttention::MakeRoom(const kernels::KvShape& shape) {
  if (used_.empty()) block_ = shape;
  Slot slot = {.cache = {shape}};
  if (!layout_.layers.empty()) slot.table = layout_.layers[owners_];
  if (one_of_several_) slot.table.table = EmptiestTable(slot.table.first_of_group);
  ++owners_;
  int64_t& used = used_[slot.table.table];
  if (keeps_keys_) slot.offset = used;
  used = slot.offset + backend_.KvPageBytes(shape);
  FitStates(used);
  return slot;
}

int SharedAttention::Add(const AttentionConfig& layer) {
  Slot slot = layer.keys_from < 0 ? MakeRoom(layer.KvShapeIn(kv_dtype_)) : slots_[layer.keys_from];
  SARDINE_CHECK(slot.cache.shape == layer.KvShapeIn(kv_dtype_));
  const kernels::AttentionSpec kind = {layer.heads,
                                       layer.kv_heads,
                                       layer.head_dim,
                                       layer.scale,
                                       layer.mask,
                                       layer.softcap,
                                       slot.table.first_of_group,
                                       layer.latent.rank,
                                       layer.opens};
  slot.kind = static_cast<int>(std::ranges::find(kinds_, kind) - kinds_.begin());
  if (slot.kind == std::ssize(kinds_)) kinds_.push_back(kind);
  slots_.push_back(slot);
  return static_cast<int>(slots_.size()) - 1;
}

// A stage with no keys of its own still needs a shape for its blocks.
void SharedAttention::Pass(const AttentionConfig& layer) {
  if (used_.empty()) block_ = layer.KvShapeIn(kv_dtype_);
  if (layer.keys_from < 0) ++owners_;
  slots_.emplace_back();
}

int64_t SharedAttention::FitStates(int64_t least_bytes) {
  const int64_t layer_bytes = backend_.KvPageBytes(block_) / block_.layers;
  block_.layers = std::max(block_.layers, static_cast<int>(CeilDiv(least_bytes, layer_bytes)));
  return backend_.KvPageBytes(block_);
}

absl::Status SharedAttention::Allocate(kernels::Backend& backend) {
  for (auto& [rope, angles, frequencies, query_gains, axes] : rotations_) {
    const std::vector<float>& second =
        rope.short_context > 0 ? rope.long_frequencies : rope.frequencies;
    std::vector<float> sets = rope.frequencies;
    sets.insert(sets.end(), second.begin(), second.end());
    ASSIGN_OR_RETURN(frequencies,
                     backend.Allocate(2, static_cast<int>(second.size()), DType::kF32));
    backend.Write(sets, *frequencies);
    if (!rope.axes.empty()) {
      ASSIGN_OR_RETURN(axes, kernels::Upload(backend, rope.axes));
    }
    if (rope.query_gains.empty()) continue;
    ASSIGN_OR_RETURN(query_gains, kernels::Upload(backend, rope.query_gains));
  }
  return absl::OkStatus();
}

void SharedAttention::UsePool(KvPool pool) {
  pool_ = std::move(pool);
  if (pool_ == nullptr) return;
  for (Slot& slot : slots_) slot.cache = (*pool_)->Part(slot.cache.shape, slot.offset);
}

void SharedAttention::ComputeAngles(const Step& step) const {
  for (const auto& [rope, angles, frequencies, query_gains, axes] : rotations_) {
    step.backend.RopeAngles(*frequencies, *axes, rope.scale, angles->First(step.rows()));
  }
}

kernels::RopeArgs SharedAttention::RotationOf(int rope, const Step& step) const {
  if (rope < 0) return {};
  const Rotation& rotation = rotations_[rope];
  return {.angles = rotation.angles->First(step.rows()),
          .query_gains = *rotation.query_gains,
          .gain_period = rotation.rope.gain_period};
}

}  // namespace sardine::model
