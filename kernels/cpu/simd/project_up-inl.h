// An adapter's second product, from a row's ranks to the sums of the base's product. Lanes go
// across outputs. Each sum goes on as one chain, over the ranks or their blocks in order.
#if defined(SARDINE_SIMD_PROJECT_UP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_PROJECT_UP_INL_H_
#undef SARDINE_SIMD_PROJECT_UP_INL_H_
#else
#define SARDINE_SIMD_PROJECT_UP_INL_H_
#endif

#include "kernels/cpu/simd/int16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// Some neighbouring vectors of one term.
struct UpPass {
  const PackedTerm* term;
  const LowRows* low;
  const std::byte* weights;
  int64_t vector_bytes;
  int vectors;
  float* sums;  // Of the step's row `first_row`.
  int32_t first_row;
  int64_t vector_step;  // In `sums`.
};

template <int R>
class FloatUp {
 public:
  HWY_INLINE FloatUp(const UpPass& pass, const int32_t* rows) : rank_(pass.term->ranks.size()) {
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) low_[r] = pass.low->values[rows[r]] + pass.term->ranks.begin;
  }

  // Vector c has its weights at weights + c * bytes, and row r's sums at sum(r, c).
  template <int C, typename Sum>
  HWY_INLINE void Add(const std::byte* weights, int64_t bytes, Sum sum) const {
    Tile<R, C> tile;
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) tile.sums[i / C][i % C] = LoadVec(sum(i / C, i % C));
    for (int64_t j = 0; j < rank_; ++j, weights += kLanes * sizeof(float)) {
      Vec held[C];
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c)
        held[c] = LoadVec(reinterpret_cast<const float*>(weights + c * bytes));
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = Splat(low_[r][j]);
        SARDINE_UNROLL
        for (int c = 0; c < C; ++c) tile.sums[r][c] = Fma(x, held[c], tile.sums[r][c]);
      }
    }
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) StoreVec(tile.sums[i / C][i % C], sum(i / C, i % C));
  }

 private:
  const int rank_;
  const float* low_[R];
};

template <bool Vnni, int R>
class Int16Up {
 public:
  HWY_INLINE Int16Up(const UpPass& pass, const int32_t* rows) : rank_(pass.term->ranks.size()) {
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r) low_[r] = pass.low->BlocksOf(rows[r]) + pass.term->first_block;
  }

  template <int C, typename Sum>
  HWY_INLINE void Add(const std::byte* weights, int64_t bytes, Sum sum) const {
    for (int64_t block = 0; block * kInt16Block < rank_; ++block) {
      const int64_t size = std::min<int64_t>(kInt16Block, rank_ - block * kInt16Block);
      Int16Tile<Vnni, R, C> tile;
      for (int64_t j = 0; j < size; j += 2, weights += kLanes * sizeof(int32_t)) {
        IntVec held[C];
        SARDINE_UNROLL
        for (int c = 0; c < C; ++c)
          held[c] = LoadPairs(reinterpret_cast<const int16_t*>(weights + c * bytes));
        SARDINE_UNROLL
        for (int r = 0; r < R; ++r) {
          const IntVec pair = SplatPair(low_[r][block].values + j);
          SARDINE_UNROLL
          for (int c = 0; c < C; ++c)
            tile.sums[r][c] = AddProducts<Vnni>(tile.sums[r][c], held[c], pair);
        }
      }
      Tile<R, C> added;
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) {
        const Vec scale = LoadVec(reinterpret_cast<const Bf16*>(weights + c * bytes));
        SARDINE_UNROLL
        for (int r = 0; r < R; ++r) {
          added.sums[r][c] =
              Fma(tile.Sum(r, c), scale * Splat(low_[r][block].scale), LoadVec(sum(r, c)));
        }
      }
      SARDINE_UNROLL
      for (int i = 0; i < R * C; ++i) StoreVec(added.sums[i / C][i % C], sum(i / C, i % C));
      weights += kLanes * sizeof(Bf16);
    }
  }

 private:
  const int rank_;
  const LowBlock* low_[R];
};

template <bool InInt16, bool Vnni>
struct UpTiles {
  static constexpr int kRows = kTileRows;

  template <int R>
  static HWY_NOINLINE void Run(const int32_t* rows, const UpPass& given) {
    constexpr int kWide = kSums == 24 || R < 3 ? 4 : 2;
    const UpPass pass = given;  // A copy, which the stores cannot change.
    const std::conditional_t<InInt16, Int16Up<Vnni, R>, FloatUp<R>> up(pass, rows);
    float* sums[R];
    SARDINE_UNROLL
    for (int r = 0; r < R; ++r)
      sums[r] = pass.sums + (rows[r] - pass.first_row) * kMatmulTaskColumns;
    int64_t first = 0;
    const auto sum = [&](int r, int c) { return sums[r] + (first + c) * pass.vector_step; };
    for (; first + kWide <= pass.vectors; first += kWide) {
      up.template Add<kWide>(pass.weights + first * pass.vector_bytes, pass.vector_bytes, sum);
    }
    for (; first < pass.vectors; ++first) {
      up.template Add<1>(pass.weights + first * pass.vector_bytes, pass.vector_bytes, sum);
    }
  }
};

// For some lanes of one vector, of which `pass.sums` is the first. No other sum is touched.
template <typename Tiles>
HWY_NOINLINE void RunUpEdge(UpPass pass, std::span<const int32_t> rows, Range lanes) {
  float* const all = pass.sums;
  const int32_t first_row = pass.first_row;
  std::array<float, kLanes> vector = {};
  pass.vectors = 1;
  pass.sums = vector.data();
  for (const int32_t& row : rows) {
    float* own = all + (row - first_row) * kMatmulTaskColumns;
    pass.first_row = row;
    std::copy_n(own, lanes.size(), &vector[lanes.begin]);
    Tiles::template Run<1>(&row, pass);
    std::copy_n(&vector[lanes.begin], lanes.size(), own);
  }
}

// Adds one term to the task's sums, for the outputs that they have in common.
template <typename Tiles>
void AddTerm(const MatmulTask& task, const AdaptedRows& adapted, const PackedTerm& term) {
  const PackedMatrix& matrix = *task.matrix;
  const int first_output = matrix.OutputsOf(task.panels).begin;
  const Range outputs = term.OutputsIn(matrix, task.panels);
  const int64_t bytes = adapted.site->VectorBytes(term);
  // A gated matrix's vectors start where the term's do, and take turns with the other half's.
  const int step = matrix.gated ? 2 * kLanes : kLanes;
  float* const sums = task.sums + (matrix.gated ? term.half * kLanes : 0);
  for (int begin = outputs.begin, end = 0; begin < outputs.end; begin = end) {
    const int column = begin - first_output;
    const UpPass pass = {
        .term = &term,
        .low = task.low,
        .weights = term.up + (begin / kLanes - term.outputs.begin / kLanes) * bytes,
        .vector_bytes = bytes,
        .vectors = begin % kLanes == 0 ? (outputs.end - begin) / kLanes : 0,
        .sums = sums + column / kLanes * step + column % kLanes,
        .first_row = task.first_row,
        .vector_step = step};
    if (pass.vectors > 0) {
      end = begin + pass.vectors * kLanes;
      WithListedRows<Tiles>(adapted.rows, pass);
    } else {
      const int start = begin / kLanes * kLanes;
      end = std::min(outputs.end, start + kLanes);
      RunUpEdge<Tiles>(pass, adapted.rows, Range{begin, end}.From(start));
    }
  }
}

template <bool Vnni>
void ProjectUp(const MatmulTask& task) {
  for (const AdaptedRows& adapted : task.adapted) {
    for (const PackedTerm& term : adapted.site->terms) {
      if (adapted.site->in_int16) {
        AddTerm<UpTiles<true, Vnni>>(task, adapted, term);
      } else {
        AddTerm<UpTiles<false, false>>(task, adapted, term);
      }
    }
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
