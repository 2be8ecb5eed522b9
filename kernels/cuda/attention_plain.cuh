// The plain variant's arithmetic between the two products, and how its blocks share out the work.
// The portable kernel and Hopper's both have them.
//
// Over scaled16 and int8, queries, keys and values have exponents. Those of a query and a key scale
// their score. A value's is added to its score in base 2, before the largest is taken, so its
// weight has the scale in it and still fits f16. The sum of the weights, in f32, takes it out
// again.
#pragma once

#include <numbers>

#include "kernels/cuda/attention_rows.cuh"

namespace sardine::kernels::gpu::attention {

// Where values have scales, weights go up to 2^15. A huge value needs its weight's precision even
// when that is tiny, and from 2^-14 down f16 loses it.
constexpr float kHeadroom = 15;

// What a row's weighted values are multiplied by in the end.
__device__ __forceinline__ float FinalScale(const AttentionArgs& args, int head, float max,
                                            float sum) {
  if (args.sinks == nullptr) return InverseOf(sum);
  return InverseOf(sum + Exp2(fmaf(Load(args.sinks + head), std::numbers::log2e_v<float>, -max)));
}

// In shared memory: for each key of a tile, for each value, and for each of the warp's rows.
struct Exponents {
  const int32_t* keys;
  const int32_t* values;
  const int32_t* queries;
};

// `Base` is a WarpRows. Only one that is `Biased` adds a bias by distance.
template <typename Base, bool Biased>
class PlainRows : public Base {
 public:
  using Base::Base;
  using Base::kKeys;
  using State = typename Base::State;

 protected:
  using Base::args_;
  using Base::task_;

  static constexpr int kSplitTiles = kSplitKeys / kKeys;

  __device__ __forceinline__ bool IsScaled() const {
    return State::kType == DType::kF16 && HasScales(args_.kv.dtype);
  }

  __device__ __forceinline__ float4* Totals() const {
    return Load(&task_->totals) + Warp() * State::kParked * kWarpSize + Lane();
  }

  __device__ __forceinline__ const SpreadRow* Spread() const {
    return State::kOwnRows == 2 ? Load(&task_->spread) : nullptr;
  }

  __device__ __forceinline__ Range Tiles() const { return Load(&task_->work.tiles); }

  // Gives the factor that brings own row r within f16, and keeps its exponent.
  __device__ __forceinline__ float ScaleQuery(int r, float largest, int32_t* exponents) const {
    if (!IsScaled()) return 1;
    const int exponent = ExponentOf(ReduceLanes<4>(largest, Larger()));
    if (Lane() % 4 == 0) Store(exponents + 8 * r + Lane() / 4, exponent);
    return PowerOfTwo(-exponent);
  }

  // Turns a tile's scores into weights, and adds them to the sums. See SoftmaxState::Soften.
  template <typename RescaleValues>
  __device__ __forceinline__ void Weigh(int tile, bool has_exponents, Exponents exponents,
                                        State& state, typename State::Scores& scores,
                                        RescaleValues rescale_values) const {
    if (has_exponents) {
      State::WithExponents(exponents.keys, scores, [](int /*r*/, float& score, int exponent) {
        score *= PowerOfTwo(exponent);
      });
      SARDINE_UNROLL
      for (int r = 0; r < State::kOwnRows; ++r) {
        State::Multiply(r, PowerOfTwo(Load(exponents.queries + 8 * r + Lane() / 4)), scores);
      }
    }
    if (Biased && args_.distance_bias.data != nullptr) AddBias(tile, scores);
    if (args_.tanh_scale != 0) State::Cap(args_.tanh_scale, scores);
    if (has_exponents) {
      State::WithExponents(exponents.values, scores, [this](int /*r*/, float& score, int exponent) {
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
    state.Soften(has_exponents ? 1 : args_.scale, IsScaled() ? kHeadroom : 0, scores,
                 rescale_values);
    if (has_exponents) {
      state.AddToSums(scores, exponents.values);
    } else {
      state.AddToSums(scores);
    }
  }

  // `dim` is the cache's, which may be less than the kernel's.
  __device__ __forceinline__ void Write(State& state, int dim) const {
    const AttentionWork work = Load(&task_->work);
    const int column = Base::FirstValue() + Lane() % 4 * 2;
    SARDINE_UNROLL
    for (int r = 0; r < State::kOwnRows; ++r) {
      const auto place = Base::PlaceOf(r);
      if (place.query >= work.queries) continue;
      if (const SpreadRow* spread = Spread(); spread != nullptr) {
        const int slot = Load(spread + place.query).SlotOf(work.tiles.begin / kSplitTiles);
        const int heads = args_.group * args_.Groups();
        float* to = args_.slots + slot * SlotSize(heads, dim) + SlotSize(place.head, dim);
        SARDINE_UNROLL
        for (int s = 0; s < State::kValues / 8; ++s) {
          if (8 * s < dim) Store(As<float2>(to + 8 * s + column), state.Pair(r, s));
        }
        if (column == 0) Store(As<float2>(to + ValueDimOf(dim)), {state.max[r], state.sum[r]});
        continue;
      }
      Base::WriteRow(state, r, work.row + place.query, place.head,
                     FinalScale(args_, place.head, state.max[r], state.sum[r]));
    }
  }

 private:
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
};

struct Cursor {
  const AttentionStep* lists;
  unsigned round;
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
// finish together. When none is left, the task has no queries. `dim` is the cache's, and a block
// has `parked` of the totals.
__device__ __forceinline__ Task TaskOf(const AttentionArgs& args, const StepData& step, Cursor at,
                                       int dim, int parked) {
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
          As<float4>(args.totals) + blockIdx.x * parked,
          lists.pages.In(step) + work.first_page,
          args.kv.Key(0, group / args.slices, 0, dim),
          work.spread < 0 ? nullptr : lists.spread.In(step) + work.spread};
}

}  // namespace sardine::kernels::gpu::attention
