// The one attention kernel: prefill, decode and the attention library all run this code. A key that
// a row does not see never touches that row's result, even if it holds NaN.
#if defined(SARDINE_SIMD_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ATTENTION_INL_H_
#undef SARDINE_SIMD_ATTENTION_INL_H_
#else
#define SARDINE_SIMD_ATTENTION_INL_H_
#endif

#include "kernels/cpu/simd/float_tiles-inl.h"
#include "kernels/cpu/simd/int16_tiles-inl.h"
#include "kernels/cpu/simd/query_strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// A task in progress, with its scratch memory laid out. `Tiles` adds a tile of keys to its states.
template <typename Tiles>
class AttentionWork {
 public:
  explicit AttentionWork(const typename Tiles::Task& task)
      : task_(task.attention),
        rows_(task_.queries * task_.group),
        tiles_(task, task_.scratch, task_.scratch + kScoresSize),
        split_{task_.scratch + kScoresSize + RoundUp(rows_, kTileRows) * PaddedDim(task_.head_dim),
               PaddedDim(task_.value_dim)},
        total_(split_.From(rows_)) {}

  void AttendAll() {
    ClearStates(total_, rows_);
    States states = total_;  // Folding the first split into an empty total would only copy it.
    int32_t split = task_.runs.empty() ? 0 : task_.runs.front().tiles.begin / kTilesPerSplit;
    ForEachTile([&](const plan::KeyRun& run, int32_t tile, int32_t next) HWY_ATTR {
      if (std::exchange(split, tile / kTilesPerSplit) != tile / kTilesPerSplit) {
        if (states.data == split_.data) FoldStates(total_, split_, rows_);
        states = split_;
        ClearStates(states, rows_);
      }
      tiles_.Attend(run, tile, next, states);
    });
    if (states.data == split_.data) FoldStates(total_, split_, rows_);
    tiles_.operands().Write(total_);
  }

  void AttendOneSplit(float* data) {
    const States states = {data, split_.dim};
    ClearStates(states, rows_);
    ForEachTile([&](const plan::KeyRun& run, int32_t tile, int32_t next)
                    HWY_ATTR { tiles_.Attend(run, tile, next, states); });
  }

  void Fold(const float* states, std::span<const int64_t> offsets) {
    ClearStates(total_, rows_);
    for (const int64_t offset : offsets) {
      FoldStates(total_, {const_cast<float*>(states) + offset, split_.dim}, rows_);
    }
    tiles_.operands().Write(total_);
  }

 private:
  static constexpr int kScoresSize = kGroupsAtOnce * kTileRows * kKeyTile;

  // Each with the one that comes next, or -1.
  template <typename Visit>
  HWY_INLINE void ForEachTile(Visit visit) {
    for (const plan::KeyRun& run : task_.runs) {
      const int32_t after = &run == &task_.runs.back() ? -1 : (&run + 1)->tiles.begin;
      for (int32_t tile = run.tiles.begin; tile < run.tiles.end; ++tile) {
        if (!tiles_.operands().Proceed()) return;
        visit(run, tile, tile + 1 < run.tiles.end ? tile + 1 : after);
      }
    }
  }

  const AttentionTask& task_;
  const int rows_;
  Tiles tiles_;
  const States split_;
  const States total_;
};

template <bool Vnni>
void Attend(const PagedTask& task) {
  if (task.dtype == DType::kScaled16) return AttentionWork<Int16Tiles<Vnni>>(task).AttendAll();
  AttentionWork<FloatTiles<PagedOperands>>(task).AttendAll();
}

template <bool Vnni>
void AttendSplit(const PagedTask& task, float* states) {
  if (task.dtype == DType::kScaled16) {
    return AttentionWork<Int16Tiles<Vnni>>(task).AttendOneSplit(states);
  }
  AttentionWork<FloatTiles<PagedOperands>>(task).AttendOneSplit(states);
}

inline void FoldSplits(const PagedTask& task, const float* states,
                       std::span<const int64_t> offsets) {
  AttentionWork<FloatTiles<PagedOperands>>(task).Fold(states, offsets);
}

inline void AttendTensors(const TensorTask& task) {
  if (AttendInStrips(task)) return;
  if (task.job->variant == plan::Variant::kPlain)
    return AttentionWork<FloatTiles<TensorOperands>>(task).AttendAll();
  AttentionWork<FloatTiles<TensorOperands, plan::Variant::kGeneral>>(task).AttendAll();
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
