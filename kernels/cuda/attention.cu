// The plain variant of attention, over paged keys and values. Prefill and decode run this same
// code, with two bands of rows to a warp or one, so a row is built by the same steps in both.
//
// A block with only one band, as most of decode's are, divides it among its warps. Each computes
// the scores of some keys, all take the softmax of all, and each adds up some columns of the
// values. Every number is still made by the same instructions in the same order.
//
// Tiles of int8 arrive in the two halves of the second stage in turn, and the block widens each
// into the first. From there on it is a tile of f16, so int8 costs the main loop no registers.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_plain.cuh"
#include "kernels/cuda/int8_kv.cuh"
#include "kernels/cuda/kernel_launch.cuh"

namespace sardine::kernels::gpu {
namespace {

using attention::Cursor;
using attention::kThreads;
using attention::kWarps;
using attention::Task;

// At a fixed address, the task costs the main loop no register.
struct Tasks {
  Task current;
  Cursor next;
};

static_assert(sizeof(Tasks) <= attention::kTasksBytes);

// Each thread has the scale of its share of two tiles, the keys' before the values'. Then come the
// exponents of the rows' queries.
constexpr int ScaleBytes(DType type, int bands) {
  return type == DType::kF16 ? (2 * kThreads + 16 * kWarps * bands) * 4 : 0;
}

// Then come a tile's scores, if the warps exchange them.
constexpr int OwnBytes(DType type, int dim, int bands, int sharers) {
  return ScaleBytes(type, bands) + (sharers == kWarps ? 16 * KeyTileOf(dim) * 4 : 0);
}

template <DType Type, int Dim, int Bands, int Sharers>
using PlainBase = attention::PlainRows<
    attention::Block<Type, Dim, Bands, OwnBytes(Type, Dim, Bands, Sharers), Sharers>,
    Dim <= kMaxBiasedDim>;

template <DType Type, int Dim, int Bands, int Sharers>
class PlainBlock : public PlainBase<Type, Dim, Bands, Sharers> {
  using Base = PlainBase<Type, Dim, Bands, Sharers>;
  using Base::args_;
  using Base::IsScaled;
  using Base::kKeys;
  using Base::kSplitTiles;
  using Base::task_;
  using Base::Tiles;
  using Base::Totals;

 public:
  using Base::Base;
  using State = typename Base::State;

  __device__ __forceinline__ void Run() {
    if (Tiles().begin < Tiles().end) Fetch(Tiles().begin, PagesOf(Tiles().begin));
    if (HasRows() && Base::FirstValue() == 0) {
      Base::StageQueries(Base::Spread(), [this](int r, float largest) {
        return this->ScaleQuery(r, largest, QueryExponents());
      });
    }
    State state;
    state.Clear();
    for (int tile = Tiles().begin; tile < Tiles().end; ++tile) {
      const auto next = PagesOf(tile + 1);  // These arrive during the wait.
      WaitForCopies<0>();
      __syncthreads();  // This tile has arrived for all, and all are done with the one before.
      if (tile + 1 < Tiles().end) Fetch(tile + 1, next);
      if (IsInt8()) {
        int32_t* own = Scales(tile) + Thread();
        Store(own, Share::Widen(Bytes(tile), __int_as_float(Load(own)), Base::Keys(0)));
        __syncthreads();
      }
      if (!HasRows()) continue;
      AddTile(tile, state);
      const bool last = tile + 1 == Tiles().end;
      if (!last && (tile + 1) % kSplitTiles != 0) continue;
      state.EndSplit();
      if (tile / kSplitTiles > Tiles().begin / kSplitTiles) state.FoldIntoParked(Totals());
      if (last) break;
      state.Park(Totals());
      state.Clear();
    }
    if (HasRows()) Base::Write(state, Dim);
    if (Sharers < kWarps && args_.lse != nullptr) WriteLse(state);
  }

 private:
  using Share = int8_kv::Share<kThreads, kKeys, Dim>;

  // What this thread copies of a tile comes from these pages.
  struct Pages {
    typename Base::Pages keys;
    int32_t scale;
  };

  __device__ __forceinline__ bool HasRows() const { return Sharers == kWarps || Base::HasRows(); }

  __device__ __forceinline__ bool IsInt8() const {
    return Type == DType::kF16 && !Base::kLatent && args_.kv.dtype == DType::kInt8;
  }
  static __device__ __forceinline__ typename Base::Tile Bytes(int tile) {
    return {Base::Keys(1).data + (tile & 1) * Base::Tile::kBytes};
  }
  // They are exponents, once a tile of int8 has been widened.
  static __device__ __forceinline__ int32_t* Scales(int tile) {
    return As<int32_t>(SharedMemory() + attention::kTasksBytes) + (tile & 1) * kThreads;
  }
  static __device__ __forceinline__ int32_t* QueryExponents() {
    return Scales(0) + 2 * kThreads + Base::FirstRow();
  }

  // An exponent of 0 changes no bit, so it does not matter which rows share the answer.
  __device__ __forceinline__ bool HasExponents(int tile) const {
    if (!IsScaled()) return false;
    const unsigned lane = Afresh(threadIdx.x) % kWarpSize;
    const int4 four = Load(As<int4>(Scales(tile)) + lane);
    const int32_t query = Load(QueryExponents() + lane % Base::kWarpRows);
    return __any_sync(kAllLanes, four.x | four.y | four.z | four.w | query) != 0;
  }

  __device__ __forceinline__ Pages PagesOf(int tile) const {
    const Range seen = Load(&task_->seen);
    const auto is_seen = [seen](int key) { return key >= seen.begin && key < seen.end; };
    const int own = tile * kKeys + static_cast<int>(Afresh(threadIdx.x) % kKeys);
    const int32_t* table = Load(&task_->pages);
    return {Base::PagesOf(tile, is_seen),
            IsScaled() && is_seen(own) ? Load(table + own / kPageTokens) : -1};
  }

  __device__ __forceinline__ void Fetch(int tile, const Pages& pages) const {
    if (IsInt8()) {
      Base::template StartCopies<false>(Bytes(tile), pages.keys);
    } else {
      Base::template StartCopies<true>(Base::Keys(tile), pages.keys);
    }
    if (IsScaled()) {
      const bool valid = pages.scale >= 0;
      const auto* scales = reinterpret_cast<const int32_t*>(
          Load(&task_->keys) + int64_t{valid ? pages.scale : 0} * args_.kv.page_size +
          ElementsSize(args_.kv.dtype, Dim));
      const unsigned thread = Afresh(threadIdx.x);
      const unsigned own = thread / (kThreads / 2) * kPageTokens + thread % kPageTokens;
      CopyWordAsync(Scales(tile) + Thread(), scales + own, valid);
    }
    CommitCopies();
  }

  __device__ __forceinline__ void AddTile(int tile, State& state) const {
    typename State::Scores scores = {};
    const int stage = IsInt8() ? 0 : tile;
    if constexpr (Sharers == kWarps) {
      float4* strips =
          As<float4>(SharedMemory() + attention::kTasksBytes + ScaleBytes(Type, Bands)) + Lane();
      State::ScoreShare(Base::Queries(), Base::Keys(stage), strips);
      __syncthreads();
      State::GatherShares(strips, scores);
    } else {
      State::Score(Base::Queries(), Base::Keys(stage), scores);
    }
    Base::Weigh(tile, HasExponents(tile),
                {Scales(tile), Scales(tile) + kThreads / 2, QueryExponents()}, state, scores,
                [&state](int r, float factor) { state.Rescale(r, factor); });
    state.Accumulate(scores, Base::Values(stage), Base::FirstInSpan());
  }

  // Within Write's loop, this would make the kernel for heads of 128 spill.
  __device__ __forceinline__ void WriteLse(const State& state) const {
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) {
      const auto place = Base::PlaceOf(r);
      const AttentionWork work = Load(&task_->work);
      if (place.query >= work.queries) continue;
      Base::WriteLse({state.max[r], state.sum[r], -kInfinity}, work.row + place.query, place.head);
    }
  }
};

// What the registers are divided for. At the larger head sizes, an H100's multiprocessor holds two
// prefill blocks or three of decode. With many rows, or less shared memory, it holds fewer.
constexpr int BlocksAtOnce(int dim, int bands, int sharers) {
  return dim <= (sharers == kWarps ? kMaxHeadDim : 128) && bands == 1 ? 3 : 2;
}

// The grid does not depend on the lengths, so a graph can replay it.
template <DType Type, int Dim, int Bands, int Sharers>
__global__ void __launch_bounds__(kThreads, BlocksAtOnce(Dim, Bands, Sharers))
    AttendKernel(AttentionArgs args, StepData step) {
  AwaitEarlierKernels();
  constexpr int kParked = SoftmaxState<Type, Dim, Bands, Sharers>::kParked;
  Tasks* tasks = As<Tasks>(SharedMemory());
  if (Thread() == 0) Store(&tasks->next, {args.step.In(step), 0});
  Task* task = &tasks->current;
  while (true) {
    Task next = {};
    if (Thread() == 0) {
      const Cursor at = Load(&tasks->next);
      next = attention::TaskOf(args, step, at, Dim, kParked * kThreads);
      Store(&tasks->next.round, at.round + 1);
    }
    __syncthreads();  // All are done with the last task, and with its tiles.
    if (Thread() == 0) Store(task, next);
    __syncthreads();
    if (Load(&task->work.queries) == 0) return;
    PlainBlock<Type, Dim, Bands, Sharers>(args, task).Run();
  }
}

// A thread for each pair of outputs.
__global__ void FoldKernel(AttentionArgs args, StepData step) {
  AwaitEarlierKernels();
  const Varying<SpreadRow> spread = Load(&args.step.In(step)->spread);
  const int head_dim = args.kv.ValueSize();
  const int dim = args.kv.Dim();
  const int64_t slot_size = SlotSize(args.group * args.Groups(), dim);
  const int pairs = args.out.width / 2;
  for (int i = static_cast<int>(blockIdx.x) * kThreads + Thread(); i < spread.size * pairs;
       i += static_cast<int>(gridDim.x) * kThreads) {
    const SpreadRow row = Load(spread.In(step) + i / pairs);
    const int column = i % pairs * 2;
    float max = kNoScore;
    float sum = 0;
    float2 total = {0, 0};
    SARDINE_UNROLL_8
    for (int slot = row.slots.begin; slot < row.slots.end; ++slot) {
      float* split = args.slots + slot * slot_size + SlotSize(column / head_dim, dim);
      const float2 values = Load(As<float2>(split + column % head_dim));
      const float2 max_and_sum = Load(As<float2>(split + ValueDimOf(dim)));
      const Fold fold(max, max_and_sum.x);
      max = fold.max();
      sum = fold(sum, max_and_sum.y);
      total = {fold(total.x, values.x), fold(total.y, values.y)};
    }
    StorePair(args.out, row.row, column,
              Scaled(total, attention::FinalScale(args, column / head_dim, max, sum)));
  }
}

template <DType Type, int Dim, int Bands, int Sharers>
LaunchPtr WithBands(const AttentionArgs& args, int rows, int multiprocessors) {
  using B = PlainBlock<Type, Dim, Bands, Sharers>;
  constexpr int kAtOnce = BlocksAtOnce(Dim, Bands, Sharers);
  static_assert(kAtOnce * kThreads * B::State::kParked * 4 <= kTotalsPerMultiprocessor);
  return MakeLaunch(AttendKernel<Type, Dim, Bands, Sharers>,
                    {{multiprocessors, 1, 1},
                     kThreads,
                     B::SharedBytes(rows),
                     B::SharedBytes(kWarps / Sharers * B::kWarpRows),
                     kAtOnce},
                    args);
}

struct MakePlain {
  static constexpr bool kTakesWideHeads = true;

  template <DType Type, int Dim>
  static LaunchPtr With(const AttentionArgs& args, int multiprocessors) {
    constexpr int kSharers = WarpsPerBand(Dim);
    if (args.plan.size > 0) {
      constexpr int kRows = PrefillRowsOf(Dim);
      return WithBands<Type, Dim, kRows * kSharers / (16 * kWarps), kSharers>(args, kRows,
                                                                              multiprocessors);
    }
    if (args.decode_rows == 16) return WithBands<Type, Dim, 1, kWarps>(args, 16, multiprocessors);
    return WithBands<Type, Dim, 1, kSharers>(args, args.decode_rows, multiprocessors);
  }
};

}  // namespace

LaunchPtr Attend(const AttentionArgs& args, int multiprocessors) {
  return attention::ForKernelOf<MakePlain>(args.kv, args, multiprocessors);
}

LaunchPtr FoldSpreadRows(const AttentionArgs& args, int multiprocessors) {
  return MakeLaunch(FoldKernel, {{4 * multiprocessors, 1, 1}, kThreads}, args);
}

}  // namespace sardine::kernels::gpu
