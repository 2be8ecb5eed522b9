// The plain variant of attention, over paged keys and values. Prefill and decode run this same
// code, with two bands of rows to a warp or one, so a row is built by the same steps in both.
//
// Tiles of int8 arrive in the two halves of the second stage in turn, and the block widens each
// into the first. From there on it is a tile of f16, so int8 costs the main loop no registers.
//
// Over scaled16 and int8, queries, keys and values have exponents. Those of a query and a key scale
// their score. A value's is added to its score in base 2, before the largest is taken, so its
// weight has the scale in it and still fits f16. The sum of the weights, in f32, takes it out
// again.
#include <numbers>

#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/int8_kv.cuh"
#include "kernels/cuda/kernel_launch.cuh"

namespace sardine::kernels::gpu {
namespace {

using attention::kThreads;
using attention::kWarps;
using attention::Task;

struct Cursor {
  const AttentionStep* lists;
  unsigned round;
};

// The next task is written while some warps may still read the last.
struct Tasks {
  Task two[2];
  Cursor next;
};

static_assert(sizeof(Tasks) <= attention::kTasksBytes);

// Each thread has the scale of its share of two tiles, the keys' before the values'. Then come the
// exponents of the rows' queries.
constexpr int ScaleBytes(DType type, int bands) {
  return type == DType::kF16 ? (2 * kThreads + 16 * kWarps * bands) * 4 : 0;
}

// Where values have scales, weights go up to 2^15. A huge value needs its weight's precision even
// when that is tiny, and from 2^-14 down f16 loses it.
constexpr float kHeadroom = 15;

// What a row's weighted values are multiplied by in the end.
__device__ __forceinline__ float FinalScale(const AttentionArgs& args, int head, float max,
                                            float sum) {
  if (args.sinks == nullptr) return InverseOf(sum);
  return InverseOf(sum + Exp2(fmaf(Load(args.sinks + head), std::numbers::log2e_v<float>, -max)));
}

template <DType Type, int Dim, int Bands>
class PlainBlock : public attention::Block<Type, Dim, Bands, ScaleBytes(Type, Bands)> {
  using Base = attention::Block<Type, Dim, Bands, ScaleBytes(Type, Bands)>;
  using Base::args_;
  using Base::kKeys;
  using Base::task_;

 public:
  using Base::Base;
  using State = typename Base::State;

  __device__ __forceinline__ void Run() {
    const bool has_rows = Base::HasRows();
    if (Tiles().begin < Tiles().end) Fetch(Tiles().begin, PagesOf(Tiles().begin));
    if (has_rows && Base::FirstValue() == 0) {
      Base::StageQueries(Spread(), [this](int r, float largest) { return ScaleQuery(r, largest); });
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
      if (!has_rows) continue;
      AddTile(tile, state);
      const bool last = tile + 1 == Tiles().end;
      if (!last && (tile + 1) % kSplitTiles != 0) continue;
      state.EndSplit();
      if (tile / kSplitTiles > Tiles().begin / kSplitTiles) state.FoldIntoParked(Totals());
      if (last) break;
      state.Park(Totals());
      state.Clear();
    }
    if (has_rows) Write(state);
    if (args_.lse != nullptr) WriteLse(state);
  }

 private:
  static constexpr int kSplitTiles = kSplitKeys / kKeys;
  using Share = int8_kv::Share<kThreads, kKeys, Dim>;

  // What this thread copies of a tile comes from these pages.
  struct Pages {
    typename Base::Pages keys;
    int32_t scale;
  };

  __device__ __forceinline__ bool IsInt8() const {
    return Type == DType::kF16 && !Base::kLatent && args_.kv.dtype == DType::kInt8;
  }
  static __device__ __forceinline__ typename Base::Tile Bytes(int tile) {
    return {Base::Keys(1).data + (tile & 1) * Base::Tile::kBytes};
  }
  __device__ __forceinline__ bool IsScaled() const {
    return Type == DType::kF16 && HasScales(args_.kv.dtype);
  }
  // They are exponents, once a tile of int8 has been widened.
  static __device__ __forceinline__ int32_t* Scales(int tile) {
    return As<int32_t>(SharedMemory() + attention::kTasksBytes) + (tile & 1) * kThreads;
  }
  static __device__ __forceinline__ int32_t* QueryExponents() {
    return Scales(0) + 2 * kThreads + Base::FirstRow();
  }

  // Gives the factor that brings own row r within f16, and keeps its exponent.
  __device__ __forceinline__ float ScaleQuery(int r, float largest) const {
    if (!IsScaled()) return 1;
    const int exponent = ExponentOf(ReduceLanes<4>(largest, Larger()));
    if (Lane() % 4 == 0) Store(QueryExponents() + 8 * r + Lane() / 4, exponent);
    return PowerOfTwo(-exponent);
  }

  // An exponent of 0 changes no bit, so it does not matter which rows share the answer.
  __device__ __forceinline__ bool HasExponents(int tile) const {
    if (!IsScaled()) return false;
    const int4 four = Load(As<int4>(Scales(tile)) + Lane());
    const int32_t query = Load(QueryExponents() + Lane() % Base::kWarpRows);
    return __any_sync(kAllLanes, four.x | four.y | four.z | four.w | query) != 0;
  }

  __device__ __forceinline__ float4* Totals() const {
    return Load(&task_->totals) + Warp() * State::kParked * kWarpSize + Lane();
  }

  __device__ __forceinline__ const SpreadRow* Spread() const {
    return Bands == 1 ? Load(&task_->spread) : nullptr;
  }

  __device__ __forceinline__ Range Tiles() const { return Load(&task_->work.tiles); }

  __device__ __forceinline__ Pages PagesOf(int tile) const {
    const Range seen = Load(&task_->seen);
    const auto is_seen = [seen](int key) { return key >= seen.begin && key < seen.end; };
    const int own = tile * kKeys + Share::Key();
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
      const int own = (Share::IsValue() ? kPageTokens : 0) + Share::Key() % kPageTokens;
      CopyWordAsync(Scales(tile) + Thread(), scales + own, valid);
    }
    CommitCopies();
  }

  // A tile that reaches past an end of the table sees only its flat part, and so may be moved.
  __device__ __forceinline__ void AddBias(int tile, typename State::Scores& scores) const {
    const DeviceRows table = args_.distance_bias;
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) {
      const auto place = Base::PlaceOf(r);
      const int distance = tile * kKeys - (Load(&task_->work.position) + place.query);
      const int first = min(max(table.width / 2 + distance, 0), table.width - kKeys);
      State::AddBias(r, table.Row<float>(place.head) + first, args_.bias_factor, scores);
    }
  }

  __device__ __forceinline__ void AddTile(int tile, State& state) const {
    typename State::Scores scores = {};
    const int stage = IsInt8() ? 0 : tile;
    State::Score(Base::Queries(), Base::Keys(stage), scores);
    const bool has_exponents = HasExponents(tile);
    const int32_t* of_values = Scales(tile) + kThreads / 2;
    if (has_exponents) {
      State::WithExponents(Scales(tile), scores, [](int /*r*/, float& score, int exponent) {
        score *= PowerOfTwo(exponent);
      });
      SARDINE_UNROLL
      for (int r = 0; r < State::kOwnRows; ++r) {
        State::Multiply(r, PowerOfTwo(Load(QueryExponents() + 8 * r + Lane() / 4)), scores);
      }
    }
    if (Dim <= kMaxBiasedDim && args_.distance_bias.data != nullptr) AddBias(tile, scores);
    if (args_.tanh_scale != 0) State::Cap(args_.tanh_scale, scores);
    if (has_exponents) {
      State::WithExponents(of_values, scores, [this](int /*r*/, float& score, int exponent) {
        score = fmaf(score, args_.scale, static_cast<float>(exponent));
      });
    }
    if (const Range full = Load(&task_->work.full); tile < full.begin || tile >= full.end) {
      const AttentionWork work = Load(&task_->work);
      SARDINE_UNROLL
      for (int r = 0; r < State::kOwnRows; ++r) {
        const Range visible =
            args_.mask.Visible(work.position + Base::PlaceOf(r).query, work.key_length);
        State::Hide(r, {visible.begin - tile * kKeys, visible.end - tile * kKeys}, scores);
      }
    }
    state.Soften(has_exponents ? 1 : args_.scale, IsScaled() ? kHeadroom : 0, scores);
    if (has_exponents) {
      state.AddToSums(scores, of_values);
    } else {
      state.AddToSums(scores);
    }
    state.Accumulate(scores, Base::Values(stage));
  }

  __device__ __forceinline__ void Write(State& state) const {
    const AttentionWork work = Load(&task_->work);
    const int column = Base::FirstValue() + Lane() % 4 * 2;
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) {
      const auto place = Base::PlaceOf(r);
      if (place.query >= work.queries) continue;
      if (const SpreadRow* spread = Spread(); spread != nullptr) {
        const int slot = Load(spread + place.query).SlotOf(work.tiles.begin / kSplitTiles);
        const int heads = args_.group * args_.Groups();
        float* to = args_.slots + slot * SlotSize(heads, Dim) + SlotSize(place.head, Dim);
        SARDINE_UNROLL
        for (int s = 0; s < State::kValues / 8; ++s)
          Store(As<float2>(to + 8 * s + column), state.Pair(r, s));
        if (column == 0) Store(As<float2>(to + ValueDimOf(Dim)), {state.max[r], state.sum[r]});
        continue;
      }
      Base::WriteRow(state, r, work.row + place.query, place.head,
                     FinalScale(args_, place.head, state.max[r], state.sum[r]));
    }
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

// A band's runs are neighbours, and at most one of them is full.
__device__ __forceinline__ AttentionWork WorkOf(const DevicePlan& plan, int index,
                                                const AttentionWork* planned) {
  const plan::QueryTile tile = Load(plan.tiles + index);
  AttentionWork work = Load(planned + tile.sequence).Part(tile.queries);
  for (int i = tile.runs.begin; i < tile.runs.end; ++i) {
    const plan::KeyRun run = Load(plan.runs + i);
    if (i == tile.runs.begin) work.tiles.begin = run.tiles.begin;
    work.tiles.end = run.tiles.end;
    if (run.full) work.full = run.tiles;
  }
  return work;
}

// Works come dearest first, and are dealt out forwards and backwards in turn so that the blocks
// finish together. When none is left, the task has no queries.
template <int Dim, int Parked>
__device__ __forceinline__ Task TaskOf(const AttentionArgs& args, const StepData& step, Cursor at) {
  const AttentionStep lists = Load(at.lists);
  const unsigned place = at.round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const auto turn = static_cast<int>(at.round * gridDim.x + place);
  const int index = turn / args.Groups();
  const int group = turn % args.Groups();
  if (index >= (args.plan.size > 0 ? args.plan.size : lists.decodes.size)) return {};
  const AttentionWork work = args.plan.size > 0 ? WorkOf(args.plan, index, lists.planned.In(step))
                                                : Load(lists.decodes.In(step) + index);
  return {work,
          work.Seen(args.mask),
          group * args.group,
          args.group,
          As<float4>(args.totals) + blockIdx.x * Parked * kThreads,
          lists.pages.In(step) + work.first_page,
          args.kv.Key(0, group / args.slices, 0, Dim),
          work.spread < 0 ? nullptr : lists.spread.In(step) + work.spread};
}

// What the registers are divided for. At the larger head sizes, an H100's multiprocessor holds two
// prefill blocks or three of decode. With many rows, or less shared memory, it holds fewer.
constexpr int BlocksAtOnce(int dim, int bands) { return dim <= 128 && bands == 1 ? 3 : 2; }

// The grid does not depend on the lengths, so a graph can replay it.
template <DType Type, int Dim, int Bands>
__global__ void __launch_bounds__(kThreads, BlocksAtOnce(Dim, Bands))
    AttendKernel(AttentionArgs args, StepData step) {
  constexpr int kParked = SoftmaxState<Type, Dim, Bands>::kParked;
  Tasks* tasks = As<Tasks>(SharedMemory());
  if (Thread() == 0) Store(&tasks->next, {args.step.In(step), 0});
  for (Task* task = tasks->two;; task = task == tasks->two ? task + 1 : tasks->two) {
    if (Thread() == 0) {
      const Cursor at = Load(&tasks->next);
      Store(task, TaskOf<Dim, kParked>(args, step, at));
      Store(&tasks->next.round, at.round + 1);
    }
    __syncthreads();  // Also, all are done with the last task's tiles.
    if (Load(&task->work.queries) == 0) return;
    PlainBlock<Type, Dim, Bands>(args, task).Run();
  }
}

// A thread for each pair of outputs.
__global__ void FoldKernel(AttentionArgs args, StepData step) {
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
              Scaled(total, FinalScale(args, column / head_dim, max, sum)));
  }
}

template <DType Type, int Dim, int Bands>
LaunchPtr WithBands(const AttentionArgs& args, int rows, int multiprocessors) {
  using B = PlainBlock<Type, Dim, Bands>;
  constexpr int kAtOnce = BlocksAtOnce(Dim, Bands);
  static_assert(kAtOnce * kThreads * B::State::kParked * 4 <= kTotalsPerMultiprocessor);
  return MakeLaunch(AttendKernel<Type, Dim, Bands>,
                    {{multiprocessors, 1, 1},
                     kThreads,
                     B::SharedBytes(rows),
                     B::SharedBytes(kWarps / WarpsPerBand(Dim) * B::kWarpRows),
                     kAtOnce},
                    args);
}

struct MakePlain {
  static constexpr bool kTakesWideHeads = true;

  template <DType Type, int Dim>
  static LaunchPtr With(const AttentionArgs& args, int multiprocessors) {
    if (args.plan.size == 0)
      return WithBands<Type, Dim, 1>(args, args.decode_rows, multiprocessors);
    constexpr int kRows = PrefillRowsOf(Dim);
    return WithBands<Type, Dim, kRows * WarpsPerBand(Dim) / (16 * kWarps)>(args, kRows,
                                                                           multiprocessors);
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
