// Checks on a caller's tensors. Each error starts with the argument's name.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/plan/head_strides.h"
#include "sardine/tensor.h"

namespace sardine::kernels::plan {

// Of a dimension, of a tensor's rows, and of an offset either way. Sums of two fit in 32 bits.
inline constexpr int32_t kMaxLength = (1 << 30) - 1;
inline constexpr int32_t kMaxSequences = 1 << 22;
inline constexpr int kMaxRank = 8;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

inline constexpr std::array kFloatTypes = {DType::kF32, DType::kF16, DType::kBf16};

using Shape = std::vector<int64_t>;

std::string ShapeText(std::span<const int64_t> shape);

// For a shape that has been checked.
int64_t ElementsOf(std::span<const int64_t> shape);

// No product of its dimensions can then overflow.
absl::Status CheckShape(std::string_view name, std::span<const int64_t> shape);

absl::Status CheckType(std::string_view name, DType dtype, std::span<const DType> allowed);

// The shape, and that the data is dense, as large as it says and aligned.
absl::Status CheckTensor(std::string_view name, const Tensor& tensor);
absl::Status CheckHostTensor(std::string_view name, const Tensor& tensor);

// The same for queries, keys or values, which may have strides. Their shape has been checked, and
// has a rank of 3 or more.
absl::StatusOr<HeadStrides> CheckHeads(std::string_view name, const Tensor& tensor);

// Offsets start at 0, never fall, and end at or before `end`.
absl::Status CheckOffsets(std::string_view name, std::span<const int32_t> offsets, int64_t end);

// The strides, in elements, with which `shape` reads as `wanted`. They are 0 where it broadcasts.
// `meaning` names the dimensions of `wanted`.
absl::StatusOr<Shape> BroadcastStrides(std::string_view name, std::span<const int64_t> shape,
                                       const Shape& wanted, std::string_view meaning);

// ResourceExhausted if such a tensor would take more than `max_bytes`.
absl::Status CheckSize(std::string_view name, DType dtype, const Shape& shape, int64_t max_bytes);

absl::StatusOr<HostTensor> Zeros(std::string_view name, DType dtype, Shape shape,
                                 int64_t max_bytes = int64_t{1} << 40);

}  // namespace sardine::kernels::plan
