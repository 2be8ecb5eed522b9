// What the plain and the general variant of the attention kernel share: a block's shared memory,
// and how queries, keys and values get there.
#pragma once

#include <array>

#include "kernels/cuda/attention_rows.cuh"

namespace sardine::kernels::gpu::attention {

// Shared memory holds the tasks, `OwnBytes` for the variant, two stages of keys and values, and
// then the queries.
inline constexpr int kTasksBytes = 256;

template <DType Type, int Dim, int Bands, int OwnBytes = 0, int Sharers = WarpsPerBand(Dim)>
class Block : public WarpRows<SoftmaxState<Type, Dim, Bands, Sharers>> {
  using Base = WarpRows<SoftmaxState<Type, Dim, Bands, Sharers>>;

 public:
  using Base::Base;
  using Base::kKeys;
  using Base::kLatent;
  using Base::kWarpRows;
  using Tile = typename Base::State::Tile;
  static constexpr int kStageBytes = (kLatent ? 1 : 2) * Tile::kBytes;

  static constexpr int SharedBytes(int rows) {
    return kTasksBytes + OwnBytes + 2 * kStageBytes + RoundUp(rows, kWarpRows) * Dim * 2;
  }

 protected:
  using Base::args_;
  using Base::task_;

  static constexpr int kRowsAtOnce = kThreads / Tile::kSpanChunks;
  static constexpr int kPasses = kKeys / kRowsAtOnce;
  using Pages = std::array<int32_t, kPasses>;

  static __device__ __forceinline__ Tile Keys(int stage) {
    return {SharedMemory() + kTasksBytes + OwnBytes + (stage & 1) * kStageBytes};
  }
  // From the span that has the warp's first column on. Whole spans of columns lie end to end.
  static __device__ __forceinline__ Tile Values(int stage) {
    const int first = (kLatent ? kLatentRope : Dim) + Base::FirstValue() - FirstInSpan();
    return {Keys(stage).data + first * kKeys * 2};
  }
  static __device__ __forceinline__ int FirstInSpan() {
    return Base::State::kValues % Tile::kSpan == 0 ? 0 : Base::FirstValue() % Tile::kSpan;
  }
  static __device__ __forceinline__ uint4* Queries() {
    return As<uint4>(SharedMemory() + SharedBytes(0) + Base::FirstRow() * Dim * 2) + Lane();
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

  // Each lane keeps its own part of the first operands, so only other warps of the band need a
  // barrier.
  template <typename FactorOf>
  __device__ __forceinline__ void StageQueries(const SpreadRow* spread, FactorOf factor_of) const {
    Base::ReadQueries(spread, factor_of, [](int band, int d, uint4 operand) {
      Store(Queries() + (d / 16 * Bands + band) * kWarpSize, operand);
    });
  }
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
