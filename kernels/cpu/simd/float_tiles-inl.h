// Attention on a tile of keys in f32, for the attention library and the caches other than scaled16.
#if defined(SARDINE_SIMD_FLOAT_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_FLOAT_TILES_INL_H_
#undef SARDINE_SIMD_FLOAT_TILES_INL_H_
#else
#define SARDINE_SIMD_FLOAT_TILES_INL_H_
#endif

#include "kernels/cpu/simd/paged_operands-inl.h"
#include "kernels/cpu/simd/seen_keys-inl.h"
#include "kernels/cpu/simd/tensor_operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// `Operands` reads the task's queries, keys and values, and writes its output.
template <typename Operands, plan::Variant Kind = plan::Variant::kPlain>
class FloatTiles {
 public:
  using Task = typename Operands::Task;

  FloatTiles(const Task& task, float* scores, float* queries)
      : task_(task.attention),
        operands_(task),
        dim_(PaddedDim(task_.head_dim)),
        rows_(task_.queries * task_.group),
        scores_(scores),
        queries_(queries) {}

  Operands& operands() { return operands_; }

  // A tile's keys and values do not fit in the L1 cache together, so several groups are scored
  // before any takes its values.
  void Attend(const plan::KeyRun& run, int32_t tile, int32_t next, States states) {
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
          static_cast<SeenKeys&>(group) =
              FindSeenKeys(task_, run, tile, row, group.count, group.visible.data());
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
          Weigh(group, tile, states.From(group.row));
          AddValues(kv(group), group, states.From(group.row));
        }
      }
    };
    if constexpr (kPaged) {
      operands_.WithTile(tile, next, attend);
    } else {
      operands_.WithTile(tile, BitsOfTask(task_, run, tile), attend);
    }
  }

 private:
  static constexpr bool kPaged = std::is_same_v<Operands, PagedOperands>;

  // Some rows of the task, and their scores for one key tile.
  struct Group : SeenKeys {
    int row;
    int count;
    float* scores;
    std::array<uint64_t, kTileRows> visible;  // Unless it is full.
  };

  HWY_INLINE void Weigh(const Group& group, [[maybe_unused]] int32_t tile, States states) {
    if constexpr (kPaged) {
      operands_.ChangeScores({group.row, group.row + group.count}, tile, group.keys, group.scores);
    }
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
  int read_queries_ = 0;
};

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
