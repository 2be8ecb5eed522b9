// The general variant of attention: any plan, and every term of the operator behind a switch.
#include "kernels/cuda/attention_general.h"

#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/kernel_launch.cuh"

namespace sardine::kernels::gpu {
namespace {

using attention::kThreads;

struct GeneralTask {
  attention::Task task;
  plan::QueryTile tile;
  int32_t sequence;
  int32_t first_row;  // Of the sequence.
  int32_t offset;     // Its first query's position.
  float scale;        // Of scores, in base 2.
  float value_scale;
};
static_assert(sizeof(GeneralTask) <= attention::kTasksBytes);

__device__ __forceinline__ float ValueOf(const plan::PerHead& term, float absent, int sequence,
                                         int head) {
  return term.data == nullptr ? absent : Load(term.At(sequence, head));
}

__device__ __forceinline__ int32_t InOrder(const int32_t* order, int32_t place) {
  return order == nullptr ? place : Load(order + place);
}

template <DType Type, int Dim>
class GeneralBlock : public attention::Block<Type, Dim, 1> {
  using Base = attention::Block<Type, Dim, 1>;
  using State = typename Base::State;
  using Scores = typename State::Scores;
  using Base::kKeys;

 public:
  __device__ __forceinline__ GeneralBlock(const GeneralArgs& args, const GeneralTask* task)
      : Base(args.common, &task->task), general_(args), own_(task) {}

  __device__ __forceinline__ void Run() {
    const bool has_rows = Base::HasRows();
    Cursor at = StartOf(Load(&own_->tile.runs.begin));
    if (at.valid) Base::Fetch(0, PagesOf(at));
    if (has_rows) Base::StageQueries(nullptr, [](int /*r*/, float /*largest*/) { return 1.0F; });
    State state;
    state.Clear();
    for (int stage = 0; at.valid; ++stage) {
      const Cursor next = After(at);
      const auto pages = PagesOf(next);  // These arrive during the wait.
      WaitForCopies<0>();
      __syncthreads();  // This tile has arrived for all, and all are done with the one before.
      if (next.valid) Base::Fetch(stage + 1, pages);
      if (has_rows) AddTile(at, stage, state);
      at = next;
    }
    if (has_rows) Write(state);
  }

 private:
  struct Cursor {
    bool valid;
    int index;  // Of the run.
    plan::KeyRun run;
    int tile;
  };

  // One of this lane's rows. Bit 8 * strip + column of `visible` is for that one of its scores.
  struct Row {
    int query;
    int head;
    uint64_t visible;
  };

  __device__ __forceinline__ Cursor StartOf(int index) const {
    if (index >= Load(&own_->tile.runs.end)) return {};
    const plan::KeyRun run = Load(general_.common.plan.runs + index);
    return {true, index, run, run.tiles.begin};
  }

  __device__ __forceinline__ Cursor After(Cursor at) const {
    return ++at.tile < at.run.tiles.end ? at : StartOf(at.index + 1);
  }

  // Word 0 is for all of the task's queries, and the others for one each. `band` is what those see
  // if the mask is a band.
  __device__ __forceinline__ uint64_t Cells(const Cursor& at, int word, Range band) const {
    if (at.run.full) return ~uint64_t{0};
    if (general_.cells == nullptr) return BitsOf(band.From(at.tile * kKeys));
    return Load(general_.cells + at.run.CellsOf(at.tile, Load(&own_->task.work.queries)) + word);
  }

  __device__ __forceinline__ auto PagesOf(const Cursor& at) const {
    const uint64_t seen = at.valid ? Cells(at, 0, Load(&own_->task.seen)) : 0;
    return Base::PagesOf(at.tile, [seen](int key) { return (seen >> key % kKeys & 1) != 0; });
  }

  __device__ __forceinline__ int QueryOf(int own_query) const {
    return InOrder(general_.query_order, Load(&own_->tile.queries.begin) + own_query);
  }

  __device__ __forceinline__ Row RowOf(const Cursor& at, int r) const {
    const auto place = Base::PlaceOf(r);
    const AttentionWork work = Load(&own_->task.work);
    if (place.query >= work.queries) return {0, place.head, 0};
    const Range band = general_.common.mask.Visible(work.position + place.query, work.key_length);
    return {QueryOf(place.query), place.head, Cells(at, 1 + place.query, band) >> Lane() % 4 * 2};
  }

  // Of this lane's score number i.
  static constexpr int BitOf(int i) { return i / 2 * 8 + i % 2; }
  __device__ __forceinline__ int KeyOf(const Cursor& at, int i) const {
    return InOrder(general_.key_order, at.tile * kKeys + BitOf(i) + Lane() % 4 * 2);
  }

  __device__ __forceinline__ void ChangeScores(const Cursor& at, const Row& row, int r,
                                               Scores& scores) const {
    const plan::Terms& terms = general_.terms;
    const int sequence = Load(&own_->sequence);
    const float scale = Load(&own_->scale);
    const float cap = terms.softcap * kLog2E;
    const float slope = ValueOf(terms.slopes, 0, sequence, row.head) * kLog2E;
    const int position = Load(&own_->offset) + row.query;
    const std::byte* biases = terms.bias.Row(sequence, row.head, row.query);
    SARDINE_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) {
      float& score = State::At(scores, r, i / 2, i % 2);
      if ((row.visible >> BitOf(i) & 1) == 0) {
        score = -kInfinity;
        continue;
      }
      score *= scale;
      if (cap > 0) score = cap * tanhf(score / cap);
      if (terms.bias.data == nullptr && terms.slopes.data == nullptr) continue;
      const int key = KeyOf(at, i);
      if (terms.bias.data != nullptr) {
        score += plan::ToBase2(LoadAs(terms.bias.dtype, biases + key * terms.bias.key_stride));
      }
      score = fmaf(-slope, fabsf(static_cast<float>(position - key)), score);
    }
  }

  static __device__ __forceinline__ float LoadAs(DType dtype, const std::byte* from) {
    if (dtype == DType::kF32) return Load(reinterpret_cast<const float*>(from));
    return Widen16(dtype, Load(reinterpret_cast<const uint16_t*>(from)));
  }

  // The draws are made in a loop of their own, so that Philox is compiled once and not per score.
  __device__ __forceinline__ void Drop(const Cursor& at, const Row& row, int r,
                                       Scores& weights) const {
    const plan::DropoutDraws& draws = general_.terms.dropout;
    uint32_t kept = 0;
    plan::DropoutDraws::Block block = {};
    SARDINE_KEEP_LOOP
    for (int i = 0, drawn = -1; i < kKeys / 4; ++i) {
      if ((row.visible >> BitOf(i) & 1) == 0) continue;
      const int key = KeyOf(at, i);
      if (key / plan::DropoutDraws::kKeysPerBlock != drawn) {
        drawn = key / plan::DropoutDraws::kKeysPerBlock;
        block = draws.BlockOf(Load(&own_->sequence), row.head, row.query, key);
      }
      kept |= (draws.Keeps(block, key) ? 1U : 0U) << i;
    }
    SARDINE_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) {
      if ((kept >> i & 1) == 0) State::At(weights, r, i / 2, i % 2) = 0;
    }
  }

  __device__ __forceinline__ void AddTile(const Cursor& at, int stage, State& state) const {
    Scores scores = {};
    State::Score(Base::Queries(), Base::Keys(stage), scores);
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) ChangeScores(at, RowOf(at, r), r, scores);
    state.Soften(1, 0, scores, [&state](int r, float factor) { state.Rescale(r, factor); });
    state.AddToSums(scores);
    if (general_.terms.dropout.threshold != 0) {
      SARDINE_UNROLL
      for (int r = 0; r < State::kOwnRows; ++r) Drop(at, RowOf(at, r), r, scores);
    }
    state.Accumulate(scores, Base::Values(stage));
  }

  __device__ __forceinline__ void Write(State& state) const {
    state.EndSplit();
    const AttentionWork work = Load(&own_->task.work);
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) {
      const auto place = Base::PlaceOf(r);
      if (place.query >= work.queries) continue;
      const float sink =
          ValueOf(general_.terms.sinks, -kInfinity, Load(&own_->sequence), place.head);
      const plan::RowTotal total(state.max[r], state.sum[r], sink);
      Base::WriteRow(state, r, work.row + place.query, place.head,
                     total.Scale() * Load(&own_->value_scale));
      Base::WriteLse(total, Load(&own_->first_row) + QueryOf(place.query), place.head);
    }
  }

  const GeneralArgs& general_;
  const GeneralTask* own_;
};

__device__ __forceinline__ GeneralTask TaskOf(const GeneralArgs& args, int dim) {
  const AttentionArgs& common = args.common;
  const plan::QueryTile tile = Load(common.plan.tiles + args.grid.TileOf(blockIdx.x));
  const int32_t sequence = args.grid.SequenceOf(blockIdx.x, tile);
  const int32_t head = args.grid.FirstHeadOf(blockIdx.x, tile);
  const int32_t kv_head = head / (args.heads / common.kv.kv_heads);
  const AttentionWork whole = Load(args.sequences + sequence);
  const AttentionWork work = whole.Part(tile.queries);
  const plan::Terms& terms = args.terms;
  const float scale = terms.scale * ValueOf(terms.q_scale, 1, sequence, kv_head) *
                      ValueOf(terms.k_scale, 1, sequence, kv_head);
  return {{work, work.Seen(common.mask), head, common.group, nullptr, args.pages + work.first_page,
           common.kv.Key(0, kv_head, 0, dim)},
          tile,
          sequence,
          whole.row,
          whole.position,
          scale * kLog2E,
          terms.kept_scale * ValueOf(terms.v_scale, 1, sequence, kv_head)};
}

// A block for each task. The dearest come first.
template <DType Type, int Dim>
__global__ void __launch_bounds__(kThreads, 2) GeneralKernel(GeneralArgs args, StepData /*step*/) {
  AwaitEarlierKernels();
  GeneralTask* task = As<GeneralTask>(SharedMemory());
  if (Thread() == 0) Store(task, TaskOf(args, Dim));
  __syncthreads();
  GeneralBlock<Type, Dim>(args, task).Run();
}

struct MakeGeneral {
  static constexpr bool kTakesWideHeads = false;

  template <DType Type, int Dim>
  static LaunchPtr With(const GeneralArgs& args) {
    static_assert(kGeneralRows == 16 * attention::kWarps);
    const int shared_bytes = GeneralBlock<Type, Dim>::SharedBytes(kGeneralRows);
    return MakeLaunch(GeneralKernel<Type, Dim>,
                      {{static_cast<int>(args.grid.size()), 1, 1}, kThreads, shared_bytes}, args);
  }
};

}  // namespace

LaunchPtr AttendGeneral(const GeneralArgs& args) {
  return attention::ForKernelOf<MakeGeneral>(args.common.kv, args);
}

}  // namespace sardine::kernels::gpu
