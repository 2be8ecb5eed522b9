// Matrix products on packed weights. Lanes go across outputs, never across the reduction.
#if defined(SARDINE_SIMD_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_MATMUL_INL_H_
#undef SARDINE_SIMD_MATMUL_INL_H_
#else
#define SARDINE_SIMD_MATMUL_INL_H_
#endif

#include "kernels/cpu/simd/activation-inl.h"
#include "kernels/cpu/simd/project_up-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kPanelWidth = 2 * kLanes;
// Inputs per pass, so that a task's share of them stays in the L2 cache.
inline constexpr int kMaxDepth = 640;
// How far ahead of itself a pass that reads each weight once asks for memory.
inline constexpr int kStreamAheadBytes = 1024;

// Vector c of neighbouring panels, at input k.
template <typename W>
struct PanelReader {
  const W* first;
  int64_t stride;

  HWY_INLINE Vec operator()(int64_t k, int c) const {
    const W* pair = first + c / 2 * stride + k * kPanelWidth;
    if constexpr (std::is_same_v<W, Bf16>) {
      const auto words = hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(pair));
      return hn::BitCast(Floats(), c % 2 == 0 ? hn::ShiftLeft<16>(words)
                                              : hn::And(words, hn::Set(Words(), 0xFFFF0000)));
    } else {
      return LoadVec(pair + c % 2 * kLanes);
    }
  }
};

// One pass of a tile over some of the inputs.
struct Pass {
  const float* in;
  int64_t in_stride;
  const std::byte* weights;
  int64_t panel_bytes;
  int depth;
  bool resume;  // Whether `sums` holds the result of the inputs before.
  float* sums;
  // Each step asks for the memory at `ahead` bytes past the weights, and then moves on a little.
  int64_t ahead;
  int64_t ahead_per_step;
};

template <typename W, int R, int Panels>
HWY_NOINLINE void RunPass(const Pass& pass) {
  Tile<R, 2 * Panels> tile;
  if (pass.resume) {
    tile.Load(pass.sums, kMatmulTaskColumns);
  } else {
    tile.Clear();
  }
  const PanelReader<W> reader = {reinterpret_cast<const W*>(pass.weights),
                                 pass.panel_bytes / int64_t{sizeof(W)}};
  const std::byte* ahead = pass.weights + pass.ahead;
  for (int64_t k = 0; k < pass.depth; ++k) {
    SARDINE_UNROLL
    for (int p = 0; p < Panels; ++p)
      __builtin_prefetch(ahead + p * pass.panel_bytes, 0, R > 3 ? 2 : 3);
    ahead += pass.ahead_per_step;
    tile.Step(pass.in, pass.in_stride, reader, k);
  }
  tile.Store(pass.sums, kMatmulTaskColumns);
}

// Fewer rows take more panels, to have enough independent sums to hide the latency of one.
constexpr int PanelsFor(int rows) { return std::min(4, kSums / (2 * (rows > 3 ? 6 : rows))); }

template <typename W>
struct PassOverPanels {
  template <int R>
  static void Run(Pass pass, int panels) {
    if (panels == PanelsFor(R)) return RunPass<W, R, PanelsFor(R)>(pass);
    for (int p = 0; p < panels; ++p) {
      RunPass<W, R, 1>(pass);
      pass.weights += pass.panel_bytes;
      pass.sums += kPanelWidth;
    }
  }
};

// Fills task.sums. Each group of panels meets all of the task's rows while it is in cache.
template <typename W>
void SumPanels(const MatmulTask& task) {
  constexpr int64_t kStepBytes = kPanelWidth * sizeof(W);
  const PackedMatrix& matrix = *task.matrix;
  const int rows = task.in.count;
  const int tiles = CeilDiv(rows, kTileRows);
  const int group = PanelsFor(std::min(rows, kTileRows));
  const int passes = tiles == 1 ? 1 : CeilDiv(matrix.inputs, kMaxDepth);
  const int depth = CeilDiv(matrix.inputs, passes);

  Pass pass = {.in_stride = task.in.pitch, .panel_bytes = matrix.PanelBytes()};
  pass.ahead_per_step = CeilDiv(kStepBytes, tiles);
  for (int k = 0; k < matrix.inputs; k += depth) {
    pass.depth = std::min(depth, matrix.inputs - k);
    pass.resume = k > 0;
    for (int panel = task.panels.begin; panel < task.panels.end; panel += group) {
      pass.weights = matrix.data + panel * pass.panel_bytes + k * kStepBytes;
      const int panels = std::min(group, task.panels.end - panel);
      // After the task's last panels come its first ones further down, or else the next task's.
      int64_t to_next = panels * pass.panel_bytes;
      if (panel + panels == task.panels.end) {
        to_next += k + depth < matrix.inputs
                       ? depth * kStepBytes - task.panels.size() * pass.panel_bytes
                       : -k * kStepBytes;
      }
      for (int tile = 0, row = 0; tile < tiles; ++tile) {
        const int count = CeilDiv(rows - row, tiles - tile);  // Even tiles: 16 rows are 6, 5, 5.
        pass.in = task.in[row] + k;
        pass.sums =
            task.sums + row * kMatmulTaskColumns + (panel - task.panels.begin) * kPanelWidth;
        // Each tile fetches its share of the next group, so that memory and arithmetic overlap.
        pass.ahead =
            tiles == 1 ? kStreamAheadBytes : to_next + pass.depth * kStepBytes * tile / tiles;
        WithRows<PassOverPanels<W>>(count, pass, panels);
        row += count;
      }
    }
  }
}

// As PanelReader, for half of a group of FP8 codes.
template <int Panels>
struct Fp8Reader {
  const int8_t* codes;
  int64_t stride;
  Vec scales[2 * Panels];

  // Halves count from the start of the row.
  HWY_INLINE Fp8Reader(const PanelShape& shape, const std::byte* panel, int half)
      : codes(reinterpret_cast<const int8_t*>(panel + shape.GroupAt(half / 2)) +
              half % 2 * kHalfGroup * kPanelWidth),
        stride(shape.Bytes()) {
    const std::byte* span = panel + shape.SpanAt(half / 2) + shape.ScaleAt(0, half % 2);
    SARDINE_UNROLL
    for (int c = 0; c < 2 * Panels; ++c) {
      const auto load = [&]<typename T>(T /*type*/) HWY_ATTR {
        return LoadVec(reinterpret_cast<const T*>(span + c / 2 * stride) + c % 2 * kLanes);
      };
      const DType type = shape.coding.scale_type;
      scales[c] = Splat(256) * (type == DType::kF32   ? load(0.0F)
                                : type == DType::kF16 ? load(F16())
                                                      : load(Bf16()));
    }
  }

  HWY_INLINE void AskAhead(int64_t k) const {
    constexpr int kAheadBytes = 8192;
    SARDINE_UNROLL
    for (int p = 0; p < Panels; ++p) {
      __builtin_prefetch(codes + p * stride + k * kPanelWidth + kAheadBytes / Panels);
    }
  }

  // With its sign moved up a place, a code is the f16 of a 256th of its value.
  HWY_INLINE Vec operator()(int64_t k, int c) const {
    const hn::Rebind<int16_t, Floats> shorts;
    const int8_t* own = codes + c / 2 * stride + k * kPanelWidth + c % 2 * kLanes;
    const auto wide = hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<int8_t, Floats>(), own));
    const auto bits = hn::And(hn::ShiftLeft<7>(wide), hn::Set(shorts, ~0x4000));
    return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<F16, Floats>(), bits)) * scales[c];
  }
};

// For rows that are one tile, so that each weight is used as soon as it is widened.
struct Fp8Tile {
  template <int R, int Panels>
  static HWY_NOINLINE void Sum(const MatmulTask& task, int panel) {
    const PackedMatrix& matrix = *task.matrix;
    const PanelShape shape = matrix.CodedShape();
    Tile<R, 2 * Panels> tile;
    tile.Clear();
    for (int first = 0; first < matrix.inputs; first += kHalfGroup) {
      const Fp8Reader<Panels> reader(shape, matrix.data + panel * shape.Bytes(),
                                     first / kHalfGroup);
      const int64_t depth = std::min(kHalfGroup, matrix.inputs - first);
      for (int64_t k = 0; k < depth; ++k) {
        reader.AskAhead(k);
        tile.Step(task.in[0] + first, task.in.pitch, reader, k);
      }
    }
    tile.Store(task.sums + (panel - task.panels.begin) * kPanelWidth, kMatmulTaskColumns);
  }

  template <int R>
  static void Run(const MatmulTask& task) {
    constexpr int kPanels = R < 3 ? 2 : 1;
    int panel = task.panels.begin;
    for (; panel + kPanels <= task.panels.end; panel += kPanels) Sum<R, kPanels>(task, panel);
    for (; panel < task.panels.end; ++panel) Sum<R, 1>(task, panel);
  }
};

// Writes one group of one panel as f32, [input][2 * kLanes].
HWY_INLINE void WidenFp8Group(const PanelShape& shape, const std::byte* panel, int group,
                              float* out) {
  for (int half = 2 * group; half < 2 * group + 2; ++half) {
    const Fp8Reader<1> reader(shape, panel, half);
    SARDINE_UNROLL
    for (int k = 0; k < kHalfGroup; ++k, out += kPanelWidth) {
      reader.AskAhead(k);
      StoreVec(reader(k, 0), out);
      StoreVec(reader(k, 1), out + kLanes);
    }
  }
}

// As SumPanels. No integer of 16 bits holds every FP8 number, so a few groups at a time become the
// f32 weights that they stand for, which stay in the L1 cache while the rows pass by.
inline void SumFp8Panels(const MatmulTask& task) {
  constexpr int kGroupFloats = kQuantizedGroup * kPanelWidth;
  constexpr int kRoomGroups = 6;
  const PackedMatrix& matrix = *task.matrix;
  const PanelShape shape = matrix.CodedShape();
  const int rows = task.in.count;
  const int tiles = CeilDiv(rows, kTileRows);
  if (tiles == 1) return WithRows<Fp8Tile>(rows, task);
  const int together = PanelsFor(kTileRows);
  const int depth = kRoomGroups / together;  // In groups.
  HWY_ALIGN float widened[kRoomGroups * kGroupFloats];
  Pass pass = {.in_stride = task.in.pitch,
               .weights = reinterpret_cast<const std::byte*>(widened),
               .panel_bytes = depth * kGroupFloats * int64_t{sizeof(float)}};
  for (int panel = task.panels.begin; panel < task.panels.end; panel += together) {
    const int panels = std::min(together, task.panels.end - panel);
    for (int first = 0; first < shape.groups; first += depth) {
      for (int p = 0; p < panels; ++p) {
        for (int g = 0; g < std::min(depth, shape.groups - first); ++g) {
          WidenFp8Group(shape, matrix.data + (panel + p) * shape.Bytes(), first + g,
                        widened + (p * depth + g) * kGroupFloats);
        }
      }
      const int k = first * kQuantizedGroup;
      pass.depth = std::min(depth * kQuantizedGroup, matrix.inputs - k);
      pass.resume = k > 0;
      for (int tile = 0, row = 0; tile < tiles; ++tile) {
        const int count = CeilDiv(rows - row, tiles - tile);
        pass.in = task.in[row] + k;
        pass.sums =
            task.sums + row * kMatmulTaskColumns + (panel - task.panels.begin) * kPanelWidth;
        WithRows<PassOverPanels<float>>(count, pass, panels);
        row += count;
      }
    }
  }
}

// `left` is how many outputs the matrix has from `out` on.
HWY_INLINE void StoreOutputs(Vec y, bool multiplies, float* out, int left) {
  StoreUpTo(multiplies ? LoadUpTo(out, left) * y : y, out, left);
}

// From task.sums to task.out, by way of the bias, the activation and the gate. The matrix is a copy
// so that the compiler knows that the stores leave it alone.
template <Activation Kind>
HWY_NOINLINE void FinishPanels(const MatmulTask& task) {
  constexpr int kAheadRows = 4;
  const PackedMatrix matrix = *task.matrix;
  for (int row = 0; row < task.in.count; ++row) {
    const float* sums = task.sums + row * kMatmulTaskColumns;
    for (int panel = task.panels.begin; panel < task.panels.end; ++panel, sums += kPanelWidth) {
      Vec first = LoadVec(sums);
      Vec second = LoadVec(sums + kLanes);
      if (matrix.bias != nullptr) {
        first = first + LoadVec(matrix.bias + panel * kPanelWidth);
        second = second + LoadVec(matrix.bias + panel * kPanelWidth + kLanes);
      }
      const int column = panel * matrix.OutputsPerPanel();
      float* out = task.out[row] + matrix.first_output + column;
      const int left = matrix.outputs - column;
      if (row + kAheadRows < task.in.count)
        __builtin_prefetch(out + kAheadRows * task.out.pitch, 1);
      first = Activate<Kind>(first, matrix.cap);
      if (matrix.gated) {
        StoreUpTo(first * Activate<OfUpProjection(Kind)>(second, matrix.cap), out, left);
      } else {
        StoreOutputs(first, matrix.multiplies, out, left);
        if (left <= kLanes) continue;
        StoreOutputs(Activate<Kind>(second, matrix.cap), matrix.multiplies, out + kLanes,
                     left - kLanes);
      }
    }
  }
}

template <bool Vnni>
void FinishMatmul(const MatmulTask& task) {
  ProjectUp<Vnni>(task);
  switch (task.matrix->activation) {
    case Activation::kNone:
      return FinishPanels<Activation::kNone>(task);
    case Activation::kSilu:
      return FinishPanels<Activation::kSilu>(task);
    case Activation::kGelu:
      return FinishPanels<Activation::kGelu>(task);
    case Activation::kGeluTanh:
      return FinishPanels<Activation::kGeluTanh>(task);
    case Activation::kTanh:
      return FinishPanels<Activation::kTanh>(task);
    case Activation::kRelu:
      return FinishPanels<Activation::kRelu>(task);
    case Activation::kReluSquared:
      return FinishPanels<Activation::kReluSquared>(task);
    case Activation::kClampedSwish:
      return FinishPanels<Activation::kClampedSwish>(task);
    case Activation::kClampedPlusOne:
      return FinishPanels<Activation::kClampedPlusOne>(task);
  }
}

template <bool Vnni>
void Matmul(const MatmulTask& task) {
  if (task.matrix->coded()) {
    SumFp8Panels(task);
  } else if (task.matrix->dtype == DType::kF16) {
    SumPanels<F16>(task);
  } else if (task.matrix->dtype == DType::kBf16) {
    SumPanels<Bf16>(task);
  } else {
    SumPanels<float>(task);
  }
  FinishMatmul<Vnni>(task);
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
