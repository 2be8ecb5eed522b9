#include "kernels/cuda/recurrence.h"
#include "kernels/cuda/row_blocks.cuh"

namespace sardine::kernels::gpu {
namespace {

constexpr int kChannelThreads = 128;
// So many neighbouring lanes share a column of a tile, and take its lines in turn.
constexpr int kColumnLanes = 8;
constexpr int kScanThreads = kStateColumns * kColumnLanes;

// One sequence's states.
class States {
 public:
  __device__ __forceinline__ States(const DeviceStates& all, int sequence, const StepData& step)
      : all_(all), own_(Load(all.sequences.In(step) + sequence)) {
    const StateLists lists = Load(all.lists.In(step));
    saves_ = lists.saves.In(step);
    blocks_ = lists.blocks.In(step);
  }

  __device__ __forceinline__ const StateSequence& own() const { return own_; }
  __device__ __forceinline__ StateTables::Save Save(int index) const {
    return Load(saves_ + index);
  }
  __device__ __forceinline__ float* Tile(int32_t state, int tile) const {
    const int64_t block = Load(blocks_ + state + all_.tiles.BlockOf(tile));
    return As<float>(all_.pool + block * all_.block_bytes) + all_.tiles.OffsetOf(tile);
  }

 private:
  const DeviceStates& all_;
  StateSequence own_;
  const StateTables::Save* saves_;
  const int32_t* blocks_;
};

__device__ __forceinline__ int Channel() {
  return static_cast<int>(blockIdx.y) * kChannelThreads + Thread();
}

// Rows before the sequence's first are in its source.
__device__ __forceinline__ float InputAt(const ConvolveArgs& args, const States& states, int row) {
  const StateSequence& own = states.own();
  if (row >= own.rows.begin) return Load(args.in.Row<float>(row) + Channel());
  if (own.source == kZeroState) return 0;
  const int line = args.taps - 1 + row - own.rows.begin;
  return Load(states.Tile(own.source, Channel() / kStateColumns) + line * kStateColumns +
              Channel() % kStateColumns);
}

// A thread for each row and channel.
__global__ void __launch_bounds__(kChannelThreads)
    ConvolveKernel(ConvolveArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.rows, step) || Channel() >= args.in.width) return;
  const States states(args.states, Load(args.states.sequence_of_row.In(step) + Row()), step);
  float sum = args.bias == nullptr ? 0 : Load(args.bias + Channel());
  for (int tap = 0; tap < args.taps; ++tap) {
    sum = fmaf(Load(args.weights.Row<float>(tap) + Channel()),
               InputAt(args, states, Row() - (args.taps - 1) + tap), sum);
  }
  Store(args.out.Row<float>(Row()) + Channel(), args.silu ? sum * Sigmoid(sum) : sum);
}

// A thread for each sequence and channel. A save may replace the source, so all that may still be
// needed of that is read first.
__global__ void __launch_bounds__(kChannelThreads)
    SaveLastInputsKernel(ConvolveArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.states.count, step) || Channel() >= args.in.width) return;
  const States states(args.states, Row(), step);
  const StateSequence& own = states.own();
  const int lines = args.taps - 1;
  float* before = As<float>(SharedMemory()) + Thread();
  for (int line = 1; line < lines; ++line) {
    Store(before + line * kChannelThreads, InputAt(args, states, own.rows.begin - lines + line));
  }
  for (int index = own.saves.begin; index < own.saves.end; ++index) {
    const StateTables::Save save = states.Save(index);
    float* to = states.Tile(save.state, Channel() / kStateColumns) + Channel() % kStateColumns;
    for (int line = 0; line < lines; ++line) {
      const int row = save.end - lines + line;
      Store(to + line * kStateColumns,
            row >= own.rows.begin
                ? Load(args.in.Row<float>(row) + Channel())
                : Load(before + (row - own.rows.begin + lines) * kChannelThreads));
    }
  }
}

// As on a CPU: max(x, 0) + 2 atanh(e / (2 + e)), with e = exp(-|x|).
__device__ __forceinline__ float Softplus(float x) {
  const float e = expf(-fabsf(x));
  const float z = e / (2 + e);
  float series = 2.0F / 15;
  SARDINE_UNROLL
  for (int n = 13; n > 0; n -= 2) series = fmaf(series, z * z, 2 / static_cast<float>(n));
  return fmaf(series, z, fmaxf(x, 0));
}

__device__ __forceinline__ float ColumnSum(float x) { return ReduceLanes<kColumnLanes>(x, Plus()); }

// What one thread needs of one row. It has up to `Lines` lines of one column.
template <int Lines>
struct ScanRow {
  float keys[Lines];
  float queries[Lines];
  float value;
  float strength_gate;
  float step_gate;

  __device__ __forceinline__ ScanRow(const DeviceScanArgs& args, int row, int head, int column) {
    const ScanShape& shape = args.shape;
    const float* in = args.in.Row<float>(row);
    const int part = Thread() % kColumnLanes;
    const float* key = in + shape.KeyAt(shape.KeyHeadOf(head)) + part;
    const float* query = in + shape.QueryAt(shape.KeyHeadOf(head)) + part;
    SARDINE_UNROLL
    for (int i = 0; i < Lines; ++i) {
      const bool within = i * kColumnLanes + part < shape.key_dim;
      keys[i] = within ? Load(key + i * kColumnLanes) : 0;
      queries[i] = within ? Load(query + i * kColumnLanes) : 0;
    }
    value = column < shape.value_dim ? Load(in + shape.ValueAt(head) + column) : 0;
    const float* gates = args.gates.Row<float>(row);
    strength_gate = Load(gates + head);
    step_gate = Load(gates + (shape.delta() ? shape.heads : 0) + head);
  }

  __device__ __forceinline__ static float Dot(const float (&a)[Lines], const float (&b)[Lines]) {
    float even = 0;
    float odd = 0;
    SARDINE_UNROLL
    for (int i = 0; i < Lines; i += 2) {
      even = fmaf(a[i], b[i], even);
      odd = fmaf(a[i + 1], b[i + 1], odd);
    }
    return ColumnSum(even + odd);
  }

  // Gives the column's output.
  __device__ __forceinline__ float Advance(const DeviceScanArgs& args, int head,
                                           float (&state)[Lines]) const {
    const float step = Softplus(step_gate + Load(args.bias + head));
    const float decay = expf(Load(args.rate + head) * step);
    float written = step * value;
    if (args.shape.delta()) {
      const float scale = 1 / sqrtf(Dot(keys, keys) + kScanEpsilon);
      written = fmaf(-decay * scale, Dot(keys, state), value) * (Sigmoid(strength_gate) * scale);
    }
    SARDINE_UNROLL
    for (int i = 0; i < Lines; ++i) state[i] = fmaf(keys[i], written, state[i] * decay);
    const float sum = Dot(queries, state);
    if (!args.shape.delta()) return fmaf(Load(args.skip + head), value, sum);
    return sum /
           sqrtf((Dot(queries, queries) + kScanEpsilon) * static_cast<float>(args.shape.key_dim));
  }
};

// A block for each sequence and tile, which it keeps in registers from the first row to the last.
// In memory a tile is [line of a thread][thread]. Each row's inputs are loaded one row ahead.
template <int Lines>
__global__ void __launch_bounds__(kScanThreads) ScanKernel(DeviceScanArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.states.count, step)) return;
  const States states(args.states, Row(), step);
  const StateSequence& own = states.own();
  const auto head = static_cast<int>(blockIdx.y);
  const int tile = head * args.shape.TilesPerHead() + static_cast<int>(blockIdx.z);
  const int column = static_cast<int>(blockIdx.z) * kStateColumns + Thread() / kColumnLanes;
  const int lines = args.shape.TileLines() / kColumnLanes;

  float state[Lines] = {};
  if (own.source != kZeroState) {
    const float* from = states.Tile(own.source, tile) + Thread();
    SARDINE_UNROLL
    for (int i = 0; i < Lines; ++i) state[i] = i < lines ? Load(from + i * kScanThreads) : 0;
  }
  ScanRow<Lines> next(args, own.rows.begin, head, column);
  int row = own.rows.begin;
  for (int index = own.saves.begin; index <= own.saves.end; ++index) {
    const bool saves = index < own.saves.end;
    const StateTables::Save save = saves ? states.Save(index) : StateTables::Save{own.rows.end, 0};
    SARDINE_KEEP_LOOP
    for (; row < save.end; ++row) {
      const ScanRow<Lines> inputs = next;
      if (row + 1 < own.rows.end) next = ScanRow<Lines>(args, row + 1, head, column);
      const float out = inputs.Advance(args, head, state);
      if (Thread() % kColumnLanes == 0 && column < args.shape.value_dim) {
        Store(args.out.Row<float>(row) + head * args.shape.value_dim + column, out);
      }
    }
    if (!saves) return;
    float* to = states.Tile(save.state, tile) + Thread();
    SARDINE_UNROLL
    for (int i = 0; i < Lines; ++i) {
      if (i < lines) Store(to + i * kScanThreads, state[i]);
    }
  }
}

// A block for each row and group. A thread has the same columns in both passes.
__global__ void __launch_bounds__(1024) GateKernel(DeviceGateArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.rows, step)) return;
  const int first = args.columns.begin + static_cast<int>(blockIdx.y) * args.group;
  const auto gated = [&](int i) {
    const float given = LoadOne(args.in, Row(), i);
    const float x =
        (given < args.low ? args.low : (given > args.high ? args.high : given)) * args.scale;
    if (args.gates.data == nullptr) return x;
    const float gate =
        LoadOne(args.gates, Row(), args.gates.width == 1 ? 0 : i - args.columns.begin);
    if (args.kind == GateKind::kPlain) return x * gate;
    if (args.kind == GateKind::kGeluTanh) {
      return x * gate * Sigmoid(gate * fmaf(kGeluCubic * gate, gate, kGeluLinear));
    }
    return (args.kind == GateKind::kSilu ? x * gate : x) * Sigmoid(gate);
  };
  float scale = 1;
  if (args.norm != nullptr) {
    float squares = 0;
    for (int i = first + Thread(); i < first + args.group; i += Threads()) {
      const float x = args.norm_first ? LoadOne(args.in, Row(), i) : gated(i);
      squares = fmaf(x, x, squares);
    }
    scale = 1 / sqrtf(ReduceBlock(squares) / static_cast<float>(args.group) + args.epsilon);
  }
  for (int i = first + Thread(); i < first + args.group; i += Threads()) {
    const float y = args.norm == nullptr
                        ? gated(i)
                        : gated(i) * scale * Load(args.norm + i - args.columns.begin);
    const int to = i + args.shift;
    StoreOne(args.out, Row(), to, args.add ? LoadOne(args.out, Row(), to) + y : y);
  }
}

}  // namespace

LaunchPtr Convolve(const ConvolveArgs& args) {
  return MakeLaunch(ConvolveKernel,
                    {{args.rows.most, CeilDiv(args.in.width, kChannelThreads), 1}, kChannelThreads},
                    args);
}

LaunchPtr SaveLastInputs(const ConvolveArgs& args) {
  return MakeLaunch(SaveLastInputsKernel,
                    {{args.states.count.most, CeilDiv(args.in.width, kChannelThreads), 1},
                     kChannelThreads,
                     kMaxTaps * kChannelThreads * int{sizeof(float)}},
                    args);
}

LaunchPtr Scan(const DeviceScanArgs& args) {
  constexpr int kMostLines = kMaxScanKeyDim / kColumnLanes;
  const ScanShape& shape = args.shape;
  return MakeLaunch(
      2 * shape.key_dim <= kMaxScanKeyDim ? ScanKernel<kMostLines / 2> : ScanKernel<kMostLines>,
      {{args.states.count.most, shape.heads, shape.TilesPerHead()}, kScanThreads}, args);
}

LaunchPtr Gate(const DeviceGateArgs& args) {
  LaunchShape shape = RowBlocks(args.rows, args.group);
  shape.blocks[1] = args.columns.size() / args.group;
  return MakeLaunch(GateKernel, shape, args);
}

}  // namespace sardine::kernels::gpu
