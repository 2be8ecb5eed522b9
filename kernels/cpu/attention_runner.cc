#include "kernels/cpu/attention_runner.h"

#include <algorithm>

namespace sardine {
namespace {

// Enough rows to pay for fetching a key tile, and few enough to leave tasks for every thread.
constexpr int kRowsPerQueryTile = 16 * kTileRows;

}  // namespace

void AttentionRunner::Prepare(const Batch& batch, const AttentionSpec& spec, PlanCache& plans) {
  batch_ = &batch;
  spec_ = spec;
  items_.clear();
  const int group = spec.heads / spec.kv_heads;
  PlanKey key = {.mask = spec.mask, .tile = {std::max(1, kRowsPerQueryTile / group), kKeyTile}};
  std::vector<int32_t> planned;
  for (int32_t sequence = 0; sequence < batch.sequences(); ++sequence) {
    const int32_t key_length = batch.key_lengths[sequence];
    if (batch.QueryLength(sequence) == 1) {
      const Range tiles = TilesCovering(spec.mask.Visible(key_length - 1, key_length), kKeyTile);
      items_.push_back(
          {.sequence = sequence, .queries = {0, 1}, .decode = {tiles}, .cost = tiles.size()});
    } else if (batch.QueryLength(sequence) > 1) {
      planned.push_back(sequence);
      key.query_lengths.push_back(batch.QueryLength(sequence));
      key.key_lengths.push_back(key_length);
    }
  }
  if (!planned.empty()) {
    plan_ = plans.Get(key);
    for (const QueryTile& tile : plan_->tiles) {
      items_.push_back({.sequence = planned[tile.sequence],
                        .queries = tile.queries,
                        .runs = plan_->RunsOf(tile),
                        .cost = tile.cost});
    }
  }
  SpreadLongDecodes();
  std::stable_sort(items_.begin(), items_.end(),
                   [](const Item& a, const Item& b) { return a.cost > b.cost; });
  scratch_.Resize(pool_.threads(),
                  AttentionScratchSize(key.tile.queries * group, spec.head_dim, spec.head_dim));
}

// A decode row that would be more than a quarter of a thread's share becomes one item a split.
void AttentionRunner::SpreadLongDecodes() {
  folds_.clear();
  if (pool_.threads() == 1) return;
  int64_t total = 0;
  for (const Item& item : items_) total += item.cost * spec_.kv_heads;
  int64_t states = 0;
  for (size_t i = 0, whole = items_.size(); i < whole; ++i) {
    Item item = items_[i];
    const Range tiles = item.decode.tiles;
    const Range splits = TilesCovering(tiles, kTilesPerSplit);
    if (splits.size() <= 1 || item.cost * 4 * pool_.threads() <= total) continue;
    item.first_state = states;
    item.splits = splits.size();
    states += int64_t{item.splits} * spec_.heads;
    folds_.push_back(item);
    for (item.split = 0; item.split < item.splits; ++item.split) {
      const int32_t first = (splits.begin + item.split) * kTilesPerSplit;
      item.decode.tiles = tiles.Intersect({first, first + kTilesPerSplit});
      item.cost = item.decode.tiles.size();
      (item.split == 0 ? items_[i] : items_.emplace_back()) = item;
    }
  }
  states_.Resize(1, states * StateSize(spec_.head_dim));
}

float* AttentionRunner::StatesOf(const Item& item, int kv_head) {
  const int64_t group = spec_.heads / spec_.kv_heads;
  const int64_t state = item.first_state + (kv_head * item.splits + item.split) * group;
  return states_[0] + state * StateSize(spec_.head_dim);
}

PagedTask AttentionRunner::TaskOf(const Item& item, int kv_head, int thread) {
  const int row = batch_->cu_seqlens[item.sequence] + item.queries.begin;
  const int group = spec_.heads / spec_.kv_heads;
  const int column = kv_head * group * spec_.head_dim;
  return {.attention = {.queries = item.queries.size(),
                        .group = group,
                        .head_dim = spec_.head_dim,
                        .value_dim = spec_.head_dim,
                        .mask = spec_.mask,
                        .position = batch_->positions[row],
                        .key_length = batch_->key_lengths[item.sequence],
                        .runs = item.decode.tiles.empty() ? item.runs : std::span(&item.decode, 1),
                        .scratch = scratch_[thread]},
          .scale = spec_.scale,
          .softcap = spec_.softcap,
          .queries = {queries_[row] + column, item.queries.size(), queries_.width},
          .out = {out_[row] + column, item.queries.size(), out_.width},
          .page_table = batch_->PageTable(item.sequence).data(),
          .blocks = cache_->Block(0, layer_, kv_head),
          .page_bytes = cache_->PageBytes(),
          .dtype = cache_->shape.dtype};
}

void AttentionRunner::Run(Rows queries, const PagedKv& cache, int layer, Rows out) {
  queries_ = queries;
  out_ = out;
  cache_ = &cache;
  layer_ = layer;
  const int kv_heads = spec_.kv_heads;
  pool_.ParallelFor(static_cast<int>(items_.size()) * kv_heads, [&](int index, int thread) {
    const Item& item = items_[index / kv_heads];
    const PagedTask task = TaskOf(item, index % kv_heads, thread);
    if (item.splits == 1) {
      kernels_.attend(task);
    } else {
      kernels_.attend_split(task, StatesOf(item, index % kv_heads));
    }
  });
  pool_.ParallelFor(static_cast<int>(folds_.size()) * kv_heads, [&](int index, int thread) {
    const Item& item = folds_[index / kv_heads];
    kernels_.fold_splits(TaskOf(item, index % kv_heads, thread), StatesOf(item, index % kv_heads),
                         item.splits);
  });
}

}  // namespace sardine
