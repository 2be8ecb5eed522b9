#pragma once

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"
#include "kernels/plan/plan.h"

namespace sardine::kernels::gpu {

// What a block does for each KV head.
struct AttentionWork {
  int32_t row = 0;  // Of its first query, in the batch.
  int32_t position = 0;
  int32_t queries = 0;
  int32_t key_length = 0;
  int32_t first_page = 0;  // Its sequence's table, as an index into AttentionStep::pages.
  Range tiles;
  Range full;  // The tiles that need no mask.
  // For one split of decode rows that are spread over blocks, where its queries start in
  // AttentionStep::spread. If all its tiles are full, those after the first may be of any sequence.
  int32_t spread = -1;

  // The same for some of its queries.
  constexpr AttentionWork Part(Range own) const {
    AttentionWork part = *this;
    part.row += own.begin;
    part.position += own.begin;
    part.queries = own.size();
    return part;
  }

  // The keys that any of its queries sees.
  constexpr Range Seen(Band mask) const {
    return {mask.Visible(position, key_length).begin,
            mask.Visible(position + queries - 1, key_length).end};
  }
};

// A spread row, whose splits lie in neighbouring slots.
struct SpreadRow {
  int32_t row = 0;
  int32_t first_split = 0;
  Range slots;

  constexpr int32_t SlotOf(int32_t split) const { return slots.begin + split - first_split; }
};

struct AttentionStep {
  Varying<int32_t> pages;
  Varying<AttentionWork> decodes;  // The dearest first.
  Varying<SpreadRow> spread;
  // For each of the plan's sequences, its work as if it were one tile that sees nothing.
  Varying<AttentionWork> planned;
};

struct DevicePlan {
  const plan::QueryTile* tiles = nullptr;
  const plan::KeyRun* runs = nullptr;
  int32_t size = 0;

  bool operator==(const DevicePlan&) const = default;
};

// Floats that attention needs for each multiprocessor: its blocks' totals between two splits.
inline constexpr int64_t kTotalsPerMultiprocessor = 2 * 128 * 136;

// A slot has, for each head, its weighted values, its largest score and its sum of weights.
constexpr int64_t SlotSize(int heads, int dim) { return int64_t{heads} * (ValueDimOf(dim) + 2); }

struct AttentionArgs {
  DeviceRows queries;
  DeviceRows out;
  DeviceKv kv;
  int32_t group = 0;  // Query heads to a block.
  float scale = 0;    // Positive, and times log2(e).
  // Unless it is 0, a score s becomes tanh(s * tanh_scale) before `scale`, which is then the cap.
  float tanh_scale = 0;
  Band mask;
  Fixed<AttentionStep> step;
  DevicePlan plan;          // Empty for the decode rows.
  int32_t decode_rows = 0;  // The most that a block of them has, rounded up to whole warps' 16.
  float* totals = nullptr;
  float* slots = nullptr;
  float* lse = nullptr;  // [rows][heads], if it is wanted. Not for the decode rows.
  const float* sinks = nullptr;
  int32_t slices = 1;  // So many such groups share a KV head.
  DeviceRows distance_bias;
  float bias_factor = 0;  // What brings that to the unit of a score that has not been scaled.

  constexpr int Groups() const { return kv.kv_heads * slices; }
  bool operator==(const AttentionArgs&) const = default;
};

// Attends from the plan's tiles, or else from the decode rows.
LaunchPtr Attend(const AttentionArgs& args, int multiprocessors);

// Writes the output of the spread rows.
LaunchPtr FoldSpreadRows(const AttentionArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
