// The one attention kernel: prefill, decode and the attention library all run this code. A key that
// a row does not see never touches that row's result, even if it holds NaN.
#if defined(SARDINE_SIMD_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ATTENTION_INL_H_
#undef SARDINE_SIMD_ATTENTION_INL_H_
#else
#define SARDINE_SIMD_ATTENTION_INL_H_
#endif

#include "kernels/cpu/simd/paged_operands-inl.h"
#include "kernels/cpu/simd/tensor_operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::HWY_NAMESPACE {

// A task in progress, with its scratch memory laid out. `Operands` reads its queries, keys and
// values, and writes its output.
template <typename Operands, Variant Kind = Variant::kPlain>
class AttentionWork {
 public:
  explicit AttentionWork(const typename Operands::Task& task)
      : task_(task.attention),
        operands_(task),
        dim_(PaddedDim(task_.head_dim)),
        rows_(task_.queries * task_.group),
        scores_(task_.scratch),
        queries_(scores_ + kTileRows * kKeyTile),
        split_{queries_ + rows_ * dim_, PaddedDim(task_.value_dim)},
        total_(split_.From(rows_)) {}

  void AttendAll() {
    ClearStates(total_, rows_);
    States states = total_;  // Folding the first split into an empty total would only copy it.
    int32_t split = task_.runs.empty() ? 0 : task_.runs.front().tiles.begin / kTilesPerSplit;
    ForEachTile([&](const KeyRun& run, int32_t tile, int32_t next) HWY_ATTR {
      if (std::exchange(split, tile / kTilesPerSplit) != tile / kTilesPerSplit) {
        if (states.data == split_.data) FoldStates(total_, split_, rows_);
        states = split_;
        ClearStates(states, rows_);
      }
      AttendTile(run, tile, next, states);
    });
    if (states.data == split_.data) FoldStates(total_, split_, rows_);
    operands_.Write(total_);
  }

  void AttendOneSplit(float* data) {
    const States states = {data, split_.dim};
    ClearStates(states, rows_);
    ForEachTile([&](const KeyRun& run, int32_t tile, int32_t next)
                    HWY_ATTR { AttendTile(run, tile, next, states); });
  }

  void Fold(const float* states, int splits) {
    ClearStates(total_, rows_);
    const States first = {const_cast<float*>(states), split_.dim};
    for (int i = 0; i < splits; ++i) FoldStates(total_, first.From(i * rows_), rows_);
    operands_.Write(total_);
  }

 private:
  // Each with the one that comes next, or -1.
  template <typename Visit>
  HWY_INLINE void ForEachTile(Visit visit) {
    for (const KeyRun& run : task_.runs) {
      const int32_t after = &run == &task_.runs.back() ? -1 : (&run + 1)->tiles.begin;
      for (int32_t tile = run.tiles.begin; tile < run.tiles.end; ++tile) {
        if (!operands_.Proceed()) return;
        visit(run, tile, tile + 1 < run.tiles.end ? tile + 1 : after);
      }
    }
  }

  Range VisibleTo(int row) const {
    return task_.mask.Visible(task_.position + row / task_.group, task_.key_length);
  }

  bool AllSee(int32_t tile, int row, int count) const {
    return VisibleTo(row + count - 1).begin <= tile * kKeyTile &&
           VisibleTo(row).end >= (tile + 1) * kKeyTile;
  }

  // A bit for each key of the tile that `row` sees.
  uint64_t BitsOfRow(const KeyRun& run, int32_t tile, int row) const {
    if (run.full) return ~uint64_t{0};
    if (task_.cells == nullptr) return BitsOf(VisibleTo(row).From(tile * kKeyTile));
    return task_.cells[run.CellsOf(tile, task_.queries) + 1 + row / task_.group];
  }

  // That any row sees.
  uint64_t BitsOfTask(const KeyRun& run, int32_t tile) const {
    if (run.full) return ~uint64_t{0};
    if (task_.cells != nullptr) return task_.cells[run.CellsOf(tile, task_.queries)];
    return BitsOf(Range{VisibleTo(0).begin, VisibleTo(rows_ - 1).end}.From(tile * kKeyTile));
  }

  void AttendTile(const KeyRun& run, int32_t tile, int32_t next, States states) {
    operands_.WithTile(tile, BitsOfTask(run, tile), [&](const auto& kv) HWY_ATTR {
      for (int row = 0; row < rows_; row += kTileRows) {
        const int count = std::min(kTileRows, rows_ - row);
        for (; read_queries_ * task_.group < row + count; ++read_queries_) {
          operands_.ReadQuery(read_queries_, queries_ + read_queries_ * task_.group * dim_);
        }
        if (next >= 0) operands_.PrefetchPart(next, row / kTileRows);
        if constexpr (Kind == Variant::kGeneral) {
          AttendGeneral(kv, run, tile, row, count, states.From(row));
        } else if (run.full || AllSee(tile, row, count)) {
          AttendFull(kv, row, count, states.From(row));
        } else {
          AttendPartial(kv, tile * kKeyTile, row, count, states.From(row));
        }
      }
    });
  }

  template <typename T>
  void AttendFull(const KvTile<T>& kv, int row, int count, States states) {
    constexpr Range kAll = {0, kKeyTile};
    WithRows<Score<T>>(count, queries_ + row * dim_, kv, kAll, scores_);
    Soften(scores_, count, kAll, states);
    WithRows<Accumulate<T>>(count, scores_, kv, kAll, states);
  }

  template <typename T>
  void AttendPartial(const KvTile<T>& kv, int32_t first_key, int row, int count, States states) {
    std::array<Range, kTileRows> visible;
    for (int r = 0; r < count; ++r) {
      const Range keys = VisibleTo(row + r);
      visible[r] = {std::clamp(keys.begin - first_key, 0, kKeyTile),
                    std::clamp(keys.end - first_key, 0, kKeyTile)};
    }
    const Range any = {visible[0].begin, visible[count - 1].end};
    if (any.empty()) return;
    WithRows<Score<T>>(count, queries_ + row * dim_, kv, any, scores_);
    for (int r = 0; r < count; ++r) HideScores(visible[r], scores_ + r * kKeyTile);
    Soften(scores_, count, any, states);
    if (operands_.ValuesAreFinite())
      return WithRows<Accumulate<T>>(count, scores_, kv, any, states);

    // The rows go together over the keys that all of them see, and one by one over the rest.
    const int32_t last_begin = visible[count - 1].begin;
    const Range common = {last_begin, std::max(last_begin, visible[0].end)};
    const auto each_row = [&](Range keys) HWY_ATTR {
      for (int r = 0; r < count; ++r) AccumulateRow(kv, r, visible[r].Intersect(keys), states);
    };
    each_row({0, common.begin});
    if (!common.empty()) WithRows<Accumulate<T>>(count, scores_, kv, common, states);
    each_row({common.end, kKeyTile});
  }

  template <typename T>
  void AttendGeneral(const KvTile<T>& kv, const KeyRun& run, int32_t tile, int row, int count,
                     States states) {
    std::array<uint64_t, kTileRows> visible;
    uint64_t any = 0;
    for (int r = 0; r < count; ++r) any |= visible[r] = BitsOfRow(run, tile, row + r);
    if (any == 0) return;
    const Range keys = {std::countr_zero(any), kKeyTile - std::countl_zero(any)};
    WithRows<Score<T>>(count, queries_ + row * dim_, kv, keys, scores_);
    for (int r = 0; r < count; ++r) {
      operands_.ChangeScores(row + r, keys, scores_ + r * kKeyTile);
      if (~visible[r] != 0) HideScores(visible[r], keys, scores_ + r * kKeyTile);
    }
    Soften(scores_, count, keys, states);
    for (int r = 0; r < count; ++r) operands_.Drop(row + r, visible[r], scores_ + r * kKeyTile);
    if (operands_.ValuesAreFinite())
      return WithRows<Accumulate<T>>(count, scores_, kv, keys, states);
    for (int r = 0; r < count; ++r) {
      ForEachRunOfBits(visible[r], [&](Range own) HWY_ATTR { AccumulateRow(kv, r, own, states); });
    }
  }

  template <typename T>
  HWY_INLINE void AccumulateRow(const KvTile<T>& kv, int r, Range keys, States states) {
    if (keys.empty()) return;
    Accumulate<T>::template Run<1>(scores_ + r * kKeyTile, kv, keys, states.From(r));
  }

  const AttentionTask& task_;
  Operands operands_;
  const int dim_;
  const int rows_;
  float* const scores_;   // [kTileRows][kKeyTile]
  float* const queries_;  // [rows_][dim_], scaled. Each is read just before its first use.
  const States split_;
  const States total_;
  int read_queries_ = 0;
};

inline void Attend(const PagedTask& task) { AttentionWork<PagedOperands>(task).AttendAll(); }

inline void AttendSplit(const PagedTask& task, float* states) {
  AttentionWork<PagedOperands>(task).AttendOneSplit(states);
}

inline void FoldSplits(const PagedTask& task, const float* states, int splits) {
  AttentionWork<PagedOperands>(task).Fold(states, splits);
}

inline void AttendTensors(const TensorTask& task) {
  if (task.job->variant == Variant::kPlain) return AttentionWork<TensorOperands>(task).AttendAll();
  AttentionWork<TensorOperands, Variant::kGeneral>(task).AttendAll();
}

}  // namespace sardine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
