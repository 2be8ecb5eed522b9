// An adapter's two products, in f32. Lanes go across ranks, and then across outputs.
//
// Down: input k goes to chain k % 4 of multiply-adds, and the chains are added as (0 + 2) + (1 +
// 3). Up: the base's sum goes on as one chain, over the ranks in order.
#if defined(SARDINE_SIMD_LOW_RANK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_LOW_RANK_INL_H_
#undef SARDINE_SIMD_LOW_RANK_INL_H_
#else
#define SARDINE_SIMD_LOW_RANK_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// A rank or two of vectors would have too few sums to hide their latency.
inline constexpr int kDownChains = 4;
inline constexpr int kDownRows = kSums / kDownChains;

// Calls visit(first, count) for even tiles of up to `most`.
template <typename Visit>
HWY_INLINE void ForEachRowTile(std::span<const int32_t> rows, int most, Visit visit) {
  for (auto left = static_cast<int>(rows.size()); left > 0;) {
    const int count = left <= most ? left : CeilDiv(left, CeilDiv(left, most));
    visit(rows.last(left).data(), count);
    left -= count;
  }
}

template <typename W>
struct DownTile {
  template <int R>
  static HWY_NOINLINE void Run(const DownTask& task, const int32_t* rows, int panel) {
    constexpr int kAhead = 1024 / sizeof(W);
    const PackedSite& site = *task.site;
    const int64_t inputs = site.inputs;
    const int first = panel * kLanes;
    const int64_t width = std::min(kLanes, site.ranks - first);
    const W* weights = reinterpret_cast<const W*>(site.down) + first * inputs;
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
      SARDINE_UNROLL
      for (int i = 0; R < kDownRows && i < kDownChains * kLanes; i += kCacheLine / sizeof(W)) {
        __builtin_prefetch(weights + kAhead + i);
      }
      SARDINE_UNROLL
      for (int chain = 0; chain < kDownChains; ++chain) step(k, chain);
    }
    SARDINE_UNROLL
    for (int chain = 0; chain < kDownChains - 1; ++chain) {
      if (k + chain < inputs) step(k, chain);
    }
    const Vec scale = LoadVec(site.scales + first);
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec* sums = tile.sums[r];
      StoreVec(((sums[0] + sums[2]) + (sums[1] + sums[3])) * scale, task.low[rows[r]] + first);
    }
  }
};

inline void ProjectDown(const DownTask& task) {
  for (int panel = task.panels.begin; panel < task.panels.end; ++panel) {
    ForEachRowTile(task.rows, kDownRows, [&](const int32_t* rows, int count) HWY_ATTR {
      if (task.site->dtype == DType::kF16) {
        WithRows<DownTile<F16>, kDownRows>(count, task, rows, panel);
      } else {
        WithRows<DownTile<float>, kDownRows>(count, task, rows, panel);
      }
    });
  }
}

// Some vectors of one term, for some rows. Both `low` and `sums` are indexed by the step's rows.
struct UpPass {
  const std::byte* weights;
  int rank;
  int vectors;
  const float* low;
  int64_t low_pitch;
  float* sums;
  int64_t sums_pitch;
  int32_t first_row;    // The one that `sums` starts with.
  int64_t vector_step;  // In `sums`.
};

template <typename W>
struct UpTile {
  template <int R, int C>
  static HWY_INLINE void Vectors(const UpPass& pass, const float* const* low, float* const* sums,
                                 int64_t first) {
    const int64_t stride = int64_t{pass.rank} * kLanes;
    const W* weights = reinterpret_cast<const W*>(pass.weights) + first * stride;
    Tile<R, C> tile;
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) {
      tile.sums[i / C][i % C] = LoadVec(sums[i / C] + (first + i % C) * pass.vector_step);
    }
    for (int64_t j = 0; j < pass.rank; ++j, weights += kLanes) {
      Vec held[C];
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) held[c] = LoadVec(weights + c * stride);
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = Splat(low[r][j]);
        SARDINE_UNROLL
        for (int c = 0; c < C; ++c) tile.sums[r][c] = Fma(x, held[c], tile.sums[r][c]);
      }
    }
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) {
      StoreVec(tile.sums[i / C][i % C], sums[i / C] + (first + i % C) * pass.vector_step);
    }
  }

  template <int R>
  static HWY_NOINLINE void Run(const UpPass& given, const int32_t* rows) {
    constexpr int kWide = R * 4 + 6 <= kSums * 4 / 3 ? 4 : 2;
    const UpPass pass = given;  // A copy, which the stores cannot change.
    const float* low[R];
    float* sums[R];
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) {
      low[r] = pass.low + rows[r] * pass.low_pitch;
      sums[r] = pass.sums + (rows[r] - pass.first_row) * pass.sums_pitch;
    }
    int first = 0;
    for (; first + kWide <= pass.vectors; first += kWide) Vectors<R, kWide>(pass, low, sums, first);
    for (; first < pass.vectors; ++first) Vectors<R, 1>(pass, low, sums, first);
  }
};

inline void RunUpPass(const UpPass& pass, DType dtype, std::span<const int32_t> rows) {
  ForEachRowTile(rows, kTileRows, [&](const int32_t* first, int count) HWY_ATTR {
    if (dtype == DType::kF16) return WithRows<UpTile<F16>>(count, pass, first);
    WithRows<UpTile<float>>(count, pass, first);
  });
}

// For some lanes of one vector, of which `pass.sums` is the first. No other sum is touched.
inline HWY_NOINLINE void RunUpEdge(UpPass pass, DType dtype, std::span<const int32_t> rows,
                                   Range lanes) {
  float* const all = pass.sums;
  const int32_t first_row = pass.first_row;
  std::array<float, kLanes> vector = {};
  pass.vectors = 1;
  pass.sums = vector.data();
  for (const int32_t& row : rows) {
    float* own = all + (row - first_row) * pass.sums_pitch;
    pass.first_row = row;
    std::copy_n(own, lanes.size(), &vector[lanes.begin]);
    RunUpPass(pass, dtype, {&row, 1});
    std::copy_n(&vector[lanes.begin], lanes.size(), own);
  }
}

// Adds one term to the task's sums, for the outputs that they have in common.
inline void AddTerm(const MatmulTask& task, const AdaptedRows& adapted, const PackedTerm& term) {
  const PackedMatrix& matrix = *task.matrix;
  const PackedSite& site = *adapted.site;
  const Range own = matrix.OutputsOf(task.panels);
  const Range outputs = term.OutputsIn(matrix, task.panels);
  // A gated matrix's vectors start where the term's do, and take turns with the other half's.
  const int step = matrix.gated ? 2 * kLanes : kLanes;
  for (int begin = outputs.begin, end = 0; begin < outputs.end; begin = end) {
    const int column = begin - own.begin;
    const int vectors = begin % kLanes == 0 ? (outputs.end - begin) / kLanes : 0;
    const UpPass pass = {.weights = site.UpAt(term, begin),
                         .rank = term.ranks.size(),
                         .vectors = vectors,
                         .low = task.low[0] + term.ranks.begin,
                         .low_pitch = task.low.pitch,
                         .sums = task.sums + column / kLanes * step + column % kLanes +
                                 (matrix.gated ? term.half * kLanes : 0),
                         .sums_pitch = kMatmulTaskColumns,
                         .first_row = task.first_row,
                         .vector_step = step};
    if (vectors > 0) {
      end = begin + vectors * kLanes;
      RunUpPass(pass, site.dtype, adapted.rows);
    } else {
      const int start = begin / kLanes * kLanes;
      end = std::min(outputs.end, start + kLanes);
      RunUpEdge(pass, site.dtype, adapted.rows, Range{begin, end}.From(start));
    }
  }
}

inline void AddTerms(const MatmulTask& task) {
  for (const AdaptedRows& adapted : task.adapted) {
    for (const PackedTerm& term : adapted.site->terms) AddTerm(task, adapted, term);
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
