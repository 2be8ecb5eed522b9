// Matrix products in int16. A block's sum is exact, and an output is one chain of
// sum += that integer * (the inputs' scale * the weights'), over the blocks in order. Outliers come
// last, each as a block whose scale is its value.
#if defined(SARDINE_SIMD_INT16_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_INT16_MATMUL_INL_H_
#undef SARDINE_SIMD_INT16_MATMUL_INL_H_
#else
#define SARDINE_SIMD_INT16_MATMUL_INL_H_
#endif

#include "kernels/cpu/simd/int16-inl.h"
#include "kernels/cpu/simd/matmul-inl.h"
#include "kernels/cpu/simd/staging-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline void RoundInt16Weights(DType dtype, const std::byte* row, int size, int16_t* values,
                              float* scales) {
  std::array<float, kInt16Block> room;
  for (int first = 0; first < size; first += kInt16Block) {
    const int count = std::min(kInt16Block, size - first);
    const float* block = AsFloats(dtype, row + int64_t{first} * SizeOf(dtype), count, room.data());
    *scales = Int16WeightScale(ScaleOfBlock(block, count), dtype);
    RoundBlock(block, count, *scales++, values + first);
  }
}

inline float ScaleOfSpan(std::span<const float> block) {
  return ScaleOfBlock(block.data(), static_cast<int>(block.size()));
}

// The scales come first, so that their long chains of latency overlap.
inline void RoundInt16Inputs(std::span<const float> in, Int16Rows out, int row) {
  const auto size = static_cast<int>(in.size());
  for (int64_t first = 0, at = row; first < size; first += kInt16Block, at += out.count) {
    out.scales[at] = size - first >= kInt16Block ? ScaleOfBlock(&in[first], kInt16Block)
                                                 : ScaleOfBlock(&in[first], size - first);
  }
  const Outliers& outliers = out.outliers[row] =
      TakeOutliers(in, out.scales + row, out.count, ScaleOfSpan);
  for (int64_t first = 0, at = row; first < size; first += kInt16Block, at += out.count) {
    if (size - first >= kInt16Block) {
      RoundBlock(&in[first], kInt16Block, out.scales[at], out.blocks[at].values);
    } else {
      RoundBlock(&in[first], size - first, out.scales[at], out.blocks[at].values);
    }
  }
  for (const int32_t input : std::span(outliers.inputs).first(outliers.count)) {
    out.blocks[input / kInt16Block * out.count + row].values[input % kInt16Block] = 0;
  }
}

// One block of some neighbouring panels, and some tiles of rows that meet it in the L1 cache.
struct BlockPass {
  const Int16Block* in;
  const float* in_scales;
  int tiles;
  const std::byte* weights;
  int64_t panel_bytes;
  int pairs;
  bool resume;  // Whether `sums` holds the result of the blocks before.
  float* sums;
  Lookahead ahead;  // Each step asks it once.
};

inline constexpr int64_t kPairBytes = kPanelWidth * 2 * sizeof(int16_t);

HWY_INLINE int PairsIn(const PackedMatrix& matrix, int block) {
  return CeilDiv(std::min(kInt16Block, matrix.inputs - block * kInt16Block), 2);
}

// Vector `half` of a panel, at a pair of inputs.
HWY_INLINE const int16_t* PairsAt(const std::byte* weights, int half) {
  return reinterpret_cast<const int16_t*>(weights) + half * 2 * kLanes;
}

template <bool Resume, bool Vnni, int R, int C>
HWY_INLINE void AddScaledSums(const Int16Tile<Vnni, R, C>& tile, const std::byte* weight_scales,
                              int64_t panel_bytes, const float* in_scales, float* sums) {
  SARDINE_UNROLL
  for (int c = 0; c < C; ++c) {
    const Vec scale = PanelReader<Bf16>{
        reinterpret_cast<const Bf16*>(weight_scales + c / 2 * panel_bytes), 0}(0, c % 2);
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) {
      float* sum = sums + r * kMatmulTaskColumns + c * kLanes;
      StoreVec(Fma(tile.Sum(r, c), scale * Splat(in_scales[r]), Resume ? LoadVec(sum) : Splat(0)),
               sum);
    }
  }
}

template <bool Vnni, int R, int Panels, bool Fetches>
HWY_NOINLINE void RunBlock(BlockPass& given, FetchList* list) {
  BlockPass pass = given;  // A copy, which the stores cannot change.
  for (; pass.tiles > 0; --pass.tiles) {
    Int16Tile<Vnni, R, 2 * Panels> tile;
    const std::byte* weights = pass.weights;
    FetchList::Part fetches = Fetches ? list->Take(pass.pairs) : FetchList::Part();
    const int16_t* const end = pass.in->values + 2 * pass.pairs;
    for (const int16_t* in = pass.in->values; in < end; in += 2, weights += kPairBytes) {
      pass.ahead.Ask<kPairBytes, kAheadLocality>();
      if constexpr (Fetches) fetches.Ask();
      tile.Step(in, kInt16Block,
                [&](int c) { return PairsAt(weights + c / 2 * pass.panel_bytes, c % 2); });
    }
    if (pass.resume) {
      AddScaledSums<true>(tile, weights, pass.panel_bytes, pass.in_scales, pass.sums);
    } else {
      AddScaledSums<false>(tile, weights, pass.panel_bytes, pass.in_scales, pass.sums);
    }
    pass.in += R;
    pass.in_scales += R;
    pass.sums += R * kMatmulTaskColumns;
  }
  given.ahead = pass.ahead;
}

// Up to kStreamedRows rows wait for memory, so they take one panel at a time, in tall tiles. More
// rows take as many panels as the registers allow.
inline constexpr int kStreamedRows = 48;
inline constexpr int kTallRows = std::min(8, kSums / 2);
inline constexpr int kWidePanels = PanelsFor(kTileRows);

template <bool Vnni, bool Fetches>
struct BlockOverPanels {
  template <int R>
  static void Run(BlockPass& pass, int panels, FetchList* list) {
    if constexpr (R == kTileRows || R == kTileRows - 1) {
      if (panels > 1) return RunBlock<Vnni, R, kWidePanels, Fetches>(pass, list);
    }
    RunBlock<Vnni, R, 1, Fetches>(pass, list);
  }
};

// All of a task's rows, in even tiles: 20 are 7, 7 and 6.
template <bool Vnni, bool Fetches>
HWY_INLINE void RunRows(BlockPass pass, int rows, int tiles, int panels, FetchList* list) {
  using Tiles = BlockOverPanels<Vnni, Fetches>;
  static_assert(kWidePanels <= 2 && kStreamedRows >= kTileRows * kTileRows);
  const int height = rows / tiles;
  pass.tiles = rows % tiles;
  if (pass.tiles > 0) WithRows<Tiles, kTallRows>(height + 1, pass, panels, list);
  const int done = pass.tiles * (height + 1);
  pass.in += done;
  pass.in_scales += done;
  pass.sums += done * kMatmulTaskColumns;
  pass.tiles = tiles - pass.tiles;
  WithRows<Tiles, kTallRows>(height, pass, panels, list);
}

// Adds each row's outliers to its sums.
template <bool Vnni>
HWY_NOINLINE void AddOutliers(const MatmulTask& task, Int16Rows in) {
  const PackedMatrix& matrix = *task.matrix;
  const Range panels = task.panels;
  const int64_t panel_bytes = matrix.PanelBytes();
  for (int row = 0; row < in.count; ++row) {
    const Outliers& outliers = in.outliers[row];
    for (int i = 0; i < outliers.count; ++i) {
      const int block = outliers.inputs[i] / kInt16Block;
      const int within = outliers.inputs[i] % kInt16Block;
      std::array<int16_t, 2> one = {};
      one[within % 2] = 1;
      const std::byte* weights =
          matrix.data + panels.begin * panel_bytes + block * Int16BlockBytes(kLanes);
      const int64_t to_scales = PairsIn(matrix, block) * kPairBytes;
      float* sums = task.sums + row * kMatmulTaskColumns;
      for (int p = 0; p < panels.size(); ++p, weights += panel_bytes, sums += kPanelWidth) {
        Int16Tile<Vnni, 1, 2> tile;
        tile.Step(one.data(), 0,
                  [&](int c) { return PairsAt(weights + within / 2 * kPairBytes, c); });
        AddScaledSums<true>(tile, weights + to_scales, 0, &outliers.values[i], sums);
      }
    }
  }
}

// Fills task.sums. If it `Fetches`, it goes through the task's list on the way.
template <bool Vnni, bool Fetches>
HWY_NOINLINE void SumInt16Panels(const MatmulTask& task, Int16Rows in) {
  const PackedMatrix& matrix = *task.matrix;
  const int64_t block_bytes = Int16BlockBytes(kLanes);
  const int rows = in.count;
  const bool few = rows <= kStreamedRows;
  const int tiles = CeilDiv(rows, few ? kTallRows : kTileRows);
  const int group = few ? 1 : kWidePanels;
  const int blocks = CeilDiv(matrix.inputs, kInt16Block);
  const int64_t panel_bytes = matrix.PanelBytes();
  // Each tile asks for its share of the sweep's next block, so that memory and arithmetic overlap.
  const int64_t advance = CeilDiv(group * kPairBytes, tiles);
  if constexpr (Fetches) {
    const int64_t passes = int64_t{CeilDiv(task.panels.size(), group)} * tiles;
    task.fetches->Spread(passes * blocks, passes * CeilDiv(matrix.inputs, 2));
  }
  for (int first = task.panels.begin, sweep = 0; first < task.panels.end; first += sweep) {
    sweep = std::min(task.panels.end - first,
                     RoundUp(SweepOf(task.panels.end - first, task.streams), group));
    const std::byte* weights = matrix.data + first * panel_bytes;
    for (int block = 0; block < blocks; ++block) {
      const int pairs = PairsIn(matrix, block);
      const int64_t start = block * block_bytes;
      const int64_t share = pairs * kPairBytes / sweep;
      for (int p = 0; p < sweep; p += group) {
        RunRows<Vnni, Fetches>(
            {.in = in.blocks + block * rows,
             .in_scales = in.scales + block * rows,
             .weights = weights + p * panel_bytes + start,
             .panel_bytes = panel_bytes,
             .pairs = pairs,
             .resume = block > 0,
             .sums = task.sums + (first + p - task.panels.begin) * kPanelWidth,
             .ahead = {weights, sweep, panel_bytes, start + block_bytes + p * share, advance}},
            rows, tiles, std::min(group, sweep - p), task.fetches);
      }
    }
  }
}

template <bool Vnni>
void MultiplyInt16(const MatmulTask& task, Int16Rows in) {
  if (task.fetches == nullptr || task.fetches->done()) {
    SumInt16Panels<Vnni, false>(task, in);
  } else {
    SumInt16Panels<Vnni, true>(task, in);
    task.fetches->AskForTheRest();
  }
  AddOutliers<Vnni>(task, in);
  FinishMatmul<Vnni>(task);
}

// Runs `rounds` of independent steps, and returns the operations done.
template <bool Vnni>
double BurnInt16(int64_t rounds) {
  const std::array<int16_t, 2 * kMaxLanes> zeros = {};
  const int16_t* volatile unknown = zeros.data();
  Int16Tile<Vnni, kTileRows, kSums / kTileRows> tile;
  for (int64_t round = 0; round < rounds; ++round) {
    const int16_t* pairs = unknown;
    tile.Step(pairs, 2, [&](int /*c*/) { return pairs; });
  }
  Vec total = Splat(1);
  SARDINE_UNROLL
  for (int i = 0; i < kSums; ++i) total = total + tile.Sum(i % kTileRows, i / kTileRows);
  return hn::GetLane(total) * 4.0 * static_cast<double>(rounds) * kSums * kLanes;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
