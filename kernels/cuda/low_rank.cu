// As in the product, weights are mma's first operand and rows its second. Each weight is used once
// by a tile, so it goes from memory straight to registers. The order of every sum follows from the
// matrix's and the adapter's shapes alone.
#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/low_rank.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int kStrips = kLowRankBand / 8;  // Of a tile's rows.
constexpr int kSquare = kLowRankBand * kLowRankBand;

// One stream's site may be a single block's work, so that block must keep many loads in flight.
constexpr int kShrinkWarps = 16;
constexpr int kRunsAtOnce = 4;
constexpr int kRun = 32;  // Inputs, of which a lane loads eight.

constexpr int kExpandWarps = 8;
constexpr int kExpandBlocksAtOnce = 2;  // On a multiprocessor.

template <typename T>
__device__ __forceinline__ const T* At(const std::byte* start, int64_t offset) {
  return reinterpret_cast<const T*>(start + offset);
}

struct Terms {
  const LowRankTerm* next;
  const LowRankTerm* end;
};

__device__ __forceinline__ Terms TermsOf(const AdapterTile& tile, int site) {
  const LowRankSite own =
      site < tile.sites ? Load(At<LowRankSite>(tile.adapter, 0) + site) : LowRankSite();
  const LowRankTerm* first = At<LowRankTerm>(tile.adapter, own.terms);
  return {first, first + own.count};
}

// The warp's share of a band of ranks: every kShrinkWarps-th run of inputs. A sum does not care
// which of mma's k an input takes, as long as both operands agree, so a lane takes neighbours.
template <DType Type>
__device__ __forceinline__ void AddRuns(const DeviceRows& in, const uint16_t* down, int ranks,
                                        const int32_t* rows, int count, float (&sums)[kStrips][4]) {
  const int line = Lane() / 4;
  const uint16_t* lines[2 + kStrips];
  SARDINE_UNROLL
  for (int i = 0; i < 2; ++i) {
    lines[i] = line + 8 * i < ranks ? down + (line + 8 * i) * PitchOf(in.width) : nullptr;
  }
  SARDINE_UNROLL
  for (int j = 0; j < kStrips; ++j) {
    lines[2 + j] = line + 8 * j < count ? in.Row<uint16_t>(Load(rows + line + 8 * j)) : nullptr;
  }
  SARDINE_KEEP_LOOP
  for (int first = Warp() * kRun; first < in.width; first += kRunsAtOnce * kShrinkWarps * kRun) {
    uint4 loaded[kRunsAtOnce][2 + kStrips];
    SARDINE_UNROLL
    for (int run = 0; run < kRunsAtOnce; ++run) {
      const int k = first + run * kShrinkWarps * kRun + Lane() % 4 * 8;
      SARDINE_UNROLL
      for (int i = 0; i < 2 + kStrips; ++i) {
        const bool valid = k < in.width && lines[i] != nullptr;
        loaded[run][i] = valid ? Load(reinterpret_cast<const uint4*>(lines[i] + k)) : uint4();
      }
    }
    SARDINE_UNROLL
    for (const auto& run : loaded) {
      SARDINE_UNROLL
      for (int j = 0; j < kStrips; ++j) {
        const uint4 x = run[2 + j];
        Mma<Type>({run[0].x, run[1].x, run[0].y, run[1].y}, x.x, x.y, sums[j]);
        Mma<Type>({run[0].z, run[1].z, run[0].w, run[1].w}, x.z, x.w, sums[j]);
      }
    }
  }
}

// A block takes a band of ranks for a tile at a time. The warps' shares meet in the two halves of
// shared memory in turn, since some warps may still read the last.
template <DType Type>
__global__ void __launch_bounds__(kShrinkWarps* kWarpSize, 1)
    ShrinkKernel(LowRankArgs args, StepData step) {
  AwaitEarlierKernels();
  const AdapterStep lists = Load(args.step.In(step));
  int half = 0;
  for (auto work = static_cast<int>(blockIdx.x); work < lists.tiles.size * lists.bands;
       work += static_cast<int>(gridDim.x)) {
    const int band = work / lists.tiles.size;
    const AdapterTile tile = Load(lists.tiles.In(step) + work % lists.tiles.size);
    Terms terms = TermsOf(tile, args.site);
    while (terms.next != terms.end && Load(&terms.next->bands.end) <= band) ++terms.next;
    if (terms.next == terms.end) continue;
    const LowRankTerm term = Load(terms.next);
    const int skipped = (band - term.bands.begin) * kLowRankBand;
    float sums[kStrips][4] = {};
    AddRuns<Type>(
        args.in, At<uint16_t>(tile.adapter, term.down) + int64_t{skipped} * PitchOf(args.in.width),
        term.rank - skipped, lists.rows.In(step) + tile.places.begin, tile.places.size(), sums);

    float* shares = As<float>(SharedMemory()) + half * kShrinkWarps * kSquare;
    half ^= 1;
    SARDINE_UNROLL
    for (int j = 0; j < kStrips; ++j) {
      Store(As<float4>(shares + Warp() * kSquare) + j * kWarpSize + Lane(),
            {sums[j][0], sums[j][1], sums[j][2], sums[j][3]});
    }
    __syncthreads();
    // Thread 128 j + 4 lane + n has that lane's sums[j][n].
    const int rank = Thread() / 16 % 8 + Thread() / 2 % 2 * 8;
    const int place = tile.places.begin + Thread() / 128 * 8 + Thread() / 4 % 4 * 2 + Thread() % 2;
    if (place >= tile.places.end) continue;
    float total = 0;
    SARDINE_UNROLL
    for (int warp = 0; warp < kShrinkWarps; ++warp) {
      total += Load(shares + warp * kSquare + Thread());
    }
    float* to = As<float>(step.scratch + args.shrunk);
    Store(to + (int64_t{place} * lists.bands + band) * kLowRankBand + rank, total);
  }
}

// D x goes in as its nearest 16 bits and then what those leave, so that it is hardly rounded.
template <DType Type>
__device__ __forceinline__ void AddRanks(uint4 up, float4 shrunk, float (&sums)[4]) {
  const uint32_t first = Pack<Type>(shrunk.x, shrunk.y);
  const uint32_t second = Pack<Type>(shrunk.z, shrunk.w);
  const float2 a = Unpack(Type, first);
  const float2 b = Unpack(Type, second);
  Mma<Type>(up, Pack<Type>(shrunk.x - a.x, shrunk.y - a.y),
            Pack<Type>(shrunk.z - b.x, shrunk.w - b.y), sums);
  Mma<Type>(up, first, second, sums);
}

// Sets those of the lane's sums that the term reaches. They are of `output` and the eighth after
// it, and the lane has four neighbouring ranks. `shrunk` is the tile's, with `pitch` for each row.
template <DType Type>
__device__ __forceinline__ void ExpandTerm(const AdapterTile& tile, const LowRankTerm& term,
                                           int output, const float* shrunk, int pitch,
                                           float (&sums)[kStrips][4]) {
  const int row = output - term.rows.begin;
  const auto reaches = [&](int i) { return row + 8 * i >= 0 && row + 8 * i < term.rows.size(); };
  float own[kStrips][4] = {};
  SARDINE_KEEP_LOOP
  for (int band = 0; band < term.bands.size(); ++band) {
    const int rank = band * kLowRankBand + Lane() % 4 * 4;
    uint32_t up[4];
    SARDINE_UNROLL
    for (int n = 0; n < 4; ++n) {
      const int64_t at = int64_t{row + n % 2 * 8} * term.UpPitch() + rank + n / 2 * 2;
      const bool valid = reaches(n % 2) && rank + n / 2 * 2 < term.rank;
      up[n] = valid ? Load(At<uint32_t>(tile.adapter, term.up + 2 * at)) : 0;
    }
    SARDINE_UNROLL
    for (int j = 0; j < kStrips; ++j) {
      const int line = 8 * j + Lane() / 4;
      const float* from = shrunk + (line * pitch + term.bands.begin * kLowRankBand + rank);
      const float4 four =
          line < tile.places.size() ? Load(reinterpret_cast<const float4*>(from)) : float4();
      AddRanks<Type>({up[0], up[1], up[2], up[3]}, four, own[j]);
    }
  }
  SARDINE_UNROLL
  for (int n = 0; n < 4 * kStrips; ++n) {
    if (reaches(n / 2 % 2)) sums[n / 4][n % 4] = own[n / 4][n % 4];
  }
}

// A warp has a band of outputs, and takes a tile at a time.
template <DType Type>
__global__ void __launch_bounds__(kExpandWarps* kWarpSize, kExpandBlocksAtOnce)
    ExpandKernel(LowRankArgs args, StepData step) {
  AwaitEarlierKernels();
  const int first = (static_cast<int>(blockIdx.x) * kExpandWarps + Warp()) * kLowRankBand;
  if (first >= args.pitch) return;
  const AdapterStep lists = Load(args.step.In(step));
  const int ranks = lists.bands * kLowRankBand;
  float* to = As<float>(step.scratch + args.expanded) + first + Lane() / 4;
  for (auto i = static_cast<int>(blockIdx.y); i < lists.tiles.size;
       i += static_cast<int>(gridDim.y)) {
    const AdapterTile tile = Load(lists.tiles.In(step) + i);
    const float* shrunk = At<float>(step.scratch, args.shrunk) + int64_t{tile.places.begin} * ranks;
    float sums[kStrips][4] = {};
    SARDINE_KEEP_LOOP
    for (Terms terms = TermsOf(tile, args.site); terms.next != terms.end; ++terms.next) {
      const LowRankTerm term = Load(terms.next);
      if (term.rows.Intersect({first, first + kLowRankBand}).empty()) continue;
      ExpandTerm<Type>(tile, term, first + Lane() / 4, shrunk, ranks, sums);
    }
    SARDINE_UNROLL
    for (int n = 0; n < 4 * kStrips; ++n) {
      const int64_t place = tile.places.begin + n / 4 * 8 + Lane() % 4 * 2 + n % 2;
      if (place < tile.places.end) {
        Store(to + place * args.pitch + n / 2 % 2 * 8, sums[n / 4][n % 4]);
      }
    }
  }
}

}  // namespace

LaunchPtr Shrink(const LowRankArgs& args, int multiprocessors) {
  return MakeLaunch(
      args.in.dtype == DType::kBf16 ? ShrinkKernel<DType::kBf16> : ShrinkKernel<DType::kF16>,
      {{multiprocessors, 1, 1},
       kShrinkWarps * kWarpSize,
       2 * kShrinkWarps * kSquare * int{sizeof(float)}},
      args);
}

LaunchPtr Expand(const LowRankArgs& args, int multiprocessors) {
  const int across = CeilDiv(args.pitch, kExpandWarps * kLowRankBand);
  const int tiles = std::min(args.rows, CeilDiv(kExpandBlocksAtOnce * multiprocessors, across));
  return MakeLaunch(
      args.in.dtype == DType::kBf16 ? ExpandKernel<DType::kBf16> : ExpandKernel<DType::kF16>,
      {{across, tiles, 1}, kExpandWarps * kWarpSize}, args);
}

}  // namespace sardine::kernels::gpu
