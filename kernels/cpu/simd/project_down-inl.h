// An adapter's first product, from a row's inputs to its ranks. Lanes go across ranks.
//
// In f32, input k goes to chain k % 4 of multiply-adds, and the chains are added as
// (0 + 2) + (1 + 3). In int16 the order is that of the other products (int16_matmul-inl.h).
#if defined(SARDINE_SIMD_PROJECT_DOWN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_PROJECT_DOWN_INL_H_
#undef SARDINE_SIMD_PROJECT_DOWN_INL_H_
#else
#define SARDINE_SIMD_PROJECT_DOWN_INL_H_
#endif

#include "kernels/cpu/simd/int16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// With one chain, a few rows and one vector of ranks would wait for each sum's latency.
inline constexpr int kDownChains = 4;
// How far ahead of itself a tile of few rows asks for the weights.
inline constexpr int kDownAheadBytes = 2048;

template <int R>
HWY_INLINE void AskForDown(const void* weights) {
  SARDINE_UNROLL
  for (int i = 0; R < 3 && i < kDownChains * kLanes * 4; i += kCacheLine) {
    AskAt<3>(reinterpret_cast<uintptr_t>(weights) + kDownAheadBytes + i);
  }
}

struct FloatDown {
  static constexpr int kRows = kSums / kDownChains;

  template <int R>
  static HWY_NOINLINE void Run(const int32_t* rows, const DownTask& task, int panel) {
    const PackedSite& site = *task.site;
    const int64_t inputs = site.inputs;
    const int first = panel * kLanes;
    const int64_t width = std::min(kLanes, site.ranks - first);
    const auto* weights = reinterpret_cast<const float*>(site.down + site.DownAt(first));
    const float* in[R];
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) in[r] = task.in[rows[r]];
    Tile<R, kDownChains> tile;
    tile.Clear();
    const auto step = [&](int64_t k, int chain) HWY_ATTR {
      const Vec held = LoadVec(weights + chain * width);
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        tile.sums[r][chain] = Fma(Splat(in[r][k + chain]), held, tile.sums[r][chain]);
      }
    };
    int64_t k = 0;
    for (; k + kDownChains <= inputs; k += kDownChains, weights += kDownChains * width) {
      AskForDown<R>(weights);
      SARDINE_UNROLL
      for (int chain = 0; chain < kDownChains; ++chain) step(k, chain);
    }
    SARDINE_UNROLL
    for (int chain = 0; chain < kDownChains - 1; ++chain) {
      if (k + chain < inputs) step(k, chain);
    }
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec* sums = tile.sums[r];
      StoreVec((sums[0] + sums[2]) + (sums[1] + sums[3]), task.low.values[rows[r]] + first);
    }
  }
};

template <bool Vnni>
class Int16Down {
 public:
  static constexpr int kRows = kSums / 4;

  template <int R>
  static HWY_NOINLINE void Run(const int32_t* rows, const DownTask& task, int panel) {
    const PackedSite& site = *task.site;
    const Int16Rows in = task.rounded;
    const int first = panel * kLanes;
    const int64_t step = 2 * std::min(kLanes, site.ranks - first);
    const auto* weights = reinterpret_cast<const int16_t*>(site.down + site.DownAt(first));
    const float* scales = reinterpret_cast<const float*>(site.down) + first * site.blocks();
    Tile<R, 1> total;
    total.Clear();
    for (int64_t block = 0; block < site.blocks(); ++block) {
      const int64_t at = block * in.count;
      const int16_t* values[R];
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) values[r] = in.blocks[at + rows[r] - task.first_row].values;
      const int64_t size = std::min<int64_t>(kInt16Block, site.inputs - block * kInt16Block);
      const Int16Tile<Vnni, R, 1> tile =
          SumBlock<R>(values, weights + block * kInt16Block / 2 * step, step, CeilDiv(size, 2));
      const Vec scale = LoadVec(scales + block * kLanes);
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec both = scale * Splat(in.scales[at + rows[r] - task.first_row]);
        total.sums[r][0] = Fma(tile.Sum(r, 0), both, total.sums[r][0]);
      }
    }
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) {
      float* low = task.low.values[rows[r]] + first;
      StoreVec(total.sums[r][0], low);
      const Outliers& outliers = in.outliers[rows[r] - task.first_row];
      if (outliers.count > 0) AddOutliers(outliers, weights, step, scales, low);
    }
  }

 private:
  // The sums are exact, so any number of chains gives the same.
  template <int R>
  static HWY_INLINE Int16Tile<Vnni, R, 1> SumBlock(const int16_t* const* values,
                                                   const int16_t* weights, int64_t step,
                                                   int64_t pairs) {
    constexpr int kChains = R < 3 ? kDownChains : 2;
    Int16Tile<Vnni, R, kChains> chains;
    const auto add = [&](int64_t pair, int chain) HWY_ATTR {
      const IntVec held = LoadPairs(weights);
      weights += step;
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        IntVec& sum = chains.sums[r][chain];
        sum = AddProducts<Vnni>(sum, held, SplatPair(values[r] + 2 * pair));
      }
    };
    int64_t pair = 0;
    for (; pair + kDownChains <= pairs; pair += kDownChains) {
      AskForDown<R>(weights);
      SARDINE_UNROLL
      for (int i = 0; i < kDownChains; ++i) add(pair + i, i % kChains);
    }
    for (; pair < pairs; ++pair) add(pair, 0);
    Int16Tile<Vnni, R, 1> tile;
    SARDINE_UNROLL
    for (int i = 0; i < R * kChains; ++i) {
      tile.sums[i % R][0] = tile.sums[i % R][0] + chains.sums[i % R][i / R];
    }
    return tile;
  }

  static HWY_NOINLINE void AddOutliers(const Outliers& outliers, const int16_t* weights,
                                       int64_t step, const float* scales, float* low) {
    for (int i = 0; i < outliers.count; ++i) {
      const int64_t input = outliers.inputs[i];
      std::array<int16_t, 2> one = {};
      one[input % 2] = 1;
      Int16Tile<Vnni, 1, 1> tile;
      tile.Step(one.data(), 0, [&](int /*c*/) { return weights + input / 2 * step; });
      const Vec both = LoadVec(scales + input / kInt16Block * kLanes) * Splat(outliers.values[i]);
      StoreVec(Fma(tile.Sum(0, 0), both, LoadVec(low)), low);
    }
  }
};

template <bool Vnni>
void ProjectDown(const DownTask& task) {
  for (int panel = task.panels.begin; panel < task.panels.end; ++panel) {
    if (task.site->in_int16) {
      WithListedRows<Int16Down<Vnni>>(task.rows, task, panel);
    } else {
      WithListedRows<FloatDown>(task.rows, task, panel);
    }
  }
}

inline void RoundLow(const DownTask& task) {
  for (const int32_t row : task.rows) {
    LowBlock* block = task.low.BlocksOf(row);
    for (const Range ranks : task.site->low_blocks) {
      const float* low = task.low.values[row] + ranks.begin;
      block->scale = ScaleOfBlock(low, ranks.size());
      RoundBlock(low, ranks.size(), block->scale, block->values);
      ++block;
    }
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
