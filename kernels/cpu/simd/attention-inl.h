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
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// A task in progress, with its scratch memory laid out. `Operands` reads its queries, keys and
// values, and writes its output.
template <typename Operands, plan::Variant Kind = plan::Variant::kPlain>
class AttentionWork {
 public:
  explicit AttentionWork(const typename Operands::Task& task)
      : task_(task.attention),
        operands_(task),
        dim_(PaddedDim(task_.head_dim)),
        rows_(task_.queries * task_.group),
        scores_(task_.scratch),
        queries_(scores_ + kGroupsAtOnce * kTileRows * kKeyTile),
        split_{queries_ + rows_ * dim_, PaddedDim(task_.value_dim)},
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
      AttendTile(run, tile, next, states);
    });
    if (states.data == split_.data) FoldStates(total_, split_, rows_);
    operands_.Write(total_);
  }

  void AttendOneSplit(float* data) {
    const States states = {data, split_.dim};
    ClearStates(states, rows_);
    ForEachTile([&](const plan::KeyRun& run, int32_t tile, int32_t next)
                    HWY_ATTR { AttendTile(run, tile, next, states); });
  }

  void Fold(const float* states, std::span<const int64_t> offsets) {
    ClearStates(total_, rows_);
    for (const int64_t offset : offsets) {
      FoldStates(total_, {const_cast<float*>(states) + offset, split_.dim}, rows_);
    }
    operands_.Write(total_);
  }

 private:
  static constexpr bool kPaged = std::is_same_v<Operands, PagedOperands>;

  // Each with the one that comes next, or -1.
  template <typename Visit>
  HWY_INLINE void ForEachTile(Visit visit) {
    for (const plan::KeyRun& run : task_.runs) {
      const int32_t after = &run == &task_.runs.back() ? -1 : (&run + 1)->tiles.begin;
      for (int32_t tile = run.tiles.begin; tile < run.tiles.end; ++tile) {
        if (!operands_.Proceed()) return;
        visit(run, tile, tile + 1 < run.tiles.end ? tile + 1 : after);
      }
    }
  }

  Range VisibleTo(int query) const {
    return task_.mask.Visible(task_.position + query, task_.key_length);
  }

  // A bit for each key of a partial tile that `query` sees.
  uint64_t BitsOfQuery(const plan::KeyRun& run, int32_t tile, int query) const {
    if (task_.cells == nullptr) return BitsOf(VisibleTo(query).From(tile * kKeyTile));
    return task_.cells[run.CellsOf(tile, task_.queries) + 1 + query];
  }

  // That any row sees.
  uint64_t BitsOfTask(const plan::KeyRun& run, int32_t tile) const {
    if (run.full) return ~uint64_t{0};
    if (task_.cells != nullptr) return task_.cells[run.CellsOf(tile, task_.queries)];
    return BitsOf(
        Range{VisibleTo(0).begin, VisibleTo(task_.queries - 1).end}.From(tile * kKeyTile));
  }

  // Some rows of the task, and their scores for one key tile.
  struct Group {
    int row;
    int count;
    float* scores;
    bool full;                                // Whether each sees every key.
    Range keys;                               // From the first that any sees to the last.
    std::array<uint64_t, kTileRows> visible;  // Unless it is full.
  };

  HWY_INLINE void FindKeys(const plan::KeyRun& run, int32_t tile, Group& group) const {
    group.full = run.full;
    group.keys = {0, kKeyTile};
    if (group.full) return;
    uint64_t any = 0;
    uint64_t all = ~any;
    for (int r = 0, query = group.row / task_.group; r < group.count; ++query) {
      const uint64_t bits = BitsOfQuery(run, tile, query);
      const int end = std::min(group.count, (query + 1) * task_.group - group.row);
      for (; r < end; ++r) group.visible[r] = bits;
      any |= bits;
      all &= bits;
    }
    group.full = all == ~uint64_t{0};
    group.keys = {std::countr_zero(any), kKeyTile - std::countl_zero(any)};
  }

  // A tile's keys and values do not fit in the L1 cache together, so several groups are scored
  // before any takes its values.
  void AttendTile(const plan::KeyRun& run, int32_t tile, int32_t next, States states) {
    const auto attend = [&]<typename T>(const KvTile<T>& first) HWY_ATTR {
      KvTile<T> rest = first;
      rest.asks_ahead = false;
      const auto kv = [&](const Group& group) -> auto& { return group.row == 0 ? first : rest; };
      std::array<Group, kGroupsAtOnce> groups;
      for (int row = 0; row < rows_;) {
        int count = 0;
        for (; count < kGroupsAtOnce && row < rows_; ++count, row += kTileRows) {
          Group& group = groups[count];
          group.row = row;
          group.count = std::min(kTileRows, rows_ - row);
          group.scores = scores_ + count * kTileRows * kKeyTile;
          FindKeys(run, tile, group);
          for (; read_queries_ * task_.group < row + group.count; ++read_queries_) {
            operands_.ReadQuery(read_queries_, queries_ + read_queries_ * task_.group * dim_);
          }
          if (group.keys.empty()) continue;
          WithRows<Score<T>>(group.count, queries_ + row * dim_, kv(group), group.keys,
                             group.scores);
        }
        for (const Group& group : std::span(groups).first(count)) {
          if constexpr (!kPaged) operands_.PrefetchPart(next, group.row / kTileRows);
          if (group.keys.empty()) continue;
          Weigh(group, states.From(group.row));
          AddValues(kv(group), group, states.From(group.row));
        }
      }
    };
    if constexpr (kPaged) {
      operands_.WithTile(tile, next, attend);
    } else {
      operands_.WithTile(tile, BitsOfTask(run, tile), attend);
    }
  }

  HWY_INLINE void Weigh(const Group& group, States states) {
    if constexpr (kPaged) operands_.ChangeScores(group.count, group.keys, group.scores);
    for (int r = 0; r < group.count && (Kind == plan::Variant::kGeneral || !group.full); ++r) {
      float* scores = group.scores + r * kKeyTile;
      if constexpr (Kind == plan::Variant::kGeneral) {
        operands_.ChangeScores(group.row + r, group.keys, scores);
      }
      if (!group.full) HideScores(group.visible[r], group.keys, scores);
    }
    if (group.keys.size() == kKeyTile) {
      Soften<true>(group.scores, group.count, group.keys, states);
    } else {
      Soften<false>(group.scores, group.count, group.keys, states);
    }
    if constexpr (kPaged) operands_.ScaleWeights(group.count, group.keys, group.scores);
    if constexpr (Kind == plan::Variant::kGeneral) {
      for (int r = 0; r < group.count; ++r) {
        operands_.Drop(group.row + r, group.full ? ~uint64_t{0} : group.visible[r],
                       group.scores + r * kKeyTile);
      }
    }
  }

  // A weight of 0 times NaN is NaN. So unless all values are finite, the rows go together over the
  // first keys that all of them see, and a query's rows by themselves over the rest.
  template <typename T>
  HWY_INLINE void AddValues(const KvTile<T>& kv, const Group& group, States states) {
    if (group.full || operands_.ValuesAreFinite()) {
      return WithRows<Accumulate<T>>(group.count, group.scores, kv, group.keys, states);
    }
    uint64_t all = ~uint64_t{0};
    for (int r = 0; r < group.count; ++r) all &= group.visible[r];
    const int begin = std::countr_zero(all);
    const Range common = {begin, all == 0 ? begin : begin + std::countr_one(all >> begin)};
    const auto each_row = [&](Range keys) HWY_ATTR {
      for (int r = 0, end = 0; r < group.count && !keys.empty(); r = end) {
        while (end < group.count && group.visible[end] == group.visible[r]) ++end;
        ForEachRunOfBits(group.visible[r] & BitsOf(keys), [&](Range own) HWY_ATTR {
          WithRows<Accumulate<T>>(end - r, group.scores + r * kKeyTile, kv, own, states.From(r));
        });
      }
    };
    each_row({0, common.begin});
    if (!common.empty()) WithRows<Accumulate<T>>(group.count, group.scores, kv, common, states);
    each_row({common.end, kKeyTile});
  }

  const AttentionTask& task_;
  Operands operands_;
  const int dim_;
  const int rows_;
  float* const scores_;   // [kGroupsAtOnce][kTileRows][kKeyTile]
  float* const queries_;  // [rows_][dim_], scaled. Each is read just before its first use.
  const States split_;
  const States total_;
  int read_queries_ = 0;
};

inline void Attend(const PagedTask& task) { AttentionWork<PagedOperands>(task).AttendAll(); }

inline void AttendSplit(const PagedTask& task, float* states) {
  AttentionWork<PagedOperands>(task).AttendOneSplit(states);
}

inline void FoldSplits(const PagedTask& task, const float* states,
                       std::span<const int64_t> offsets) {
  AttentionWork<PagedOperands>(task).Fold(states, offsets);
}

inline void AttendTensors(const TensorTask& task) {
  if (task.job->variant == plan::Variant::kPlain)
    return AttentionWork<TensorOperands>(task).AttendAll();
  AttentionWork<TensorOperands, plan::Variant::kGeneral>(task).AttendAll();
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
