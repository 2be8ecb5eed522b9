// What the plain and the general variant of the attention kernel share: a block's shared memory,
// and how queries, keys and values get there.
#pragma once

#include <array>

#include "kernels/cuda/softmax_state.cuh"
#include "kernels/plan/terms.h"

namespace sardine::kernels::gpu::attention {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpSize;

// One work for one KV head. It waits in shared memory and is read afresh where it is needed, since
// the main loop has no registers to spare. nvcc 13.0 copies one 16 bytes at a time even where it is
// the second of an array, so its size must be a multiple of that.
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

// Shared memory holds the tasks, `OwnBytes` for the variant, two stages of keys and values, and
// then the queries.
inline constexpr int kTasksBytes = 256;

template <DType Type, int Dim, int Bands, int OwnBytes = 0>
class Block {
 public:
  using State = SoftmaxState<Type, Dim, Bands>;
  using Tile = typename State::Tile;
  static constexpr int kKeys = State::kKeys;
  static constexpr int kWarpRows = 16 * Bands;
  static constexpr bool kLatent = Dim == kLatentDim;
  static constexpr int kStageBytes = (kLatent ? 1 : 2) * Tile::kBytes;

  static constexpr int SharedBytes(int rows) {
    return kTasksBytes + OwnBytes + 2 * kStageBytes + RoundUp(rows, kWarpRows) * Dim * 2;
  }

  __device__ __forceinline__ Block(const AttentionArgs& args, const Task* task)
      : args_(args), task_(task) {}

 protected:
  static constexpr int kRowsAtOnce = kThreads / Tile::kSpanChunks;
  static constexpr int kPasses = kKeys / kRowsAtOnce;
  using Pages = std::array<int32_t, kPasses>;

  // Which of the block's rows the warp has, and which columns of their values.
  static __device__ __forceinline__ int FirstRow() {
    return (WarpsPerBand(Dim) == 1 ? Warp() : Warp() / 2) * kWarpRows;
  }
  static __device__ __forceinline__ int FirstValue() {
    return WarpsPerBand(Dim) == 1 ? 0 : Warp() % 2 * State::kValues;
  }

  static __device__ __forceinline__ Tile Keys(int stage) {
    return {SharedMemory() + kTasksBytes + OwnBytes + (stage & 1) * kStageBytes};
  }
  // From the warp's first column on. Whole spans of columns lie end to end.
  static __device__ __forceinline__ Tile Values(int stage) {
    return {Keys(stage).data + ((kLatent ? kLatentRope : Dim) + FirstValue()) * kKeys * 2};
  }
  static __device__ __forceinline__ uint4* Queries() {
    return As<uint4>(SharedMemory() + SharedBytes(0) + FirstRow() * Dim * 2) + Lane();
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

  // For each key that this thread copies, its page, or -1 if no row sees it.
  template <typename IsSeen>
  __device__ __forceinline__ Pages PagesOf(int tile, IsSeen is_seen) const {
    const auto row = static_cast<int>(threadIdx.x / Tile::kSpanChunks);
    const int32_t* table = Load(&task_->pages) + tile * (kKeys / kPageTokens) + row / kPageTokens;
    Pages pages;
    SARDINE_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool valid = is_seen(tile * kKeys + pass * kRowsAtOnce + row);
      pages[pass] = valid ? Load(table + pass * kRowsAtOnce / kPageTokens) : -1;
    }
    return pages;
  }

  // Keys that no row sees are not read, and become zeros: their slots may hold anything, and mma
  // would turn a weight of 0 times NaN into NaN.
  template <bool WithValues>
  __device__ __forceinline__ void StartCopies(Tile keys, const Pages& pages) const {
    const unsigned row = threadIdx.x / Tile::kSpanChunks;
    const unsigned chunk = threadIdx.x % Tile::kSpanChunks;
    const uint16_t* first = Load(&task_->keys) + (row % kPageTokens * Dim + chunk * kChunk);
    SARDINE_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool valid = pages[pass] >= 0;
      const uint16_t* from = first + int64_t{valid ? pages[pass] : 0} * args_.kv.page_size;
      SARDINE_UNROLL
      for (int d = 0; d < Dim; d += Tile::kSpan) {
        std::byte* to = keys.At(pass * kRowsAtOnce, d, row, chunk);
        CopyAsync(to, from + d, valid);
        if constexpr (WithValues && !kLatent)
          CopyAsync(to + Tile::kBytes, from + kPageTokens * Dim + d, valid);
      }
    }
  }

  __device__ __forceinline__ void Fetch(int stage, const Pages& pages) const {
    StartCopies<true>(Keys(stage), pages);
    CommitCopies();
  }

  // Each lane keeps its own part of the first operands, so only a second warp of the band needs a
  // barrier. Own row r is multiplied by factor_of(r, the largest magnitude in the lane's part of
  // it).
  template <typename FactorOf>
  __device__ __forceinline__ void StageQueries(const SpreadRow* spread, FactorOf factor_of) const {
    const AttentionWork work = Load(&task_->work);
    const int head_dim = args_.kv.head_dim;
    SARDINE_UNROLL
    for (int b = 0; b < Bands; ++b) {
      uint32_t pairs[2][Dim / 8];
      float factors[2];
      SARDINE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Place place = PlaceOf(2 * b + half);
        const bool listed = spread != nullptr && place.query < work.queries;
        const int row = listed ? Load(&spread[place.query].row) : work.row + place.query;
        uint16_t* from = args_.queries.Row<uint16_t>(row);
        // One bound for the row and its columns, or a register would go to keeping predicates.
        const int left = place.query < work.queries ? head_dim - Lane() % 4 * 2 : 0;
        uint32_t largest = 0;  // In either type, magnitudes are in the order of their bits.
        SARDINE_UNROLL
        for (int strip = 0; strip < Dim / 8; ++strip) {
          const int d = strip * 8 + Lane() % 4 * 2;
          pairs[half][strip] =
              strip * 8 < left ? Load(As<uint32_t>(from + place.head * head_dim + d)) : 0;
          const uint32_t magnitudes = pairs[half][strip] & 0x7FFF7FFF;
          largest = max(largest, max(magnitudes, magnitudes << 16));
        }
        factors[half] = factor_of(2 * b + half, Widen16(args_.queries.dtype, largest >> 16));
      }
      const auto convert = [&](int half, int strip) {
        const float2 pair = Unpack(args_.queries.dtype, pairs[half][strip]);
        return Pack<Type>(pair.x * factors[half], pair.y * factors[half]);
      };
      SARDINE_UNROLL
      for (int s = 0; s < Dim / 8; s += 2) {
        Store(Queries() + (s / 2 * Bands + b) * kWarpSize,
              {convert(0, s), convert(1, s), convert(0, s + 1), convert(1, s + 1)});
      }
    }
  }

  // Own row r of the output, times `scale`.
  __device__ __forceinline__ void WriteRow(State& state, int r, int row, int head,
                                           float scale) const {
    const int size = kLatent ? args_.kv.latent : args_.kv.head_dim;
    const int column = FirstValue() + Lane() % 4 * 2;
    uint16_t* to = args_.out.Row<uint16_t>(row) + head * size;
    SARDINE_UNROLL
    for (int s = 0; s < State::kValues / 8; ++s) {
      const float2 pair = Scaled(state.Pair(r, s), scale);
      if (8 * s + column >= size) continue;
      Store(As<uint32_t>(to + 8 * s + column), PackAs(args_.out.dtype, pair.x, pair.y));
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

// Calls Make::With<Type, Dim>(args...) for the kernel that serves `kv`. That for f16 serves
// scaled16 and int8 too.
template <typename Make, DType Type = DType::kBf16, typename... Args>
LaunchPtr ForKernelOf(const DeviceKv& kv, const Args&... args) {
  if constexpr (Type == DType::kBf16) {
    if (kv.dtype != DType::kBf16) return ForKernelOf<Make, DType::kF16>(kv, args...);
  }
  if constexpr (Make::kTakesWideHeads) {
    if (kv.Dim() == kWideDim) return Make::template With<Type, kWideDim>(args...);
    if (kv.Dim() == kLatentDim) return Make::template With<Type, kLatentDim>(args...);
  }
  switch (kv.Dim()) {
    case 32:
      return Make::template With<Type, 32>(args...);
    case 64:
      return Make::template With<Type, 64>(args...);
    case 96:
      return Make::template With<Type, 96>(args...);
    case 128:
      return Make::template With<Type, 128>(args...);
    default:
      return Make::template With<Type, kMaxHeadDim>(args...);
  }
}

}  // namespace sardine::kernels::gpu::attention
