// What all attention kernels share: which rows of a task a warp has, and how their queries are read
// and their results written.
#pragma once

#include "kernels/cuda/softmax_state.cuh"
#include "kernels/plan/terms.h"

namespace sardine::kernels::gpu::attention {

// Of a portable kernel's block, and of a warpgroup.
inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpSize;

// One work for one KV head. It waits in shared memory and is read afresh where it is needed, since
// the main loop has no registers to spare. nvcc 13.0 copies one 16 bytes at a time wherever it
// lies, so it must be aligned to that.
struct alignas(16) Task {
  AttentionWork work;
  Range seen;  // The keys that any of its rows sees.
  int32_t first_head;
  int32_t group;
  float4* totals;  // The block's.
  const int32_t* pages;
  const uint16_t* keys;               // Of page 0.
  const SpreadRow* spread = nullptr;  // Its queries, if they are spread.
};

template <typename WarpState>
class WarpRows {
 public:
  using State = WarpState;
  static constexpr int kKeys = State::kKeys;
  static constexpr int kWarpRows = 8 * State::kOwnRows;
  static constexpr bool kLatent = State::kDim == kLatentDim;

  __device__ __forceinline__ WarpRows(const AttentionArgs& args, const Task* task)
      : args_(args), task_(task) {}

 protected:
  // Which of the block's rows the warp has, and which columns of their values.
  static __device__ __forceinline__ int FirstRow() {
    return State::kSharers == kWarps ? 0 : Warp() / State::kSharers * kWarpRows;
  }
  static __device__ __forceinline__ int FirstValue() {
    return Warp() % State::kSharers * State::kValues;
  }

  struct Place {
    int query;  // Past the work's for a row that only fills the tile.
    int head;
  };
  __device__ __forceinline__ Place PlaceOf(int own_row) const {
    const unsigned row = FirstRow() + 8 * own_row + Lane() / 4;
    const unsigned group = Load(&task_->group);
    return {static_cast<int>(row / group),
            Load(&task_->first_head) + static_cast<int>(row % group)};
  }

  __device__ __forceinline__ bool HasRows() const {
    return FirstRow() < Load(&task_->work.queries) * args_.group;
  }

  // Calls keep(band, d, operand) with this lane's part of the first operand for each 16 dims. Own
  // row r is multiplied by factor_of(r, the largest magnitude in the lane's part of it).
  template <typename FactorOf, typename Keep>
  __device__ __forceinline__ void ReadQueries(const SpreadRow* spread, FactorOf factor_of,
                                              Keep keep) const {
    // A wide head has no registers to hold its queries between the two passes, and reads them
    // again.
    constexpr bool kHolds = State::kDim <= kMaxHeadDim;
    constexpr int kUnrolled = kHolds ? State::kDim / 8 : 8;
    const AttentionWork work = Load(&task_->work);
    const int head_dim = args_.kv.head_dim;
    SARDINE_UNROLL
    for (int b = 0; b < State::kOwnRows / 2; ++b) {
      const uint32_t* from[2] = {};
      int left[2] = {};
      float factors[2];
      uint32_t held[2][kUnrolled] = {};
      const auto read = [&](int half, int d) {
        return d < left[half] ? Load(from[half] + d / 2) : 0;
      };
      SARDINE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Place place = PlaceOf(2 * b + half);
        const bool listed = spread != nullptr && place.query < work.queries;
        const int row = listed ? Load(&spread[place.query].row) : work.row + place.query;
        from[half] =
            As<uint32_t>(args_.queries.Row<uint16_t>(row) + place.head * head_dim) + Lane() % 4;
        // One bound for the row and its columns, or a register would go to keeping predicates.
        left[half] = place.query < work.queries ? head_dim - Lane() % 4 * 2 : 0;
        uint32_t largest = 0;  // In either type, magnitudes are in the order of their bits.
#pragma unroll kUnrolled
        for (int d = 0; d < State::kDim; d += 8) {
          const uint32_t pair = read(half, d);
          if constexpr (kHolds) held[half][d / 8] = pair;
          const uint32_t magnitudes = pair & 0x7FFF7FFF;
          largest = max(largest, max(magnitudes, magnitudes << 16));
        }
        factors[half] = factor_of(2 * b + half, Widen16(args_.queries.dtype, largest >> 16));
      }
      const auto convert = [&](int half, int d) {
        const float2 pair = Unpack(args_.queries.dtype, kHolds ? held[half][d / 8] : read(half, d));
        return Pack<State::kType>(pair.x * factors[half], pair.y * factors[half]);
      };
#pragma unroll kUnrolled
      for (int d = 0; d < State::kDim; d += 16) {
        keep(b, d, uint4{convert(0, d), convert(1, d), convert(0, d + 8), convert(1, d + 8)});
      }
    }
  }

  // Own row r of the output, times `scale`.
  __device__ __forceinline__ void WriteRow(State& state, int r, int row, int head,
                                           float scale) const {
    const int size = kLatent ? args_.kv.latent : args_.kv.head_dim;
    const int column = FirstValue() + Lane() % 4 * 2;
    uint16_t* to = args_.out.Row<uint16_t>(row) + head * size + column;
    SARDINE_UNROLL
    for (int s = 0; s < State::kValues / 8; ++s) {
      const float2 pair = Scaled(state.Pair(r, s), scale);
      if (8 * s >= size - column) continue;
      Store(As<uint32_t>(to + 8 * s), PackAs(args_.out.dtype, pair.x, pair.y));
    }
  }

  __device__ __forceinline__ void WriteLse(const plan::RowTotal& total, int64_t row,
                                           int head) const {
    if (args_.lse == nullptr || Lane() % 4 != 0) return;
    Store(args_.lse + row * (args_.out.width / args_.kv.head_dim) + head, total.Lse());
  }

  const AttentionArgs& args_;
  const Task* task_;
};

}  // namespace sardine::kernels::gpu::attention
