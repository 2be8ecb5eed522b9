#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/plan/placement.h"
#include "kernels/plan/plan.h"
#include "kernels/plan/terms.h"
#include "sardine/attention.h"

namespace sardine::kernels::plan {

inline constexpr int32_t kMaxHeads = 4096;
inline constexpr int32_t kMaxHeadSize = 4096;

// Queries, keys or values.
struct Operand {
  const std::byte* data = nullptr;
  HeadStrides strides;

  const std::byte* At(int64_t row, int32_t head) const {
    return data + strides.OffsetOf(row, head);
  }
};

// A call whose arguments have been checked: a kernel that follows it stays within the tensors. It
// refers to the inputs, which must outlive it.
struct Problem {
  const AttentionInputs* inputs = nullptr;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t value_dim = 0;
  DType output_dtype = DType::kF32;
  Operand q;
  Operand k;
  Operand v;
  Operand additional_k;
  Operand additional_v;
  Placement placement;
  PlanKey key;  // A kernel adds its tile and its device.
  Terms terms;

  int32_t group() const { return heads / kv_heads; }
  bool is_neighborhood() const { return !key.pattern.axes.empty(); }
  int32_t OffsetOf(int32_t sequence) const {
    return is_neighborhood() ? 0 : key.OffsetOf(sequence);
  }
  int32_t KeysOf(int32_t sequence) const {
    return placement.sequences[sequence].keys + key.pattern.additional_keys;
  }

  // A row of k, or from placement.key_rows on, of additional_k.
  int32_t KeyRow(int32_t sequence, int32_t key_index) const {
    const int32_t own = placement.sequences[sequence].keys;
    if (key_index < own) return placement.KeyRow(sequence, key_index);
    return placement.key_rows + sequence * key.pattern.additional_keys + (key_index - own);
  }

  Shape OutputShape() const;
  Shape LseShape() const;
};

enum class Check { kAll, kShapesAndMask };

absl::StatusOr<Problem> MakeProblem(const AttentionInputs& inputs, Check check);

// Whether `shape`, of a bias or a dense mask, reads as [sequences, heads, queries, keys], and with
// which strides.
absl::StatusOr<Shape> ScoreStrides(std::string_view name, const Shape& shape,
                                   const Problem& problem);

// Checks the mask and fills problem.key, but for the number of additional keys.
absl::Status ReadMask(const Mask& mask, Problem& problem);
// Its last step.
absl::Status ReadTileLists(const TileLists& lists, Problem& problem);

}  // namespace sardine::kernels::plan
