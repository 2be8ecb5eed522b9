// A draw takes four kernels. The first three have a block for each slice of a row, and pass over it
// once each: for the best logit, for the sums of the bins, and to list the few tokens of the bins
// that a limit falls in. The last has a block for the row, and reads that list and one slice. All
// sums are integers, so the division among blocks changes no bit.
#include <algorithm>
#include <bit>

#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/sampler.h"
#include "kernels/cuda/sampler_row.cuh"

namespace sardine::kernels::gpu {
namespace sampler {
namespace {

constexpr int kWaveRows = 128;

__device__ int OwnSlice() { return static_cast<int>(blockIdx.x); }

// At least 1, and at most `total`.
__device__ uint64_t ShareOf(uint64_t total, double share) {
  const auto part = static_cast<uint64_t>(ceil(share * static_cast<double>(total)));
  return part < 1 ? 1 : (part > total ? total : part);
}

// Leaves a slice in shared memory, adjusted but for the mask. Each element first holds a mark: 1
// for a token in the prompt, and 2 for each time that it is in the output.
__device__ void Penalize(const Tokens& slice, const DeviceSamplingRequest& request,
                         const StepData& step) {
  int* marks = SharedAfterSelect<int>();
  float* out = SharedAfterSelect<float>();
  const int size = slice.end - slice.begin;
  const auto own = [&](int32_t token) { return token >= slice.begin && token < slice.end; };
  for (int i = Thread(); i < size; i += Threads()) Store(marks + i, 0);
  __syncthreads();
  for (int i = Thread(); i < request.history.size; i += Threads()) {
    const int32_t token = Load(request.history.In(step) + i);
    if (!own(token)) continue;
    if (i < request.prompt_length) {
      atomicOr(marks + (token - slice.begin), 1);
    } else {
      atomicAdd(marks + (token - slice.begin), 2);
    }
  }
  __syncthreads();
  for (int i = Thread(); i < size; i += Threads()) {
    float logit = Load(slice.logits + slice.begin + i);
    const int mark = Load(marks + i);
    const int times = mark / 2;
    if (mark > 0)
      logit = logit > 0 ? logit / request.repetition_penalty : logit * request.repetition_penalty;
    if (times > 0) logit -= request.frequency_penalty * times + request.presence_penalty;
    Store(out + i, logit);
  }
  __syncthreads();
  for (int i = Thread(); i < request.bias.size; i += Threads()) {
    const TokenValue bias = Load(request.bias.In(step) + i);
    if (own(bias.token)) out[bias.token - slice.begin] += bias.value;
  }
  __syncthreads();
  for (int i = Thread(); i < request.forbidden.size; i += Threads()) {
    const int32_t token = Load(request.forbidden.In(step) + i);
    if (own(token)) Store(out + (token - slice.begin), -kInfinity);
  }
  __syncthreads();
}

// Step 2, for the block's slice. Gives the best of the thread's own tokens.
__device__ Rank Adjust(const Row& row, const StepData& step) {
  const DeviceSamplingRequest& request = row.request;
  const Tokens slice = Tokens{row.all.logits, 0, request.vocabulary}.Slice(OwnSlice());
  Penalize(slice, request, step);
  Rank best = 0;
  for (int token = slice.begin + Thread(); token < slice.end; token += Threads()) {
    float logit = Load(SharedAfterSelect<float>() + (token - slice.begin));
    if (request.masked) {
      const int word = token / 32;
      const uint32_t bits = word < request.allowed.size ? Load(request.allowed.In(step) + word) : 0;
      if ((bits >> (token % 32) & 1) == 0) logit = -kInfinity;
    }
    Store(row.adjusted + token, logit);
    best = Better()(best, RankOf(logit, token));
  }
  return best;
}

__device__ void Clear(Search& search) {
  for (int i = Thread(); i < Binned::Count(); i += Threads()) Store(search.bins + i, {});
  if (Thread() == 0) search.listed = search.written = 0;
}

__global__ void __launch_bounds__(kMostThreads) SampleBestKernel(Wave wave, StepData step) {
  AwaitEarlierKernels();
  if (!Row::Exists(wave, step)) return;
  const Row row(wave, step);
  if (OwnSlice() == 0 && row.HasLimit()) Clear(row.scratch->kept);
  if (OwnSlice() == 0 && row.ListsTop()) Clear(row.scratch->top);
  Bests own;
  row.all.Slice(OwnSlice()).ForEach([&](Rank rank) {
    own.of_all = Better()(own.of_all, isfinite(LogitOf(rank)) ? rank : RankOf(kInfinity, 0));
    if (IndexOf(rank) < row.request.vocabulary) own.with_text = Better()(own.with_text, rank);
  });
  own.adjusted = row.request.adjusts ? Adjust(row, step) : own.with_text;
  own = ReduceBlock(own);
  if (Thread() == 0) Store(row.bests + OwnSlice(), own);
}

// Adds the measures of the block's slice to the bins.
template <typename Measure>
__device__ __forceinline__ void Tally(const Binned& binned, Measure measure, Search& search) {
  AtomicSum* own = SharedAfterSelect<AtomicSum>();
  for (int i = Thread(); i < Binned::Count(); i += Threads()) Store(own + i, {});
  __syncthreads();
  binned.tokens.Slice(OwnSlice()).ForEach([&](Rank rank) {
    const int bin = binned.BinOf(rank);
    const uint64_t amount = bin < Binned::Count() ? measure(rank) : 0;
    if (amount != 0) own[bin].Add(amount);
  });
  __syncthreads();
  for (int i = Thread(); i < Binned::Count(); i += Threads()) {
    if (const uint64_t sum = Load(own + i).Value(); sum != 0) search.bins[i].Add(sum);
  }
}

struct One {
  __device__ uint64_t operator()(Rank /*rank*/) const { return 1; }
};

__global__ void __launch_bounds__(kMostThreads) SampleTallyKernel(Wave wave, StepData step) {
  AwaitEarlierKernels();
  if (!Row::Exists(wave, step)) return;
  Row row(wave, step);
  if (!(row.HasLimit() || row.ListsTop()) || !row.LoadBests()) return;
  if (row.HasTopK()) {
    Tally(row.Drawable(), One(), row.scratch->kept);
  } else if (row.HasLimit()) {
    Tally(row.Drawable(), row.Weights(0, /*min_p=*/false), row.scratch->kept);
  }
  if (row.ListsTop()) Tally(row.Described(), One(), row.scratch->top);
}

// For the `count` best tokens, or if that is 0, for a share of the weight. With a count all the
// earlier bins are in question too, since top-p cuts among the top k, and logprobs list them.
__device__ Window OpenWindow(Search& search, int count, float share) {
  const Crossing bin = Cross(
      Binned::Count(), [&](int i) { return Load(search.bins + i).Value(); },
      [&](uint64_t total) { return count > 0 ? count : ShareOf(total, share); });
  const auto index = static_cast<int32_t>(bin.index);
  Window window = {index, index, bin.left};
  if (count > 0) window = {0, index, static_cast<uint64_t>(count)};
  if (bin.left == 0) window = {0, Binned::Count() - 1, 0};
  if (OwnSlice() == 0 && Thread() == 0) Store(&search.window, window);
  return window;
}

__device__ __forceinline__ void List(Rank rank, Search& search) {
  const int place = atomicAdd(&search.listed, 1);
  if (place < kListRanks * Threads()) Store(search.list + place, rank);
}

// Lists the slice's tokens that are in question, and gives the weight of the thread's that are in.
__device__ uint64_t SiftDrawable(const Row& row) {
  Search& search = row.scratch->kept;
  Window window = {Binned::Count()};
  if (row.HasLimit()) {
    window = OpenWindow(search, row.HasTopK() ? row.request.top_k : 0, row.request.top_p);
  }
  const Binned binned = row.Drawable();
  const Weigh weigh = row.Weights(0, /*min_p=*/true);
  uint64_t sure = 0;
  binned.tokens.Slice(OwnSlice()).ForEach([&](Rank rank) {
    const int bin = binned.BinOf(rank);
    if (bin < window.first) {
      sure += weigh(rank);
    } else if (bin <= window.last) {
      List(rank, search);
    }
  });
  return sure;
}

// One pass for all that logprobs need. Processed ones are of the adjusted logits.
__device__ Totals SiftDescribed(const Row& row) {
  const DeviceSamplingRequest& request = row.request;
  Search& search = row.scratch->top;
  const int last = row.ListsTop() ? OpenWindow(search, request.top_logprobs, 0).last : -1;
  const Binned binned = row.Described();
  const Weigh weigh = {LogitOf(row.best.of_all)};
  const Rank given = request.ranks ? row.all.RankAt(request.given) : ~Rank{0};
  Totals own;
  (request.processed_logprobs ? binned.tokens : row.all).Slice(OwnSlice()).ForEach([&](Rank rank) {
    if (!request.processed_logprobs) own.all += weigh(rank);
    if (IndexOf(rank) >= request.vocabulary) return;
    if (rank > given) ++own.better;
    if (binned.BinOf(rank) <= last) List(rank, search);
  });
  return own;
}

__global__ void __launch_bounds__(kMostThreads) SampleSiftKernel(Wave wave, StepData step) {
  AwaitEarlierKernels();
  if (!Row::Exists(wave, step)) return;
  Row row(wave, step);
  const bool describes = row.request.top_logprobs >= 0;
  if (!(row.ByChance() || describes) || !row.LoadBests()) return;
  Totals own = describes ? SiftDescribed(row) : Totals();
  if (row.ByChance() || row.request.processed_logprobs) own.kept = SiftDrawable(row);
  own = ReduceBlock(own);
  if (Thread() == 0) Store(row.totals + OwnSlice(), own);
}

// The tokens in a search's window. Only a flat row or a huge top-k has more than the list holds,
// and they are then picked out of the row again.
class Candidates {
 public:
  __device__ Candidates(const Binned& binned, const Search& search)
      : binned_(binned),
        list_(search.list),
        window_(Load(&search.window)),
        size_(Load(&search.listed)) {}

  __device__ int size() const { return size_; }
  __device__ uint64_t target() const { return window_.target; }

  template <typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
    const bool listed = size_ <= kListRanks * Threads();
    SARDINE_KEEP_LOOP
    for (int i = Thread(); i < (listed ? size_ : binned_.tokens.end); i += Threads()) {
      const Rank rank = listed ? Load(list_ + i) : binned_.tokens.RankAt(i);
      const int bin = listed ? window_.first : binned_.BinOf(rank);
      if (bin >= window_.first && bin <= window_.last) visit(rank);
    }
  }

  // For a search by count.
  __device__ Rank WorstOfBest() const { return target() == 0 ? 0 : Reach(*this, target(), One()); }

 private:
  Binned binned_;
  const Rank* list_;
  Window window_;
  int size_;
};

// Step 4. It leaves the weight of the candidates that are kept in shared memory, by slice.
__device__ Weigh Limit(const Row& row) {
  const Candidates candidates(row.Drawable(), row.scratch->kept);
  Weigh weigh = row.Weights(row.HasTopK() ? candidates.WorstOfBest() : 0, /*min_p=*/false);
  if (row.request.top_p < 1) {
    uint64_t target = candidates.target();
    if (row.HasTopK()) {
      uint64_t own = 0;
      candidates.ForEach([&](Rank rank) { own += weigh(rank); });
      target = ShareOf(ReduceBlock(own), row.request.top_p);
    }
    weigh.worst = Reach(candidates, target, weigh);
  }
  weigh.least = row.request.min_p;
  AtomicSum* by_slice = SharedAfterSelect<AtomicSum>();
  for (int i = Thread(); i < row.slices; i += Threads()) Store(by_slice + i, {});
  __syncthreads();
  candidates.ForEach([&](Rank rank) {
    const uint64_t weight = weigh(rank);
    if (weight != 0) by_slice[IndexOf(rank) / (kSliceTokens * Threads())].Add(weight);
  });
  __syncthreads();
  return weigh;
}

__device__ uint64_t KeptWeightOf(const Row& row, int slice) {
  return Load(&row.totals[slice].kept) +
         (row.HasLimit() ? Load(SharedAfterSelect<AtomicSum>() + slice).Value() : 0);
}

__device__ int32_t Pick(const Row& row, const Weigh& weigh) {
  if (row.request.given != kNoToken) return row.request.given;
  if (!row.ByChance()) return IndexOf(row.best.adjusted);
  const Crossing slice = Cross(
      row.slices, [&](int i) { return KeptWeightOf(row, i); },
      [&](uint64_t total) { return ShareOf(total, row.request.uniform); });
  const Tokens tokens = row.Drawable().tokens.Slice(static_cast<int>(slice.index));
  const Crossing token = Cross(
      tokens.end - tokens.begin, [&](int i) { return weigh(tokens.RankAt(tokens.begin + i)); },
      [&](uint64_t) { return slice.left; });
  return tokens.begin + static_cast<int32_t>(token.index);
}

__device__ void Describe(const Row& row, const Weigh& kept) {
  const bool processed = row.request.processed_logprobs;
  Totals totals;
  for (int i = Thread(); i < row.slices; i += Threads()) {
    const Totals own = Load(row.totals + i);
    totals = totals + Totals{KeptWeightOf(row, i), own.all, own.better};
  }
  totals = ReduceBlock(totals);
  if (Thread() == 0) {
    Store(&row.result->best, processed ? kept.best : LogitOf(row.best.of_all));
    Store(&row.result->better, static_cast<int32_t>(totals.better));
    Store(&row.result->total, processed ? totals.kept : totals.all);
  }
  if (!row.ListsTop()) return;
  const Candidates candidates(row.Described(), row.scratch->top);
  const Rank worst = candidates.WorstOfBest();
  candidates.ForEach([&](Rank rank) {
    if (rank < worst) return;
    Store(row.result->top + atomicAdd(&row.scratch->top.written, 1),
          {IndexOf(rank), !processed || kept.Keeps(rank) ? LogitOf(rank) : -kInfinity});
  });
  if (Thread() >= candidates.size() && Thread() < row.request.top_logprobs) {
    Store(row.result->top + Thread(), {kNoToken, -kInfinity});
  }
}

__global__ void __launch_bounds__(kMostThreads) SampleDrawKernel(Wave wave, StepData step) {
  AwaitEarlierKernels();
  if (!Row::Exists(wave, step)) return;
  Row row(wave, step);
  if (!row.LoadBests()) {
    if (Thread() == 0) Store(&row.result->drawn, TokenValue());
    return;
  }
  const Weigh kept = row.HasLimit() ? Limit(row) : row.Weights(0, /*min_p=*/true);
  const int32_t token = Pick(row, kept);
  if (Thread() == 0) {
    Store(&row.result->drawn, {token, Load(row.Described().tokens.logits + token)});
  }
  if (row.request.top_logprobs >= 0) Describe(row, kept);
}

int ThreadsFor(int width) {
  const auto wanted = std::bit_ceil(static_cast<uint32_t>(CeilDiv(width, kSliceTokens)));
  return std::clamp(static_cast<int>(wanted), 2 * kWarpSize, kMostThreads);
}

Wave WaveOf(const SampleArgs& args, int first) {
  const int slices = CeilDiv(args.logits.width, kSliceTokens * ThreadsFor(args.logits.width));
  return {args, first, slices, RowBytes(slices, args.logits.width)};
}

}  // namespace
}  // namespace sampler

std::vector<LaunchPtr> Sample(const SampleArgs& args) {
  static_assert(kMaxTopLogprobs <= kWarpSize);
  const int threads = sampler::ThreadsFor(args.logits.width);
  std::vector<LaunchPtr> launches;
  for (int first = 0; first < args.rows.most; first += sampler::kWaveRows) {
    const sampler::Wave wave = sampler::WaveOf(args, first);
    const int rows = std::min(sampler::kWaveRows, args.rows.most - first);
    const auto add = [&](void (*kernel)(sampler::Wave, StepData), int blocks, size_t bytes) {
      const int shared_bytes = kSelectBytes + static_cast<int>(bytes);
      launches.push_back(MakeLaunch(kernel, {{blocks, rows, 1}, threads, shared_bytes}, wave));
    };
    add(sampler::SampleBestKernel, wave.slices, sizeof(float) * sampler::kSliceTokens * threads);
    add(sampler::SampleTallyKernel, wave.slices, sizeof(AtomicSum) * sampler::kBins * threads);
    add(sampler::SampleSiftKernel, wave.slices, 0);
    add(sampler::SampleDrawKernel, 1, sizeof(AtomicSum) * std::max(threads, wave.slices));
  }
  return launches;
}

int64_t SampleScratchBytes(const SampleArgs& args) {
  return std::min(sampler::kWaveRows, args.rows.most) * sampler::WaveOf(args, 0).row_bytes;
}

}  // namespace sardine::kernels::gpu
