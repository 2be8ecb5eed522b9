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

  // Given `states`, its runs lie within one split, and the result stays there.
  void Begin(float* states) {
    writes_ = states == nullptr;
    // Folding the first split into an empty total would only copy it.
    states_ = {writes_ ? total_.data : states, total_.dim};
    ClearStates(states_, rows_);
    split_index_ = task_.runs.empty() ? 0 : task_.runs.front().tiles.begin / kTilesPerSplit;
  }

  HWY_INLINE void Add(const plan::KeyRun& run, int32_t tile, int32_t next) {
    if (std::exchange(split_index_, tile / kTilesPerSplit) != tile / kTilesPerSplit) {
      if (states_.data == split_.data) FoldStates(total_, split_, rows_);
      states_ = split_;
      ClearStates(states_, rows_);
    }
    tiles_.Attend(run, tile, next, states_);
  }

  void End() {
    if (states_.data == split_.data) FoldStates(total_, split_, rows_);
    if (writes_) tiles_.operands().Write(total_);
  }

  void AttendAll() {
    Begin(nullptr);
    ForEachTile([&](const plan::KeyRun& run, int32_t tile, int32_t next)
                    HWY_ATTR { Add(run, tile, next); });
    End();
  }

  void Fold(const float* states, std::span<const int64_t> offsets) {
    ClearStates(total_, rows_);
    for (const int64_t offset : offsets) {
      FoldStates(total_, {const_cast<float*>(states) + offset, split_.dim}, rows_);
    }
    tiles_.operands().Write(total_);
  }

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

 private:
  static constexpr int kScoresSize = kGroupsAtOnce * kTileRows * kKeyTile;

  const AttentionTask& task_;
  const int rows_;
  Tiles tiles_;
  const States split_;
  const States total_;
  States states_ = {};  // Those that tiles are added to.
  int32_t split_index_ = 0;
  bool writes_ = true;
};

template <typename Tiles>
void AttendTogether(std::span<const PagedTask> tasks) {
  std::array<std::optional<AttentionWork<Tiles>>, kMostHeadsTogether> works;
  for (size_t i = 0; i < tasks.size(); ++i) works[i].emplace(tasks[i]).Begin(tasks[i].states);
  // NOLINTBEGIN(bugprone-unchecked-optional-access): there is one for each task.
  works[0]->ForEachTile([&](const plan::KeyRun& run, int32_t tile, int32_t next) HWY_ATTR {
    for (size_t i = 0; i < tasks.size(); ++i) works[i]->Add(run, tile, next);
  });
  for (size_t i = 0; i < tasks.size(); ++i) works[i]->End();
  // NOLINTEND(bugprone-unchecked-optional-access)
}

template <bool Vnni>
void Attend(std::span<const PagedTask> tasks) {
  if (tasks.front().dtype == DType::kScaled16) return AttendTogether<Int16Tiles<Vnni>>(tasks);
  AttendTogether<FloatTiles<PagedOperands>>(tasks);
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
