#pragma once

#include <vector>

#include "engine/model/shares/share.h"
#include "kernels/backend.h"

namespace sardine::model {

// Multi-head latent attention. All heads make their keys and values from one latent, which is what
// is cached, behind one rotated key. That pair counts as the layer's one KV head.
struct LatentConfig {
  int rank = 0;        // Of the latent. 0 for ordinary attention.
  int query_rank = 0;  // Of the latent that the queries come from, or 0 if they come directly.
  int key_dim = 0;     // Of a head, without the rotated part.
  int value_dim = 0;
  bool pairs_neighbours = true;  // As in Pairing.

  bool operator==(const LatentConfig&) const = default;
};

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
  bool qk_norm_spans_heads = false;
  bool sinks = false;  // As in KvLayer.
  bool opens = false;  // Whether the positions of an inset all see each other.
  // Whether each head's queries are followed by as many gates, whose sigmoids weigh its output.
  bool gated = false;
  bool value_norm = false;       // An RMS norm of each head, with no weights.
  bool values_are_keys = false;  // As they are before any norm.
  // Unless it is -1, it has no keys or values, and reads those of this earlier attention layer.
  int keys_from = -1;
  // For a bias by distance, as in KvLayer: the row of the checkpoint's table for each distance.
  std::vector<int> distance_buckets;
  int buckets = 0;
  LatentConfig latent;

  kernels::KvShape KvShapeIn(DType dtype) const {
    return {1, kv_heads, head_dim, dtype, latent.rank};
  }
  HeadCut CutFor(kernels::GroupPlace place) const { return CutOfHeads(heads, kv_heads, place); }
  // With that shard's heads alone.
  AttentionConfig ShareOf(const HeadCut& cut) const {
    AttentionConfig own = *this;
    own.heads = cut.heads.own.size();
    own.kv_heads = cut.groups.size();
    return own;
  }
  bool operator==(const AttentionConfig&) const = default;
};

}  // namespace sardine::model
