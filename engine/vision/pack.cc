#include "engine/vision/pack.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::vision {

using kernels::kPageTokens;
using kernels::Range;

// Nothing is saved by a small type for one layer's keys, so int8 is not used.
PackMemory::PackMemory(const TowerConfig& config, int32_t most_patches, DType kv_dtype)
    : config_(config),
      most_patches_(most_patches),
      shape_{.layers = 1,
             .kv_heads = config.kv_heads,
             .head_dim = config.head_dim,
             .dtype = kv_dtype == DType::kInt8 ? DType::kScaled16 : kv_dtype} {}

std::vector<Buffer> PackMemory::Buffers(DType operands) {
  return {{&residual_, std::max(most_patches_, kPackRows), config_.width},
          {&queries_, std::max(most_patches_, kChunkRows), config_.query_width(), operands}};
}

int32_t PackMemory::Pages() const {
  return CeilDiv(std::max(most_patches_, kChunkRows), kPageTokens);
}

int64_t PackMemory::Bytes(const kernels::Backend& backend) {
  return BytesOf(Buffers(backend.OperandType())) + Pages() * backend.KvPageBytes(shape_);
}

absl::Status PackMemory::Allocate(kernels::Backend& backend) {
  RETURN_IF_ERROR(AllocateMissing(Buffers(backend.OperandType()), backend));
  if (keys_) return absl::OkStatus();
  ASSIGN_OR_RETURN(keys_, backend.AllocateKv(shape_, Pages()));
  return absl::OkStatus();
}

// A run of several sequences takes no more pages than a chunk would.
void Pack::Grouping::Add(int32_t rows) {
  const Sequence last = sequences.empty() ? Sequence() : sequences.back();
  Sequence next = {{last.rows.end, last.rows.end + rows},
                   last.first_page + CeilDiv(last.rows.size(), kPageTokens)};
  if (runs.empty() || next.first_page * kPageTokens + rows > kChunkRows) {
    next.first_page = 0;
    runs.push_back(next.rows);
  }
  runs.back().end = next.rows.end;
  sequences.push_back(next);
}

Pack::Pack(const PackInputs& inputs, std::vector<PackedView> views) : inputs_(inputs) {
  const TowerConfig& config = inputs.config;
  for (PackedView& view : views) {
    const PatchOrder order = OrderPatches(config, view.view);
    places_.insert(places_.end(), order.places.begin(), order.places.end());
    for (const int32_t rows : order.windows) windows_.Add(rows);
    views_.Add(view.view.patches());
    members_.push_back({std::move(view), views_.sequences.back().rows});
  }
  const Range all = {0, static_cast<int32_t>(places_.size())};
  passes_.push_back({Stage::kEmbed, 0, all});
  for (int layer = 0; layer < config.layers; ++layer) {
    for (const Range run : GroupingOf(layer).runs) {
      passes_.push_back({Stage::kStore, layer, run});
      passes_.push_back({Stage::kAttend, layer, run});
    }
    for (int i = 0; i < std::ssize(config.mergers); ++i) {
      if (config.mergers[i].after_layer == layer) passes_.push_back({Stage::kMerge, i, all});
    }
  }
}

const Pack::Grouping& Pack::GroupingOf(int layer) const {
  const std::vector<bool>& windowed = inputs_.config.windowed;
  return !windowed.empty() && windowed[layer] ? windows_ : views_;
}

// In the pass in hand, from the one that has `row`.
std::span<const Pack::Sequence> Pack::SequencesFrom(int32_t row) const {
  const std::vector<Sequence>& all = GroupingOf(passes_[pass_].index).sequences;
  return {std::ranges::upper_bound(all, row, {}, [](const Sequence& s) { return s.rows.end; }),
          all.end()};
}

Pack::Member& Pack::MemberAt(int32_t row) {
  return *std::ranges::upper_bound(members_, row, {}, [](const Member& m) { return m.rows.end; });
}

Pack::Work Pack::Next() const {
  const Pass& pass = passes_[pass_];
  Work work = {pass.stage, pass.rows.end - row_};
  if (pass.stage != Stage::kAttend) return work;
  const TowerConfig& config = inputs_.config;
  const double keys = SequencesFrom(row_).front().rows.size();
  const double products = config.query_width() + (config.gated() ? 3.0 : 2.0) * config.intermediate;
  work.row_cost = products * config.width + 2 * keys * config.query_width();
  return work;
}

void Pack::Drop(size_t view) {
  members_[view].dropped = true;
  members_[view].pixels = {};
  SkipDropped();
}

// Moves on to a row that is wanted, or to the end.
void Pack::SkipDropped() {
  while (!done()) {
    if (row_ >= passes_[pass_].rows.end) {
      ++pass_;
      if (!done()) row_ = passes_[pass_].rows.begin;
    } else if (const Member& member = MemberAt(row_); member.dropped) {
      row_ = member.rows.end;
    } else {
      return;
    }
  }
}

absl::StatusOr<int32_t> Pack::Step(Tower& tower, const PackMemory& memory, int32_t most_rows) {
  const Pass& pass = passes_[pass_];
  const int unit = pass.stage == Stage::kMerge ? inputs_.config.token_patches() : 1;
  const int32_t count = std::max(unit, std::min(most_rows, kChunkRows) / unit * unit);
  Range rows = Range{row_, row_ + count}.Intersect(pass.rows);
  for (const Member& member : members_) {
    if (member.dropped && member.rows.begin > row_)
      rows.end = std::min(rows.end, member.rows.begin);
  }
  switch (pass.stage) {
    case Stage::kEmbed:
      RETURN_IF_ERROR(Embed(tower, memory, rows));
      break;
    case Stage::kStore:
      RETURN_IF_ERROR(Store(tower, memory, rows));
      break;
    case Stage::kAttend:
      RETURN_IF_ERROR(tower.Attend(pass.index, BatchOf(rows), memory.Chunk(rows, pass.rows.begin)));
      break;
    case Stage::kMerge:
      RETURN_IF_ERROR(Merge(tower, memory, rows));
      break;
  }
  row_ = rows.end;
  SkipDropped();
  return rows.size();
}

// Rows that attend stand at the end of an open sequence, from where they see all of it.
kernels::Batch Pack::BatchOf(Range rows) const {
  const bool stores = passes_[pass_].stage == Stage::kStore;
  const std::vector<int32_t> tokens(rows.size());
  std::vector<int32_t> pages;
  kernels::Batch batch;
  for (const Sequence& sequence : SequencesFrom(rows.begin)) {
    const Range own = sequence.rows.Intersect(rows).From(sequence.rows.begin);
    if (own.empty()) break;
    const int32_t end = stores ? own.end : sequence.rows.size();
    pages.resize(CeilDiv(end, kPageTokens));
    std::iota(pages.begin(), pages.end(), sequence.first_page);
    batch.Append(std::span(tokens).first(own.size()), end - own.size(), pages);
  }
  if (!stores) batch.open.assign(batch.sequences(), 1);
  for (int row = rows.begin; stores && row < rows.end; ++row) {
    batch.rope_positions.push_back({0, places_[row].line, places_[row].column});
  }
  return batch;
}

absl::Status Pack::Embed(Tower& tower, const PackMemory& memory, Range rows) {
  const TowerConfig& config = inputs_.config;
  const int64_t inputs = config.patch.inputs();
  std::vector<float> patches(rows.size() * inputs);
  std::vector<float> positions(int64_t{rows.size()} * config.width);
  for (int32_t row = rows.begin; row < rows.end;) {
    Member& member = MemberAt(row);
    const Range own = member.rows.Intersect(rows);
    inputs_.positions.Find(member.view, std::span(places_).subspan(row, own.size()),
                           &positions[int64_t{row - rows.begin} * config.width]);
    for (; row < own.end; ++row) {
      ReadPatch(config.patch, inputs_.levels, member.pixels, places_[row],
                &patches[(row - rows.begin) * inputs]);
    }
    if (own.end == member.rows.end) member.pixels = {};
  }
  return tower.Embed(patches, positions, memory.Residual(rows));
}

absl::Status Pack::Store(Tower& tower, const PackMemory& memory, Range rows) {
  const Pass& pass = passes_[pass_];
  ASSIGN_OR_RETURN(const std::vector<int32_t> overflowed,
                   tower.Store(pass.index, BatchOf(rows), memory.Chunk(rows, pass.rows.begin)));
  for (const int32_t row : overflowed) {
    Member& member = MemberAt(rows.begin + row);
    member.overflowed = member.dropped = true;
  }
  return absl::OkStatus();
}

absl::Status Pack::Merge(Tower& tower, const PackMemory& memory, Range rows) {
  const TowerConfig& config = inputs_.config;
  const int merger = passes_[pass_].index;
  ASSIGN_OR_RETURN(const std::vector<float> vectors, tower.Merge(merger, memory.Residual(rows)));
  const float* from = vectors.data();
  for (int32_t row = rows.begin; row < rows.end; row += config.token_patches()) {
    Member& member = MemberAt(row);
    const auto [line, column] = places_[row];
    const int64_t token = line / config.merge * member.view.token_columns + column / config.merge;
    std::copy_n(from, config.hidden,
                member.vectors + token * config.TokenFloats() + merger * config.hidden);
    if (!std::all_of(from, from + config.hidden, [](float x) { return std::isfinite(x); })) {
      member.overflowed = member.dropped = true;
    }
    from += config.hidden;
  }
  return absl::OkStatus();
}

}  // namespace sardine::vision
