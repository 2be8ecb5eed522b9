#include "sardine/pack.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/status.h"
#include "kernels/plan/tensors.h"

namespace sardine {
namespace {

std::string_view NameOf(PackForm form) {
  constexpr std::array kNames = {"lengths", "cu_seqlens", "document_ids", "position_ids",
                                 "id_mask"};
  return kNames[static_cast<int>(form)];
}

absl::StatusOr<std::vector<int32_t>> LengthsOf(PackForm form, std::span<const int32_t> row) {
  std::vector<int32_t> lengths;
  if (form == PackForm::kLengths) {
    const auto negative = std::find_if(row.begin(), row.end(), [](int32_t n) { return n < 0; });
    if (negative != row.end()) return Invalid("lengths holds ", *negative, ", which is negative");
    lengths.assign(row.begin(), row.end());
  } else if (form == PackForm::kCuSeqlens) {
    RETURN_IF_ERROR(kernels::plan::CheckOffsets("cu_seqlens", row, kernels::plan::kMaxLength));
    for (size_t i = 1; i < row.size(); ++i) lengths.push_back(row[i] - row[i - 1]);
  } else {
    const int step = form == PackForm::kPositionIds ? 1 : 0;
    int64_t last = 0;
    for (const int32_t id : row) {
      if (form == PackForm::kIdMask && id == 0) continue;
      if (lengths.empty() || id != last + step) lengths.push_back(0);
      ++lengths.back();
      last = id;
    }
  }
  return lengths;
}

absl::Status CheckTokens(const Tensor& tensor) {
  constexpr std::array kTypes = {DType::kF32,    DType::kF16,    DType::kBf16,
                                 DType::kF8E4M3, DType::kF8E5M2, DType::kBool};
  RETURN_IF_ERROR(kernels::plan::CheckType("the tensor", tensor.dtype, kTypes));
  return kernels::plan::CheckHostTensor("the tensor", tensor);
}

}  // namespace

// `runs` count from the row's start.
absl::Status Pack::AddRow(PackForm form, std::span<const int32_t> row, std::vector<Run>& runs) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> lengths, LengthsOf(form, row));
  const int32_t before = tokens();
  for (const int32_t length : lengths) {
    if (length > kernels::plan::kMaxLength - tokens() ||
        cu_seqlens_.size() > kernels::plan::kMaxSequences) {
      return Invalid(NameOf(form), " overflows the limit of ", kernels::plan::kMaxLength,
                     " tokens in ", kernels::plan::kMaxSequences, " sequences");
    }
    cu_seqlens_.push_back(tokens() + length);
    longest_ = std::max(longest_, length);
  }
  int64_t width = tokens() - before;
  if (form == PackForm::kIdMask) {
    width = std::ssize(row);
    for (int64_t column = 0; column < width; ++column) {
      if (row[column] == 0) continue;
      if (column == 0 || row[column - 1] == 0) runs.push_back({column, 0});
      ++runs.back().size;
    }
  } else if (width > 0) {
    runs.push_back({0, width});
  }
  if (width > kernels::plan::kMaxLength)
    return Invalid(NameOf(form), " has a row that overflows ", kernels::plan::kMaxLength);
  width_ = std::max(width_, static_cast<int32_t>(width));
  return absl::OkStatus();
}

absl::StatusOr<Pack> Pack::From(PackForm form, const std::vector<std::vector<int32_t>>& rows,
                                int32_t width) {
  Pack pack;
  std::vector<size_t> row_ends;
  for (const std::vector<int32_t>& row : rows) {
    RETURN_IF_ERROR(pack.AddRow(form, row, pack.runs_));
    row_ends.push_back(pack.runs_.size());
  }
  if (width != 0 && width < pack.width_) {
    return Invalid("width is ", width, ", and ", NameOf(form), " has a row of ", pack.width_);
  }
  pack.width_ = std::max(pack.width_, width);
  if (std::ssize(rows) * std::max(pack.width_, 1) > kernels::plan::kMaxLength) {
    return Invalid(NameOf(form), " has ", rows.size(), " rows of width ", pack.width_,
                   ", which overflows the limit of ", kernels::plan::kMaxLength, " tokens");
  }
  pack.rows_ = static_cast<int32_t>(rows.size());
  for (size_t row = 0, run = 0; row < rows.size(); ++row) {
    for (; run < row_ends[row]; ++run) pack.runs_[run].index += row * pack.width_;
  }
  return pack;
}

std::vector<int32_t> Pack::Lengths() const {
  return LengthsOf(PackForm::kCuSeqlens, cu_seqlens_).value();
}

std::vector<int32_t> Pack::Indices() const {
  std::vector<int32_t> indices(tokens());
  auto to = indices.begin();
  for (const Run& run : runs_) {
    std::iota(to, to + run.size, static_cast<int32_t>(run.index));
    to += run.size;
  }
  return indices;
}

std::vector<int32_t> Pack::DocumentIds() const {
  std::vector<int32_t> ids;
  ids.reserve(tokens());
  for (int32_t b = 0; b + 1 < std::ssize(cu_seqlens_); ++b) ids.resize(cu_seqlens_[b + 1], b);
  return ids;
}

std::vector<int32_t> Pack::PositionIds() const {
  std::vector<int32_t> ids = DocumentIds();
  for (int32_t token = 0; token < tokens(); ++token) ids[token] = token - cu_seqlens_[ids[token]];
  return ids;
}

std::vector<int32_t> Pack::Boundaries(int32_t before) const {
  std::vector<int32_t> last_tokens;
  for (size_t b = 1; b < cu_seqlens_.size() && cu_seqlens_[b] <= before; ++b) {
    if (cu_seqlens_[b] > cu_seqlens_[b - 1]) last_tokens.push_back(cu_seqlens_[b] - 1);
  }
  return last_tokens;
}

absl::Status Pack::CheckContext(int32_t context) const {
  for (size_t b = 0; b + 1 < cu_seqlens_.size(); ++b) {
    const int32_t length = cu_seqlens_[b + 1] - cu_seqlens_[b];
    if (length <= context) continue;
    return Invalid("sequence ", b, " has ", length, " tokens, and the context is ", context);
  }
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> Pack::Unpad(const Tensor& padded) const {
  RETURN_IF_ERROR(CheckTokens(padded));
  if (padded.shape.size() < 2 || padded.shape[0] != rows_ || padded.shape[1] != width_) {
    return Invalid("the tensor has the shape ", kernels::plan::ShapeText(padded.shape),
                   ", and the pack is [", rows_, ", ", width_, ", ...]");
  }
  kernels::plan::Shape shape(padded.shape.begin() + 1, padded.shape.end());
  shape[0] = tokens();
  const int64_t bytes =
      kernels::plan::ElementsOf(std::span(shape).subspan(1)) * SizeOf(padded.dtype);
  ASSIGN_OR_RETURN(HostTensor packed,
                   kernels::plan::Zeros("the packed tensor", padded.dtype, shape));
  auto to = packed.data.begin();
  for (const Run& run : runs_) {
    to = std::copy_n(padded.data.begin() + run.index * bytes, run.size * bytes, to);
  }
  return packed;
}

absl::StatusOr<HostTensor> Pack::Pad(const Tensor& packed) const {
  RETURN_IF_ERROR(CheckTokens(packed));
  if (packed.shape.empty() || packed.shape[0] != tokens()) {
    return Invalid("the tensor has the shape ", kernels::plan::ShapeText(packed.shape),
                   ", and the pack has ", tokens(), " tokens");
  }
  const int64_t bytes =
      kernels::plan::ElementsOf(std::span(packed.shape).subspan(1)) * SizeOf(packed.dtype);
  kernels::plan::Shape shape = packed.shape;
  shape[0] = width_;
  shape.insert(shape.begin(), rows_);
  ASSIGN_OR_RETURN(HostTensor padded,
                   kernels::plan::Zeros("the padded tensor", packed.dtype, shape));
  auto from = packed.data.begin();
  for (const Run& run : runs_) {
    std::copy_n(from, run.size * bytes, padded.data.begin() + run.index * bytes);
    from += run.size * bytes;
  }
  return padded;
}

}  // namespace sardine
