// One row on its way through the sampler's kernels: its request, its logits, and the scratch in
// which each kernel leaves its findings for the next.
#pragma once

#include "kernels/cuda/block_select.cuh"
#include "kernels/cuda/sampler.h"

namespace sardine::kernels::gpu::sampler {

// For each thread of a block.
inline constexpr int kSliceTokens = 16;
inline constexpr int kBins = 4;
inline constexpr int kListRanks = 16;

inline constexpr int kMostThreads = 256;

// Rows from `first` on, which have the scratch to themselves.
struct Wave {
  SampleArgs args;
  int32_t first = 0;
  int32_t slices = 0;
  int64_t row_bytes = 0;  // Of scratch.

  bool operator==(const Wave&) const = default;
};

struct Bests {
  Rank of_all = 0;  // It is infinite if any logit is not finite.
  Rank with_text = 0;
  Rank adjusted = 0;

  __device__ Bests operator+(const Bests& other) const {
    return {Better()(of_all, other.of_all), Better()(with_text, other.with_text),
            Better()(adjusted, other.adjusted)};
  }
};

struct Totals {
  uint64_t kept = 0;    // The weight of the tokens that are sure to be kept.
  uint64_t all = 0;     // That of all, as the model gave them.
  uint64_t better = 0;  // Tokens, than the given one.

  __device__ Totals operator+(const Totals& other) const {
    return {kept + other.kept, all + other.all, better + other.better};
  }
};

// The bins whose tokens are in question. Those of earlier bins are in, and of later ones out.
struct Window {
  int32_t first = 0;
  int32_t last = 0;
  uint64_t target = 0;  // For their measures to reach, or 0 if all fall short.
};

// The search for the worst token that a limit lets in.
struct Search {
  AtomicSum bins[kBins * kMostThreads];  // Measures, by distance from the best logit.
  Window window;
  int32_t listed;  // Tokens in the window. If the list cannot hold them, it is not used.
  int32_t written;
  Rank list[kListRanks * kMostThreads];
};

// The Bests and the Totals of each slice follow, and then the adjusted logits.
struct alignas(16) RowScratch {
  Search kept;
  Search top;
};

constexpr int64_t RowBytes(int slices, int width) {
  static_assert((sizeof(Bests) + sizeof(Totals)) % 16 == 0);
  return sizeof(RowScratch) + slices * (sizeof(Bests) + sizeof(Totals)) +
         PitchOf(width) * sizeof(float);
}

// A run of a row's tokens, from a multiple of 4.
struct Tokens {
  const float* logits = nullptr;
  int begin = 0;
  int end = 0;

  __device__ Rank RankAt(int token) const { return RankOf(Load(logits + token), token); }

  __device__ Tokens Slice(int index) const {
    const int size = kSliceTokens * Threads();
    return {logits, index * size, min(end, (index + 1) * size)};
  }

  template <typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
    SARDINE_KEEP_LOOP
    for (int first = begin + 4 * Thread(); first < end; first += 4 * Threads()) {
      const float4 loaded = Load(reinterpret_cast<const float4*>(logits + first));
      const float four[] = {loaded.x, loaded.y, loaded.z, loaded.w};
      SARDINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (first + i < end) visit(RankOf(four[i], first + i));
      }
    }
  }
};

// Tokens fall into bins by the leading bits of their distance from the best, from 2^-6 to 2^10.
struct Binned {
  Tokens tokens;
  float best = 0;

  static __device__ int Count() { return kBins * Threads(); }

  // A token that is ruled out is past the last bin.
  __device__ int BinOf(Rank rank) const {
    constexpr int kOctaveBits = 4;
    constexpr int kNearest = (127 - 6) << 23;
    if (!(LogitOf(rank) > -kInfinity)) return Count();
    const int shift = 23 + kOctaveBits - (31 - __clz(Count()));
    const int bits = __float_as_int(best - LogitOf(rank));
    return min(max(bits - kNearest, 0) >> shift, Count() - 1);
  }
};

// A token's weight in units, or 0 if it is not kept.
struct Weigh {
  float best = 0;
  float inverse_temperature = 1;
  Rank worst = 0;
  float least = 0;

  __device__ float WeightOf(Rank rank) const {
    return expf((LogitOf(rank) - best) * inverse_temperature);
  }
  __device__ bool Keeps(Rank rank) const { return rank >= worst && WeightOf(rank) >= least; }
  __device__ uint64_t operator()(Rank rank) const {
    return Keeps(rank) ? static_cast<uint64_t>(WeightOf(rank) * kWeightUnit) : 0;
  }
};

// The row of this block, which must exist.
class Row {
 public:
  static __device__ bool Exists(const Wave& wave, const StepData& step) {
    return IndexIn(wave) < CountOf(wave.args.rows, step);
  }

  __device__ Row(const Wave& wave, const StepData& step)
      : request(Load(wave.args.requests.In(step) + IndexIn(wave))),
        slices(wave.slices),
        scratch(As<RowScratch>(step.scratch + blockIdx.y * wave.row_bytes)),
        bests(As<Bests>(scratch + 1)),
        totals(As<Totals>(bests + slices)),
        adjusted(As<float>(totals + slices)),
        all{wave.args.logits.Row<float>(IndexIn(wave)), 0, wave.args.logits.width},
        result(As<SampleResult>(step.results + wave.args.results) + IndexIn(wave)) {}

  __device__ bool ByChance() const { return request.temperature != 0; }
  __device__ bool HasTopK() const {
    return ByChance() && request.top_k > 0 && request.top_k < request.vocabulary;
  }
  __device__ bool HasLimit() const { return HasTopK() || (ByChance() && request.top_p < 1); }
  __device__ bool ListsTop() const { return request.top_logprobs > 0; }

  // The whole block calls it. It is false if no token can be drawn.
  __device__ bool LoadBests() {
    for (int i = Thread(); i < slices; i += Threads()) best = best + Load(bests + i);
    best = ReduceBlock(best);
    return isfinite(LogitOf(best.of_all)) && isfinite(LogitOf(best.adjusted));
  }

  // The rest needs the bests.

  __device__ Binned Drawable() const {
    return {{request.adjusts ? adjusted : all.logits, 0, request.vocabulary},
            LogitOf(best.adjusted)};
  }

  // What the top logprobs are chosen from.
  __device__ Binned Described() const {
    if (request.processed_logprobs) return Drawable();
    return {{all.logits, 0, request.vocabulary}, LogitOf(best.with_text)};
  }

  // Where nothing is drawn by chance, all are kept at a temperature of 1.
  __device__ Weigh Weights(Rank worst, bool min_p) const {
    if (!ByChance()) return {LogitOf(best.adjusted)};
    return {LogitOf(best.adjusted), 1 / request.temperature, worst, min_p ? request.min_p : 0};
  }

  const DeviceSamplingRequest request;
  const int slices;
  RowScratch* const scratch;
  Bests* const bests;
  Totals* const totals;
  float* const adjusted;
  const Tokens all;
  SampleResult* const result;
  Bests best;

 private:
  static __device__ int IndexIn(const Wave& wave) {
    return wave.first + static_cast<int>(blockIdx.y);
  }
};

}  // namespace sardine::kernels::gpu::sampler
