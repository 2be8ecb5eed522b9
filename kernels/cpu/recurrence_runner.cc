#include "kernels/cpu/recurrence_runner.h"

#include <algorithm>
#include <array>

#include "base/integers.h"

namespace sardine::kernels::cpu {
namespace {

constexpr int kTaskChannels = 32 * kStateColumns;
// A head's tiles take turns after so many rows, whose keys and queries fit the L1 cache with one.
constexpr int kScanRows = 16;

// One sequence's states, in one operation.
struct SequenceStates {
  const Batch& batch;
  int sequence;
  const StateLayer& layer;

  Range rows() const { return {batch.cu_seqlens[sequence], batch.cu_seqlens[sequence + 1]}; }
  int32_t source() const { return batch.states.SourceOf(sequence); }
  std::span<const StateTables::Save> saves() const { return batch.states.SavesOf(sequence); }

  float* Tile(int32_t state, int tile) const {
    const PagedKv pool = {*layer.cache};
    std::byte* block = pool.Block(batch.states.blocks[state + layer.tiles.BlockOf(tile)], 0, 0);
    return reinterpret_cast<float*>(block) + layer.tiles.OffsetOf(tile);
  }

  // Calls copy(line of a tile, line, first channel counted from the range's, channels).
  template <typename Copy>
  void ForEachLine(int32_t state, Range channels, Copy copy) const {
    for (int first = channels.begin; first < channels.end; first += kStateColumns) {
      float* tile = Tile(state, first / kStateColumns);
      for (int line = 0; line < layer.tiles.lines; ++line) {
        copy(tile + line * kStateColumns, line, first - channels.begin,
             std::min(kStateColumns, channels.end - first));
      }
    }
  }
};

void ConvolveChannels(const KernelSet& kernels, const SequenceStates& states, Range channels,
                      Rows in, const ConvolutionArgs& args, float* held, Rows out) {
  const int kept = args.weights.count - 1;
  if (states.source() == kZeroState) {
    std::fill_n(held, kept * kTaskChannels, 0.0F);
  } else {
    states.ForEachLine(states.source(), channels, [&](const float* from, int line, int at, int n) {
      std::copy_n(from, n, held + line * kTaskChannels + at);
    });
  }
  std::array<const float*, kMaxTaps> inputs = {};  // The oldest first.
  for (int line = 0; line < kept; ++line) inputs[line] = held + line * kTaskChannels;
  std::span<const StateTables::Save> saves = states.saves();
  for (int row = states.rows().begin; row < states.rows().end; ++row) {
    inputs[kept] = in[row] + channels.begin;
    kernels.convolve(inputs.data(), args, channels, out[row] + channels.begin);
    std::shift_left(inputs.begin(), inputs.end(), 1);
    for (; !saves.empty() && saves.front().end == row + 1; saves = saves.subspan(1)) {
      states.ForEachLine(saves.front().state, channels, [&](float* to, int line, int at, int n) {
        std::copy_n(inputs[line] + at, n, to);
      });
    }
  }
}

// A decode goes straight from its source to where it is saved. Only longer runs use `held`.
void ScanHead(const KernelSet& kernels, const SequenceStates& states, const ScanTask& whole,
              float* held) {
  const ScanShape& shape = whole.args->shape;
  const int tiles = shape.TilesPerHead();
  const int size = shape.key_dim * kStateColumns;
  const auto tile_of = [&](int32_t state, int tile) {
    return state == kZeroState ? held + tile * size : states.Tile(state, whole.head * tiles + tile);
  };
  int32_t from = states.source();
  if (from == kZeroState) std::fill_n(held, tiles * size, 0.0F);
  std::span<const StateTables::Save> saves = states.saves();
  for (int row = states.rows().begin; row < states.rows().end || !saves.empty();) {
    const int end = std::min(row + kScanRows, saves.empty() ? states.rows().end : saves[0].end);
    int32_t to = kZeroState;
    if (!saves.empty() && saves[0].end == end) {
      to = saves[0].state;
      saves = saves.subspan(1);
    }
    ScanTask task = whole;
    task.in = whole.in.Slice(row, end - row);
    task.factors = whole.factors.Slice(row, end - row);
    task.out = whole.out.Slice(row, end - row);
    for (task.tile = 0; task.tile < tiles; ++task.tile) {
      task.from = tile_of(from, task.tile);
      task.to = tile_of(to, task.tile);
      if (end > row) kernels.scan_tile(task);
      if (end == row) std::copy_n(task.from, size, task.to);
    }
    from = to;
    row = end;
  }
}

}  // namespace

void RecurrenceRunner::Convolve(const Batch& batch, Rows in, const ConvolutionArgs& args,
                                const StateLayer& state, Rows out) {
  const int parts = CeilDiv(in.width, kTaskChannels);
  held_.Resize(pool_.threads(), kMaxTaps * kTaskChannels);
  pool_.ParallelFor(batch.sequences() * parts, [&](int task, int thread) {
    const int first = task % parts * kTaskChannels;
    ConvolveChannels(kernels_, {batch, task / parts, state},
                     {first, std::min(in.width, first + kTaskChannels)}, in, args, held_[thread],
                     out);
  });
}

void RecurrenceRunner::Scan(const Batch& batch, Rows in, Rows gates, const ScanArgs& args,
                            const StateLayer& state, Rows out) {
  const ScanShape& shape = args.shape;
  const int width = ScanFactors::Size(shape);
  factors_.Resize(1, int64_t{in.count} * width);
  const Rows factors = {factors_[0], in.count, width};
  pool_.ParallelForInShares(CeilDiv(in.count, kScanRows), [&](int task, int /*thread*/) {
    for (int row = task * kScanRows; row < std::min(in.count, (task + 1) * kScanRows); ++row) {
      kernels_.find_scan_factors(in[row], gates[row], args, {factors[row], shape});
    }
  });
  held_.Resize(pool_.threads(), shape.TilesPerHead() * shape.key_dim * kStateColumns);
  pool_.ParallelForInShares(batch.sequences() * shape.heads, [&](int task, int thread) {
    ScanHead(kernels_, {batch, task / shape.heads, state},
             {.args = &args, .in = in, .factors = factors, .out = out, .head = task % shape.heads},
             held_[thread]);
  });
}

}  // namespace sardine::kernels::cpu
