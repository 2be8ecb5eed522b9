// Attention over paged keys and values. Prefill and decode run this same code, with two bands of
// rows to a warp or one, so a row is built by the same steps in both.
#include <array>

#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/softmax_state.cuh"

namespace sardine::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

// One work for one KV head. It waits in shared memory and is read afresh where it is needed, since
// the main loop has no registers to spare.
struct Task {
  AttentionWork work;
  Range seen;  // The keys that any of its rows sees.
  int32_t first_head;
  int32_t group;
  float4* totals;  // The block's.
  const int32_t* pages;
  const uint16_t* keys;  // Of page 0.
};

struct Cursor {
  const AttentionStep* lists;
  unsigned round;
};

// The next task is written while some warps may still read the last.
struct Tasks {
  Task two[2];
  Cursor next;
};

// Shared memory holds the tasks, two stages of keys and values, and then the queries.
constexpr int kTasksBytes = 256;
static_assert(sizeof(Tasks) <= kTasksBytes);

template <DType Type, int Dim, int Bands>
class Block {
 public:
  using State = SoftmaxState<Type, Dim, Bands>;
  using Tile = typename State::Tile;
  static constexpr int kKeys = State::kKeys;
  static constexpr int kWarpRows = 16 * Bands;

  static constexpr int SharedBytes(int rows) {
    return kTasksBytes + 4 * Tile::kBytes + RoundUp(rows, kWarpRows) * Dim * 2;
  }

  __device__ __forceinline__ Block(const AttentionArgs& args, const Task* task)
      : args_(args), task_(task) {}

  __device__ __forceinline__ void Run() {
    constexpr int kSplitTiles = kSplitKeys / kKeys;
    const bool has_rows = Warp() * kWarpRows < Load(&task_->work.queries) * args_.group;
    Fetch(Tiles().begin, PagesOf(Tiles().begin));
    if (has_rows) StageQueries();
    State state;
    state.Clear();
    for (int tile = Tiles().begin; tile < Tiles().end; ++tile) {
      const Pages next = PagesOf(tile + 1);  // These arrive during the wait.
      WaitForCopies<0>();
      __syncthreads();  // This tile has arrived for all, and all are done with the one before.
      Fetch(tile + 1, next);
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
  }

 private:
  static constexpr int kRowsAtOnce = kThreads / Tile::kSpanChunks;
  static constexpr int kPasses = kKeys / kRowsAtOnce;
  using Pages = std::array<int32_t, kPasses>;

  static __device__ __forceinline__ Tile Keys(int tile) {
    return {SharedMemory() + kTasksBytes + (tile & 1) * 2 * Tile::kBytes};
  }
  static __device__ __forceinline__ Tile Values(int tile) {
    return {Keys(tile).data + Tile::kBytes};
  }
  static __device__ __forceinline__ uint4* Queries() {
    return As<uint4>(SharedMemory() + SharedBytes(0) + Warp() * kWarpRows * Dim * 2) + Lane();
  }
  __device__ __forceinline__ float4* Totals() const {
    return Load(&task_->totals) + Warp() * State::kParked * kWarpSize + Lane();
  }

  __device__ __forceinline__ Range Tiles() const { return Load(&task_->work.tiles); }

  struct Place {
    int query;  // Past the work's for a row that only fills the tile.
    int head;
  };
  __device__ __forceinline__ Place PlaceOf(int own_row) const {
    const unsigned row = Warp() * kWarpRows + 8 * own_row + Lane() / 4;
    const unsigned group = Load(&task_->group);
    return {static_cast<int>(row / group),
            Load(&task_->first_head) + static_cast<int>(row % group)};
  }

  // For each key that this thread copies, its page, or -1 if no row sees it.
  __device__ __forceinline__ Pages PagesOf(int tile) const {
    const Range seen = Load(&task_->seen);
    const auto row = static_cast<int>(threadIdx.x / Tile::kSpanChunks);
    const int32_t* table = Load(&task_->pages) + tile * (kKeys / kPageTokens) + row / kPageTokens;
    Pages pages;
    SARDINE_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int key = tile * kKeys + pass * kRowsAtOnce + row;
      const bool valid = key >= seen.begin && key < seen.end;
      pages[pass] = valid ? Load(table + pass * kRowsAtOnce / kPageTokens) : -1;
    }
    return pages;
  }

  // Keys that no row sees are not read, and become zeros: their slots may hold anything, and mma
  // would turn a weight of 0 times NaN into NaN.
  __device__ __forceinline__ void Fetch(int tile, const Pages& pages) const {
    if (tile >= Tiles().end) return;
    const unsigned row = threadIdx.x / Tile::kSpanChunks;
    const unsigned chunk = threadIdx.x % Tile::kSpanChunks;
    const uint16_t* first = Load(&task_->keys) + (row % kPageTokens * Dim + chunk * kChunk);
    SARDINE_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool valid = pages[pass] >= 0;
      const uint16_t* from = first + int64_t{valid ? pages[pass] : 0} * args_.kv.page_size;
      SARDINE_UNROLL
      for (int d = 0; d < Dim; d += Tile::kSpan) {
        CopyAsync(Keys(tile).At(pass * kRowsAtOnce, d, row, chunk), from + d, valid);
        CopyAsync(Values(tile).At(pass * kRowsAtOnce, d, row, chunk), from + kPageTokens * Dim + d,
                  valid);
      }
    }
    CommitCopies();
  }

  // Each lane keeps its own part of the first operands, so no barrier is needed.
  __device__ __forceinline__ void StageQueries() const {
    const AttentionWork work = Load(&task_->work);
    const int head_dim = args_.kv.head_dim;
    SARDINE_UNROLL
    for (int b = 0; b < Bands; ++b) {
      uint32_t pairs[2][Dim / 8];
      SARDINE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Place place = PlaceOf(2 * b + half);
        uint16_t* from = args_.queries.Row<uint16_t>(work.row + place.query);
        SARDINE_UNROLL
        for (int strip = 0; strip < Dim / 8; ++strip) {
          const int d = strip * 8 + Lane() % 4 * 2;
          const bool valid = place.query < work.queries && d < head_dim;
          pairs[half][strip] = valid ? Load(As<uint32_t>(from + place.head * head_dim + d)) : 0;
        }
      }
      const auto convert = [&](int half, int strip) {
        const float2 pair = Unpack(args_.queries.dtype, pairs[half][strip]);
        return Pack<Type>(pair.x, pair.y);
      };
      SARDINE_UNROLL
      for (int s = 0; s < Dim / 8; s += 2) {
        Store(Queries() + (s / 2 * Bands + b) * kWarpSize,
              {convert(0, s), convert(1, s), convert(0, s + 1), convert(1, s + 1)});
      }
    }
  }

  __device__ __forceinline__ void AddTile(int tile, State& state) const {
    typename State::Scores scores = {};
    State::Score(Queries(), Keys(tile), scores);
    if (const Range full = Load(&task_->work.full); tile < full.begin || tile >= full.end) {
      const AttentionWork work = Load(&task_->work);
      SARDINE_UNROLL
      for (int r = 0; r < State::kOwnRows; ++r) {
        const Range visible = args_.mask.Visible(work.position + PlaceOf(r).query, work.key_length);
        State::Hide(r, {visible.begin - tile * kKeys, visible.end - tile * kKeys}, scores);
      }
    }
    state.Soften(args_.scale, scores);
    state.Accumulate(scores, Values(tile));
  }

  __device__ __forceinline__ void Write(State& state) const {
    const AttentionWork work = Load(&task_->work);
    const int head_dim = args_.kv.head_dim;
    const int column = Lane() % 4 * 2;
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) {
      const Place place = PlaceOf(r);
      if (place.query >= work.queries) continue;
      if (Bands == 1 && work.slot >= 0) {
        const int heads = args_.group * args_.kv.kv_heads;
        float* to = args_.slots + work.slot * SlotSize(heads, Dim) + SlotSize(place.head, Dim);
        SARDINE_UNROLL
        for (int s = 0; s < Dim / 8; ++s) Store(As<float2>(to + 8 * s + column), state.Pair(r, s));
        if (column == 0) Store(As<float2>(to + Dim), {state.max[r], state.sum[r]});
        continue;
      }
      uint16_t* to = args_.out.Row<uint16_t>(work.row + place.query) + place.head * head_dim;
      SARDINE_UNROLL
      for (int s = 0; s < Dim / 8; ++s) {
        const float2 pair = Normalized(state.Pair(r, s), state.sum[r]);
        if (8 * s + column >= head_dim) continue;
        Store(As<uint32_t>(to + 8 * s + column), PackAs(args_.out.dtype, pair.x, pair.y));
      }
    }
  }

  const AttentionArgs& args_;
  const Task* task_;
};

// A band's runs are neighbours, and at most one of them is full.
__device__ __forceinline__ AttentionWork WorkOf(const DevicePlan& plan, int index,
                                                const AttentionWork* planned) {
  const QueryTile tile = Load(plan.tiles + index);
  AttentionWork work = Load(planned + tile.sequence);
  work.row += tile.queries.begin;
  work.position += tile.queries.begin;
  work.queries = tile.queries.size();
  for (int i = tile.runs.begin; i < tile.runs.end; ++i) {
    const KeyRun run = Load(plan.runs + i);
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
  const int index = turn / args.kv.kv_heads;
  const int kv_head = turn % args.kv.kv_heads;
  if (index >= (args.plan.size > 0 ? args.plan.size : lists.decodes.size)) return {};
  const AttentionWork work = args.plan.size > 0 ? WorkOf(args.plan, index, lists.planned.In(step))
                                                : Load(lists.decodes.In(step) + index);
  return {work,
          {args.mask.Visible(work.position, work.key_length).begin,
           args.mask.Visible(work.position + work.queries - 1, work.key_length).end},
          kv_head * args.group,
          args.group,
          As<float4>(args.totals) + blockIdx.x * Parked * kThreads,
          lists.pages.In(step) + work.first_page,
          args.kv.Key(0, kv_head, 0, Dim)};
}

// At the larger head sizes, an H100's multiprocessor holds two prefill blocks or three of decode.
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
    Block<Type, Dim, Bands>(args, task).Run();
  }
}

// A thread for each pair of outputs.
__global__ void FoldKernel(AttentionArgs args, StepData step) {
  const Varying<SpreadRow> spread = Load(&args.step.In(step)->spread);
  const int head_dim = args.kv.head_dim;
  const int64_t slot_size = SlotSize(args.group * args.kv.kv_heads, head_dim);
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
      float* split = args.slots + slot * slot_size + SlotSize(column / head_dim, head_dim);
      const float2 values = Load(As<float2>(split + column % head_dim));
      const float2 max_and_sum = Load(As<float2>(split + KernelDim(head_dim)));
      const Fold fold(max, max_and_sum.x);
      max = fold.max();
      sum = fold(sum, max_and_sum.y);
      total = {fold(total.x, values.x), fold(total.y, values.y)};
    }
    StorePair(args.out, row.row, column, Normalized(total, sum));
  }
}

template <DType Type, int Dim, int Bands>
LaunchPtr WithBands(const AttentionArgs& args, int rows, int multiprocessors) {
  using B = Block<Type, Dim, Bands>;
  constexpr int kAtOnce = BlocksAtOnce(Dim, Bands);
  static_assert(kAtOnce * kThreads * B::State::kParked * 4 <= kTotalsPerMultiprocessor);
  return MakeLaunch(AttendKernel<Type, Dim, Bands>,
                    {{kAtOnce * multiprocessors, 1, 1}, kThreads, B::SharedBytes(rows)}, args);
}

template <DType Type, int Dim>
LaunchPtr WithDim(const AttentionArgs& args, int multiprocessors) {
  if (args.plan.size == 0) return WithBands<Type, Dim, 1>(args, args.group, multiprocessors);
  constexpr int kRows = PrefillRowsOf(Dim);
  return WithBands<Type, Dim, kRows / (16 * kWarps)>(args, kRows, multiprocessors);
}

template <DType Type>
LaunchPtr WithType(const AttentionArgs& args, int multiprocessors) {
  switch (KernelDim(args.kv.head_dim)) {
    case 32:
      return WithDim<Type, 32>(args, multiprocessors);
    case 64:
      return WithDim<Type, 64>(args, multiprocessors);
    case 96:
      return WithDim<Type, 96>(args, multiprocessors);
    case 128:
      return WithDim<Type, 128>(args, multiprocessors);
    default:
      return WithDim<Type, kMaxHeadDim>(args, multiprocessors);
  }
}

}  // namespace

LaunchPtr Attend(const AttentionArgs& args, int multiprocessors) {
  return args.kv.dtype == DType::kBf16 ? WithType<DType::kBf16>(args, multiprocessors)
                                       : WithType<DType::kF16>(args, multiprocessors);
}

LaunchPtr FoldSpreadRows(const AttentionArgs& args, int multiprocessors) {
  return MakeLaunch(FoldKernel, {{4 * multiprocessors, 1, 1}, kThreads}, args);
}

}  // namespace sardine::gpu
