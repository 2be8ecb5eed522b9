// The plain variant of attention for Hopper, arranged as FlashAttention-3's paper describes. The
// last warpgroup of a block only brings keys and values. Each of the others has 64 rows, and takes
// the softmax of one tile while the tensor cores add up the values of the one before. Where there
// are two, they take turns at the tensor cores as well.
//
// Decode runs the same kernel with one such warpgroup. Its rows are mostly padding, which costs
// less time than the keys take to arrive.
#include "kernels/cuda/hopper_attention.h"

#include "kernels/cuda/hopper/attention_producers.cuh"
#include "kernels/cuda/hopper/ptx_wgmma.cuh"
#include "kernels/cuda/kernel_launch.cuh"

namespace sardine::kernels::gpu {
namespace {

using attention::HopperArgs;
using attention::kWarps;
using attention::Stages;
using attention::Task;

// Named barriers. Each is the first of one for each consuming warpgroup.
constexpr int kQueriesBarrier = 1;
constexpr int kTurnBarrier = 3;

// Three warpgroups start with 168 registers a thread.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

__device__ __forceinline__ int Consumers() { return Threads() / kWarpgroupThreads - 1; }

// Through a shuffle, the compiler knows that a warp has one value, and so one set of descriptors.
__device__ __forceinline__ int Warpgroup() {
  return __shfl_sync(kAllLanes, Thread() / kWarpgroupThreads, 0);
}

// The second warpgroup passes the turn once more than it takes it, before it starts, and the first
// takes it once more when it has ended.
__device__ __forceinline__ void TakeTurn(int warpgroup) {
  if (Consumers() == 2) SyncThreads(kTurnBarrier + warpgroup, 2 * kWarpgroupThreads);
}
__device__ __forceinline__ void PassTurn(int warpgroup) {
  if (Consumers() == 2) ArriveThreads(kTurnBarrier + 1 - warpgroup, 2 * kWarpgroupThreads);
}

template <int Strips>
__device__ __forceinline__ auto& Flat(float (&band)[1][Strips][4]) {
  return reinterpret_cast<float (&)[4 * Strips]>(band);
}

template <DType Type, int Dim>
using ConsumerBase =
    attention::PlainRows<attention::WarpRows<SoftmaxState<Type, Dim, 1, 1, Stages<Dim>::kKeys>>,
                         /*Biased=*/false>;

// A warpgroup's part in one task.
template <DType Type, int Dim>
class Consumer : public ConsumerBase<Type, Dim> {
  using Base = ConsumerBase<Type, Dim>;
  using Base::kKeys;
  using Base::kSplitTiles;
  using Base::Tiles;
  using S = Stages<Dim>;

 public:
  using State = typename Base::State;

  __device__ __forceinline__ Consumer(const AttentionArgs& args, const Task* task, int warpgroup)
      : Base(args, task), warpgroup_(warpgroup) {}

  // `n` counts the block's tiles. A model's row always sees a key, so there is at least one.
  __device__ __forceinline__ void Run(unsigned& n) {
    StageQueries();
    state_.Clear();
    Stage().key_ring.AwaitFull(n);
    StartScores(n);
    WgmmaWait<0>(Flat(scores_));
    Stage().key_ring.Release(n);
    n = Afresh(n);
    Weigh(Tiles().begin, n);
    PackWeights();
    for (int tile = Tiles().begin + 1; tile < Tiles().end; ++tile) AddTile(tile, ++n);
    Stage().value_ring.AwaitFull(n);
    StartValues(n);
    WgmmaWait<0>(Flat(state_.values), weights_);
    Stage().value_ring.Release(n++);
    state_.EndSplit();
    FoldIntoTotal(Tiles().end - 1);
    Base::Write(state_, Base::args_.kv.Dim());
  }

 private:
  static __device__ __forceinline__ S& Stage() { return S::Get(); }
  static __device__ __forceinline__ int32_t* QueryExponents() {
    return Stage().query_exponents + Base::FirstRow();
  }

  __device__ __forceinline__ void StageQueries() const {
    const typename S::QueryTile tile = {Stage().queries[warpgroup_]};
    const auto keep = [tile](int /*band*/, int d, uint4 operand) {
      const uint32_t pairs[] = {operand.x, operand.y, operand.z, operand.w};
      SARDINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        std::byte* chunk = tile.At(Base::FirstRow() % 64 + i % 2 * 8, d + i / 2 * 8, Lane() / 4, 0);
        Store(As<uint32_t>(chunk) + Lane() % 4, pairs[i]);
      }
    };
    // All four warps are done with the last task's.
    SyncThreads(kQueriesBarrier + warpgroup_, kWarpgroupThreads);
    Base::ReadQueries(
        Base::Spread(),
        [this](int r, float largest) { return this->ScaleQuery(r, largest, QueryExponents()); },
        keep);
    FenceAsyncProxy();
    SyncThreads(kQueriesBarrier + warpgroup_, kWarpgroupThreads);
  }

  __device__ __forceinline__ void StartScores(unsigned n) {
    // Asked anew, or the descriptors of all its parts would stay in registers from tile to tile.
    const MatrixDescriptor queries = DescribeMatrix<Swizzle::k128>(Stage().queries[Warpgroup()]);
    const MatrixDescriptor keys = DescribeMatrix<Swizzle::k128>(Stage().keys[n % S::kTiles]);
    WgmmaFence(Flat(scores_));
    SARDINE_UNROLL
    for (int d = 0; d < Dim; d += 16) {
      const auto offset = [d](int rows) { return (d / 64 * rows * 64 + d % 64) * 2; };
      Wgmma<kWgmmaTypeOf<Type>>(Flat(scores_), queries + offset(64), keys + offset(kKeys), d > 0);
    }
    WgmmaCommit();
  }

  __device__ __forceinline__ void StartValues(unsigned n) {
    const MatrixDescriptor values =
        DescribeMatrix<Swizzle::k128>(Stage().values[n % S::kTiles], kKeys * 128);
    WgmmaFence(Flat(state_.values), weights_);
    SARDINE_UNROLL
    for (int key = 0; key < kKeys; key += 16) {
      Wgmma<kWgmmaTypeOf<Type>, true>(Flat(state_.values), weights_[key / 16], values + key * 128);
    }
    WgmmaCommit();
  }

  // An exponent of 0 changes no bit, so it does not matter which rows share `has_exponents`.
  __device__ __forceinline__ void Weigh(int tile, unsigned n) {
    const auto& exponents = Stage().exponents[n % S::kTiles];
    bool has_exponents = false;
    if (Base::IsScaled()) {
      Stage().exponent_ring.AwaitFull(n);
      has_exponents =
          __any_sync(kAllLanes, Load(&exponents.any) | Load(QueryExponents() + Lane() % 16)) != 0;
    }
    Base::Weigh(tile, has_exponents, {exponents.keys, exponents.values, QueryExponents()}, state_,
                scores_, [this](int r, float factor) { factors_[r] = factor; });
    if (Base::IsScaled()) Stage().exponent_ring.Release(n);
  }

  __device__ __forceinline__ void PackWeights() {
    SARDINE_UNROLL
    for (int key = 0; key < kKeys; key += 16) weights_[key / 16] = State::Operand(scores_, 0, key);
  }

  // Weighs this tile, and adds the values of the one before. Where a split ends between the two,
  // its largest scores and its sums are set aside until its values are whole.
  __device__ __forceinline__ void AddTile(int tile, unsigned n) {
    Stage().key_ring.AwaitFull(n);
    Stage().value_ring.AwaitFull(n - 1);
    TakeTurn(warpgroup_);
    StartScores(n);
    StartValues(n - 1);
    PassTurn(warpgroup_);
    WgmmaWait<1>(Flat(scores_));
    Stage().key_ring.Release(n);
    n = Afresh(n);
    const bool starts_split = tile % kSplitTiles == 0;
    float4 aside = {kNoScore, kNoScore, 0, 0};
    if (starts_split) {
      state_.EndSplit();
      SwapWith(aside);
    }
    Weigh(tile, n);
    // This returns at once, but ptxas cannot lift the next wait over its loop, as it would over the
    // exponentials. They would then not overlap the product.
    PinRegisters(Flat(scores_));
    Stage().value_ring.AwaitFull(n - 1);
    WgmmaWait<0>(Flat(state_.values), weights_);
    Stage().value_ring.Release(n - 1);
    PackWeights();
    PinRegisters(weights_);  // Folding needs the scores' registers.
    if (starts_split) {
      SwapWith(aside);
      FoldIntoTotal(tile - 1);
      state_.Park(Base::Totals());
      state_.Clear();
      SwapWith(aside);
    } else {
      SARDINE_UNROLL
      for (int r = 0; r < State::kOwnRows; ++r) state_.Rescale(r, factors_[r]);
    }
  }

  __device__ __forceinline__ void SwapWith(float4& other) {
    const float4 own = {state_.max[0], state_.max[1], state_.sum[0], state_.sum[1]};
    state_.max[0] = other.x;
    state_.max[1] = other.y;
    state_.sum[0] = other.z;
    state_.sum[1] = other.w;
    other = own;
  }

  // The state is that of the split that has this tile, and becomes that of all the splits so far.
  __device__ __forceinline__ void FoldIntoTotal(int tile) {
    if (tile / kSplitTiles > Tiles().begin / kSplitTiles) state_.FoldIntoParked(Base::Totals());
  }

  const int warpgroup_;
  State state_;
  typename State::Scores scores_;
  uint4 weights_[kKeys / 16];
  float factors_[State::kOwnRows];  // What the values have yet to be rescaled by.
};

constexpr int ThreadsFor(int rows) { return (rows / 64 + 1) * kWarpgroupThreads; }

// The grid does not depend on the lengths, so a graph can replay it.
template <DType Type, int Dim>
__global__ void __launch_bounds__(ThreadsFor(kHopperPrefillRows), 1)
    HopperAttentionKernel(const __grid_constant__ HopperArgs args, StepData step) {
  constexpr int kParked = Consumer<Type, Dim>::State::kParked * 2 * kHopperPrefillRows;
  static_assert(4 * kParked <= kTotalsPerMultiprocessor);
  auto& stages = Stages<Dim>::Get();
  if (Thread() == 0) {
    PrefetchMap(args.pages);
    PrefetchMap(args.slots);
    const int consuming_warps = kWarps * Consumers();
    stages.key_ring.Init(consuming_warps);
    stages.value_ring.Init(consuming_warps);
    stages.exponent_ring.Init(consuming_warps);
    stages.task_ring.Init(consuming_warps + kWarps - 1);
    FenceAsyncProxy();
  }
  __syncthreads();
  AwaitEarlierKernels();
  const int warpgroup = Warpgroup();
  if (warpgroup == Consumers()) {
    LowerRegisters<kProducerRegisters>();
    const int warp = Warp() % kWarps;
    if (warp < 2) {
      attention::ProduceTiles<Dim>(args, /*values=*/warp == 1);
    } else if (warp == 2) {
      attention::ProduceExponents<Dim>(args.common);
    } else {
      attention::ProduceTasks<Dim>(args.common, step, kParked);
    }
    return;
  }
  RaiseRegisters<kConsumerRegisters>();
  if (warpgroup == 1) PassTurn(warpgroup);
  unsigned n = 0;
  stages.ForEachTask(
      [&](const Task* task) { Consumer<Type, Dim>(args.common, task, warpgroup).Run(n); });
  if (warpgroup == 0) TakeTurn(warpgroup);
}

// The pool's size is not known here, and need not be: only the pages of tables are asked for.
absl::StatusOr<TensorMap> MapOf(const DeviceKv& kv, int slots) {
  const TensorAxis axes[] = {{kv.Dim(), 0, attention::kBoxColumns},
                             {int64_t{2} * kPageTokens, int64_t{2} * kv.Dim(), slots},
                             {kv.kv_heads, int64_t{2} * HeadPageSize(kv.dtype, kv.Dim()), 1},
                             {INT32_MAX, int64_t{2} * kv.page_size, 1}};
  return MakeTensorMap(kv.data, 2, axes, Swizzle::k128);
}

// The maps follow from the other arguments. They are made only when the kernel is enqueued, so a
// step that replays a graph makes none.
template <DType Type, int Dim>
class HopperLaunch final : public Launch {
 public:
  HopperLaunch(const AttentionArgs& args, int multiprocessors)
      : args_(args), multiprocessors_(multiprocessors) {}

  Kind kind() const override { return Kind::kKernel; }

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    return Start(&Launch::Enqueue, step, stream);
  }
  cudaError_t EnqueueDependent(const StepData& step, cudaStream_t stream) const override {
    return Start(&Launch::EnqueueDependent, step, stream);
  }

  bool SameAs(const Launch& other) const override {
    if (typeid(other) != typeid(HopperLaunch)) return false;
    const auto& same = static_cast<const HopperLaunch&>(other);
    return same.args_ == args_ && same.multiprocessors_ == multiprocessors_;
  }

 private:
  cudaError_t Start(decltype(&Launch::Enqueue) enqueue, const StepData& step,
                    cudaStream_t stream) const {
    static_assert(sizeof(Stages<Dim>) <= kHopperSharedBytes);
    const absl::StatusOr<TensorMap> pages = MapOf(args_.kv, kPageTokens);
    const absl::StatusOr<TensorMap> slots = MapOf(args_.kv, 1);
    if (!pages.ok() || !slots.ok()) return cudaErrorInvalidValue;
    const int rows = args_.plan.size > 0 ? kHopperPrefillRows : DecodeRowsOf(Dim);
    const KernelLaunch<HopperArgs> launch(
        HopperAttentionKernel<Type, Dim>,
        {{multiprocessors_, 1, 1}, ThreadsFor(rows), sizeof(Stages<Dim>)}, {*pages, *slots, args_});
    return (launch.*enqueue)(step, stream);
  }

  AttentionArgs args_;
  int multiprocessors_;
};

// The kernel for f16 serves scaled16 too.
template <int Dim>
LaunchPtr WithDim(const AttentionArgs& args, int multiprocessors) {
  if (args.kv.dtype == DType::kBf16) {
    return std::make_unique<HopperLaunch<DType::kBf16, Dim>>(args, multiprocessors);
  }
  return std::make_unique<HopperLaunch<DType::kF16, Dim>>(args, multiprocessors);
}

}  // namespace

LaunchPtr AttendOnHopper(const AttentionArgs& args, int multiprocessors) {
  if (args.kv.Dim() <= 64) return WithDim<64>(args, multiprocessors);
  if (args.kv.Dim() <= 128) return WithDim<128>(args, multiprocessors);
  return WithDim<kMaxHeadDim>(args, multiprocessors);
}

}  // namespace sardine::kernels::gpu
