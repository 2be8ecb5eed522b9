// Which keys of a tile the rows of an attention task see.
#if defined(SARDINE_SIMD_SEEN_KEYS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_SEEN_KEYS_INL_H_
#undef SARDINE_SIMD_SEEN_KEYS_INL_H_
#else
#define SARDINE_SIMD_SEEN_KEYS_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

HWY_INLINE Range VisibleTo(const AttentionTask& task, int query) {
  return task.mask.Visible(task.position + query, task.key_length);
}

// A bit for each key that any row sees.
inline uint64_t BitsOfTask(const AttentionTask& task, const plan::KeyRun& run, int32_t tile) {
  if (run.full) return ~uint64_t{0};
  if (task.cells != nullptr) return task.cells[run.CellsOf(tile, task.queries)];
  return BitsOf(
      Range{VisibleTo(task, 0).begin, VisibleTo(task, task.queries - 1).end}.From(tile * kKeyTile));
}

struct SeenKeys {
  bool full;   // Whether each row sees every key.
  Range keys;  // From the first that any sees to the last.
};

// Of `count` rows from `row` on. Unless it is full, `visible` gets a bit for each key of each row.
HWY_INLINE SeenKeys FindSeenKeys(const AttentionTask& task, const plan::KeyRun& run, int32_t tile,
                                 int row, int count, uint64_t* visible) {
  if (run.full) return {true, {0, kKeyTile}};
  uint64_t any = 0;
  uint64_t all = ~any;
  for (int r = 0, query = row / task.group; r < count; ++query) {
    const uint64_t bits = task.cells == nullptr
                              ? BitsOf(VisibleTo(task, query).From(tile * kKeyTile))
                              : task.cells[run.CellsOf(tile, task.queries) + 1 + query];
    const int end = std::min(count, (query + 1) * task.group - row);
    for (; r < end; ++r) visible[r] = bits;
    any |= bits;
    all &= bits;
  }
  return {all == ~uint64_t{0}, {std::countr_zero(any), kKeyTile - std::countl_zero(any)}};
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
