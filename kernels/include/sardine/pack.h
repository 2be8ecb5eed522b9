#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "sardine/tensor.h"

namespace sardine {

// The ways of describing one row of a batch.
enum class PackForm {
  kLengths,      // The sequences' lengths. A zero is a sequence with no token.
  kCuSeqlens,    // Their running sum, from 0.
  kDocumentIds,  // One for each token. A run of equal ids is a sequence.
  kPositionIds,  // One for each token. Any step other than +1 starts a sequence.
  kIdMask,       // As document ids, once the zeros, which are padding, have been dropped.
};

// A batch of [rows, width] tokens, in which each row holds whole sequences and maybe padding. Its
// packed form is the sequences end to end, row after row.
class Pack {
 public:
  // `width` is by default that of the longest row. What a row does not fill is padding.
  static absl::StatusOr<Pack> From(PackForm form, const std::vector<std::vector<int32_t>>& rows,
                                   int32_t width = 0);

  int32_t rows() const { return rows_; }
  int32_t width() const { return width_; }
  int32_t tokens() const { return cu_seqlens_.back(); }
  int32_t longest() const { return longest_; }
  const std::vector<int32_t>& cu_seqlens() const { return cu_seqlens_; }
  std::vector<int32_t> Lengths() const;

  // For each packed token: row * width + column, its sequence's number, and its place in that.
  std::vector<int32_t> Indices() const;
  std::vector<int32_t> DocumentIds() const;
  std::vector<int32_t> PositionIds() const;

  // The packed tokens that end a sequence. Each predicts across a boundary, and must not be scored.
  // Those from `before` on are left out.
  std::vector<int32_t> Boundaries(int32_t before = INT32_MAX) const;

  // An error if a sequence is longer than a model's context. The pack as a whole may be.
  absl::Status CheckContext(int32_t context) const;

  // From [rows, width, ...] to [tokens, ...], and back with zeros for padding. In host memory.
  absl::StatusOr<HostTensor> Unpad(const Tensor& padded) const;
  absl::StatusOr<HostTensor> Pad(const Tensor& packed) const;

 private:
  // Neighbouring tokens that are not padding.
  struct Run {
    int64_t index;
    int64_t size;
  };

  Pack() = default;
  absl::Status AddRow(PackForm form, std::span<const int32_t> row, std::vector<Run>& runs);

  int32_t rows_ = 0;
  int32_t width_ = 0;
  int32_t longest_ = 0;
  std::vector<int32_t> cu_seqlens_ = {0};
  std::vector<Run> runs_;
};

}  // namespace sardine
