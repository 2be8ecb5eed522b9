// Finds where a running sum of integers reaches a target, with no sort. The whole block calls each
// function, and each thread gets the same answer. A block is a power of two of at least two warps.
#pragma once

#include "kernels/cuda/rank.cuh"

namespace sardine::kernels::gpu {

// A sum of 64 bits that threads add to in any order. Shared memory adds only 32 bits at a time.
struct alignas(8) AtomicSum {
  uint32_t low = 0;
  uint32_t high = 0;

  __device__ uint64_t Value() const { return uint64_t{high} << 32 | low; }

  __device__ __forceinline__ void Add(uint64_t amount) {
    const auto own_low = static_cast<uint32_t>(amount);
    const uint32_t carry = atomicAdd(&low, own_low) + own_low < own_low ? 1 : 0;
    const uint32_t own_high = static_cast<uint32_t>(amount >> 32) + carry;
    if (own_high != 0) atomicAdd(&high, own_high);
  }
};

// What this file takes of the start of shared memory. Reach also takes an AtomicSum for each
// thread.
inline constexpr int kSelectBytes = kReduceBytes + kWarpSize * sizeof(uint64_t);

template <typename T>
__device__ __forceinline__ T* SharedAfterSelect() {
  return As<T>(SharedMemory() + kSelectBytes);
}

struct Prefix {
  uint64_t before = 0;  // The sum over the earlier threads.
  uint64_t total = 0;
};

// A barrier must come before the next call.
__device__ __forceinline__ Prefix PrefixOf(uint64_t own) {
  Prefix prefix = {0, own};
  SARDINE_UNROLL
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint64_t other = __shfl_xor_sync(kAllLanes, prefix.total, distance);
    if ((Lane() & distance) != 0) prefix.before += other;
    prefix.total += other;
  }
  uint64_t* by_warp = As<uint64_t>(SharedMemory() + kReduceBytes);
  if (Lane() == 0) Store(by_warp + Warp(), prefix.total);
  __syncthreads();
  prefix.total = 0;
  SARDINE_KEEP_LOOP
  for (int warp = 0; warp < Threads() / kWarpSize; ++warp) {
    const uint64_t sum = Load(by_warp + warp);
    if (warp < Warp()) prefix.before += sum;
    prefix.total += sum;
  }
  return prefix;
}

struct Crossing {
  uint64_t left = 0;  // Of the target, after the earlier measures. 0 if all fall short of it.
  int64_t index = 0;

  __device__ Crossing operator+(const Crossing& other) const {
    return {left + other.left, index + other.index};
  }
};

// The first of `count` measures with which their sum reaches target_of(the sum of all).
template <typename Measure, typename Target>
__device__ __forceinline__ Crossing Cross(int count, Measure measure, Target target_of) {
  const int run = CeilDiv(count, Threads());
  const int begin = Thread() * run;
  uint64_t own = 0;
  for (int i = begin; i < min(begin + run, count); ++i) own += measure(i);
  const Prefix prefix = PrefixOf(own);
  const uint64_t target = target_of(prefix.total);
  Crossing found;
  if (prefix.before < target && target <= prefix.before + own) {
    found = {target - prefix.before, begin};
    for (uint64_t next; (next = measure(static_cast<int>(found.index))) < found.left;) {
      found = {found.left - next, found.index + 1};
    }
  }
  return ReduceBlock(found);
}

struct RankSpan {
  Rank low = ~Rank{0};
  Rank high = 0;

  __device__ RankSpan operator+(const RankSpan& other) const {
    return {low < other.low ? low : other.low, Better()(high, other.high)};
  }
};

// The worst of the fewest best `ranks` whose measures reach `target`, which is from 1 to the sum of
// all. It is a radix select: each round cuts the ranks in question into a part for each thread.
template <typename Ranks, typename Measure>
__device__ __forceinline__ Rank Reach(const Ranks& ranks, uint64_t target, Measure measure) {
  AtomicSum* parts = SharedAfterSelect<AtomicSum>();
  for (RankSpan span = {0, ~Rank{0}};;) {
    Store(parts + Thread(), {});
    RankSpan own;
    ranks.ForEach([&](Rank rank) {
      if (rank >= span.low && rank <= span.high) own = own + RankSpan{rank, rank};
    });
    span = ReduceBlock(own);
    if (span.low == span.high) return span.low;
    const int shift = max(0, __clzll(Threads() - 1) - __clzll(span.high - span.low));
    ranks.ForEach([&](Rank rank) {
      if (rank < span.low || rank > span.high) return;
      parts[(span.high - rank) >> shift].Add(measure(rank));
    });
    __syncthreads();
    const Crossing part = Cross(
        Threads(), [&](int i) { return Load(parts + i).Value(); },
        [&](uint64_t) { return target; });
    target = part.left;
    span.high -= static_cast<Rank>(part.index) << shift;
    span.low = span.high - min(span.high - span.low, (Rank{1} << shift) - 1);
  }
}

}  // namespace sardine::kernels::gpu
