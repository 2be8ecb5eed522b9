// A block draws one token, with no sort: each limit is found by bisection, as the worst token kept.
#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/rank.cuh"
#include "kernels/cuda/sampler.h"

namespace sardine::kernels::gpu {
namespace {

// In shared memory, after ReduceBlock's part: a list of ranks that threads append to in any order.
struct Shortlist {
  static constexpr int kPerThread = 4;
  static constexpr int Bytes(int threads) { return (1 + kPerThread * threads) * sizeof(Rank); }

  static __device__ int* Size() { return As<int>(SharedMemory() + kReduceBytes); }
  static __device__ Rank* Ranks() { return As<Rank>(SharedMemory() + kReduceBytes) + 1; }
};

// Ranks on the two sides of a pivot.
struct Tally {
  uint64_t measure_above = 0;
  Rank worst_above = ~Rank{0};
  Rank best_below = 0;
  int32_t above = 0;
  int32_t below = 0;

  __device__ Tally operator+(const Tally& other) const {
    return {measure_above + other.measure_above,
            worst_above < other.worst_above ? worst_above : other.worst_above,
            Better()(best_below, other.best_below), above + other.above, below + other.below};
  }
};

// The whole block calls each method, and each thread gets the same answer.
class Logits {
 public:
  __device__ Logits(const float* data, int size) : data_(data), size_(size) {}

  template <typename Visit>
  __device__ __forceinline__ void ForEach(int begin, int end, Visit visit) const {
    SARDINE_UNROLL_8
    for (int i = begin + Thread(); i < end; i += Threads()) visit(RankOf(Load(data_ + i), i));
  }

  // With `finite`, one logit that is not makes the best one infinite.
  __device__ Rank Best(bool finite = false) const {
    Rank best = 0;
    ForEach(0, size_, [&](Rank rank) {
      best = Better()(best, finite && !isfinite(LogitOf(rank)) ? RankOf(kInfinity, 0) : rank);
    });
    return ReduceBlock(best, Better());
  }

  template <typename Measure>
  __device__ uint64_t Total(int begin, int end, Measure measure) const {
    uint64_t total = 0;
    ForEach(begin, end, [&](Rank rank) { total += measure(rank); });
    return ReduceBlock(total);
  }

  // Lists the ranks from `low` to `high`, which must fit, and gives their number.
  __device__ int List(Rank low, Rank high) const {
    __syncthreads();  // All are done with the last list.
    if (Thread() == 0) Store(Shortlist::Size(), 0);
    __syncthreads();
    ForEach(0, size_, [&](Rank rank) {
      if (rank < low || rank > high) return;
      Store(Shortlist::Ranks() + atomicAdd(Shortlist::Size(), 1), rank);
    });
    __syncthreads();
    return Load(Shortlist::Size());
  }

  // The worst of the fewest best tokens whose measures reach `target`, which is from 1 to the sum
  // of all. Once few enough are in question, the passes read the shortlist and not the whole row.
  template <typename Measure>
  __device__ Rank Reach(Rank best, uint64_t target, Measure measure) const {
    Rank low = 0;
    Rank high = best;
    for (int in_question = size_, listed = 0; low < high;) {
      if (listed == 0 && in_question <= Shortlist::kPerThread * Threads()) listed = List(low, high);
      const Rank pivot = high - (high - low) / 2;
      Tally tally;
      const auto count = [&](Rank rank) {
        if (rank < low || rank > high) return;
        tally = tally + (rank >= pivot ? Tally{measure(rank), rank, 0, 1, 0}
                                       : Tally{0, ~Rank{0}, rank, 0, 1});
      };
      if (listed == 0) ForEach(0, size_, count);
      for (int i = Thread(); i < listed; i += Threads()) count(Load(Shortlist::Ranks() + i));
      tally = ReduceBlock(tally);
      if (tally.measure_above >= target) {
        low = tally.worst_above;
        in_question = tally.above;
      } else {
        target -= tally.measure_above;
        high = tally.best_below;
        in_question = tally.below;
      }
    }
    return low;
  }

  __device__ Rank KthBest(Rank best, int k) const {
    return Reach(best, k, [](Rank) { return uint64_t{1}; });
  }

 private:
  const float* data_;
  int size_;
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

// At least 1, and at most `total`.
__device__ uint64_t ShareOf(uint64_t total, double share) {
  const auto part = static_cast<uint64_t>(ceil(share * static_cast<double>(total)));
  return part < 1 ? 1 : (part > total ? total : part);
}

// Step 4. Where nothing is drawn by chance, all are kept at a temperature of 1.
__device__ Weigh Keep(const Logits& logits, Rank best, const DeviceSamplingRequest& request) {
  if (request.temperature == 0 || !isfinite(LogitOf(best))) return {LogitOf(best)};
  Weigh weigh = {LogitOf(best), 1 / request.temperature};
  const int end = request.vocabulary;
  if (request.top_k > 0 && request.top_k < end) weigh.worst = logits.KthBest(best, request.top_k);
  if (request.top_p < 1) {
    weigh.worst = logits.Reach(best, ShareOf(logits.Total(0, end, weigh), request.top_p), weigh);
  }
  weigh.least = request.min_p;
  return weigh;
}

__device__ int32_t Pick(const Logits& logits, Rank best, const Weigh& weigh,
                        const DeviceSamplingRequest& request) {
  if (request.given != kNoToken) return request.given;
  if (!isfinite(LogitOf(best))) return kNoToken;
  if (request.temperature == 0) return IndexOf(best);
  int begin = 0;
  int end = request.vocabulary;
  for (uint64_t left = ShareOf(logits.Total(0, end, weigh), request.uniform); end - begin > 1;) {
    const int middle = (begin + end) / 2;
    const uint64_t first_half = logits.Total(begin, middle, weigh);
    if (first_half >= left) {
      end = middle;
    } else {
      left -= first_half;
      begin = middle;
    }
  }
  return begin;
}

// Each element of `out` first holds a mark: 1 for a token in the prompt, and 2 for each time that
// it is in the output.
__device__ void Adjust(const float* logits, const DeviceSamplingRequest& request,
                       const StepData& step, float* out) {
  int* marks = As<int>(out);
  const auto known = [&](int32_t token) { return token >= 0 && token < request.vocabulary; };
  for (int i = Thread(); i < request.vocabulary; i += Threads()) Store(marks + i, 0);
  __syncthreads();
  for (int i = Thread(); i < request.history.size; i += Threads()) {
    const int32_t token = Load(request.history.In(step) + i);
    if (!known(token)) continue;
    if (i < request.prompt_length) {
      atomicOr(marks + token, 1);
    } else {
      atomicAdd(marks + token, 2);
    }
  }
  __syncthreads();
  for (int i = Thread(); i < request.vocabulary; i += Threads()) {
    float logit = Load(logits + i);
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
    if (known(bias.token)) Store(out + bias.token, Load(out + bias.token) + bias.value);
  }
  __syncthreads();
  for (int i = Thread(); i < request.forbidden.size; i += Threads()) {
    const int32_t token = Load(request.forbidden.In(step) + i);
    if (known(token)) Store(out + token, -kInfinity);
  }
  __syncthreads();
  if (!request.masked) return;
  for (int token = Thread(); token < request.vocabulary; token += Threads()) {
    const int word = token / 32;
    const uint32_t bits = word < request.allowed.size ? Load(request.allowed.In(step) + word) : 0;
    if ((bits >> (token % 32) & 1) == 0) Store(out + token, -kInfinity);
  }
  __syncthreads();
}

// `weigh` is summed over the first `width` of `row`. `best` is the best that could be drawn.
__device__ void Describe(const float* row, int width, Rank best, const Weigh& weigh,
                         const DeviceSamplingRequest& request, SampleResult* result) {
  const Logits allowed(row, request.vocabulary);
  const uint64_t total = Logits(row, width).Total(0, width, weigh);
  if (Thread() == 0) {
    Store(&result->best, weigh.best);
    Store(&result->total, total);
  }
  if (request.ranks) {
    const Rank given = RankOf(Load(row + request.given), request.given);
    const uint64_t better = allowed.Total(
        0, request.vocabulary, [&](Rank rank) { return rank > given ? uint64_t{1} : 0; });
    if (Thread() == 0) Store(&result->better, static_cast<int32_t>(better));
  }
  if (request.top_logprobs == 0) return;
  if (Thread() < allowed.List(allowed.KthBest(best, request.top_logprobs), best)) {
    const Rank rank = Load(Shortlist::Ranks() + Thread());
    Store(&result->top[Thread()], {IndexOf(rank), weigh.Keeps(rank) ? LogitOf(rank) : -kInfinity});
  }
}

__device__ void DrawOne(const float* row, int width, const DeviceSamplingRequest& request,
                        const StepData& step, SampleResult* result) {
  const Logits all(row, width);
  const Logits allowed(row, request.vocabulary);
  const Rank best_of_all = all.Best(/*finite=*/true);
  if (!isfinite(LogitOf(best_of_all))) {
    if (Thread() == 0) Store(&result->drawn, TokenValue());
    return;
  }
  const Rank best = IndexOf(best_of_all) < request.vocabulary ? best_of_all : allowed.Best();

  float* scratch = As<float>(step.scratch) + int64_t{blockIdx.x} * width;
  if (request.adjusts) Adjust(row, request, step, scratch);
  const float* adjusted_row = request.adjusts ? scratch : row;
  const Logits adjusted(adjusted_row, request.vocabulary);
  const Rank best_adjusted = request.adjusts ? adjusted.Best() : best;
  const Weigh kept = Keep(adjusted, best_adjusted, request);
  const int32_t token = Pick(adjusted, best_adjusted, kept, request);

  const bool processed = request.processed_logprobs;
  const float* described = processed ? adjusted_row : row;
  if (Thread() == 0) {
    Store(&result->drawn, {token, token == kNoToken ? 0 : Load(described + token)});
  }
  if (request.top_logprobs < 0 || token == kNoToken) return;
  Describe(described, processed ? request.vocabulary : width, processed ? best_adjusted : best,
           processed ? kept : Weigh{LogitOf(best_of_all)}, request, result);
}

__global__ void __launch_bounds__(1024) SampleKernel(SampleArgs args, StepData step) {
  const int rows = CountOf(args.rows, step);
  for (int row = static_cast<int>(blockIdx.x); row < rows; row += static_cast<int>(gridDim.x)) {
    DrawOne(args.logits.Row<float>(row), args.logits.width, Load(args.requests.In(step) + row),
            step, As<SampleResult>(step.results + args.results) + row);
  }
}

int BlocksOf(const SampleArgs& args, int multiprocessors) {
  return std::min(args.rows.most, multiprocessors);
}

}  // namespace

LaunchPtr Sample(const SampleArgs& args, int multiprocessors) {
  static_assert(kMaxTopLogprobs <= kWarpSize);
  const int threads = std::min(1024, RoundUp(CeilDiv(args.logits.width, 16), kWarpSize));
  return MakeLaunch(
      SampleKernel,
      {{BlocksOf(args, multiprocessors), 1, 1}, threads, kReduceBytes + Shortlist::Bytes(threads)},
      args);
}

int64_t SampleScratchBytes(const SampleArgs& args, int multiprocessors) {
  return int64_t{BlocksOf(args, multiprocessors)} * args.logits.width * int64_t{sizeof(float)};
}

}  // namespace sardine::kernels::gpu
