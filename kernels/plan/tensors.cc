#include "kernels/plan/tensors.h"

#include <algorithm>
#include <functional>
#include <new>
#include <numeric>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kernels/dtype.h"

namespace sardine::kernels::plan {
namespace {

absl::Status CheckData(std::string_view name, const Tensor& tensor, int64_t elements) {
  const int size = SizeOf(tensor.dtype);
  const int64_t bytes = elements * size;
  if (std::ssize(tensor.data) != bytes) {
    return Invalid(name, " has ", tensor.data.size(), " bytes of data, and ", NameOf(tensor.dtype),
                   " of shape ", ShapeText(tensor.shape), " takes ", bytes);
  }
  if (bytes > 0 && reinterpret_cast<uintptr_t>(tensor.data.data()) % size != 0) {
    return Invalid(name, " has data that is not aligned to ", size, " bytes");
  }
  return absl::OkStatus();
}

absl::Status WrongStrides(std::string_view name, const Tensor& tensor, std::string_view why) {
  return Invalid(name, " has the shape ", ShapeText(tensor.shape), " and the strides ",
                 ShapeText(tensor.strides), ", ", why);
}

// The elements from the first to the last. A dimension of size 1 may have any stride.
absl::StatusOr<int64_t> ExtentOf(std::string_view name, const Tensor& tensor) {
  if (tensor.strides.size() != tensor.shape.size()) {
    return WrongStrides(name, tensor, "which differ in number");
  }
  if (ElementsOf(tensor.shape) == 0) return 0;
  int64_t extent = 1;
  for (size_t i = 0; i < tensor.shape.size(); ++i) {
    const int64_t steps = tensor.shape[i] - 1;
    if (steps == 0) continue;
    if (tensor.strides[i] < 0 || tensor.strides[i] > kMaxElements / steps) {
      return WrongStrides(name, tensor, "of which one is negative or overflows");
    }
    extent += steps * tensor.strides[i];
  }
  if (tensor.shape.back() == 1 || tensor.strides.back() == 1) return extent;
  return WrongStrides(name, tensor, "of which the last must be 1");
}

}  // namespace

std::string ShapeText(std::span<const int64_t> shape) {
  return Cat("[", absl::StrJoin(shape, ", "), "]");
}

int64_t ElementsOf(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

absl::Status CheckShape(std::string_view name, std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    return Invalid(name, " has ", shape.size(), " dimensions, and the limit is ", kMaxRank);
  }
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) return Invalid(name, " has a negative size in its shape ", ShapeText(shape));
    if (size > kMaxLength || size > kMaxElements / elements) {
      return Invalid(
          name, " has the shape ", ShapeText(shape),
          ", which overflows: a dimension is below 2^30, and their product at most 2^48");
    }
    elements *= std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

absl::Status CheckType(std::string_view name, DType dtype, std::span<const DType> allowed) {
  if (std::find(allowed.begin(), allowed.end(), dtype) != allowed.end()) return absl::OkStatus();
  const auto append = [](std::string* text, DType one) { text->append(NameOf(one)); };
  return Invalid(name, " is ", NameOf(dtype), ", and must be ",
                 absl::StrJoin(allowed, " or ", append));
}

absl::Status CheckTensor(std::string_view name, const Tensor& tensor) {
  RETURN_IF_ERROR(CheckShape(name, tensor.shape));
  if (!tensor.strides.empty()) return WrongStrides(name, tensor, "and must be dense");
  return CheckData(name, tensor, ElementsOf(tensor.shape));
}

absl::StatusOr<HeadStrides> CheckHeads(std::string_view name, const Tensor& tensor) {
  const Shape& shape = tensor.shape;
  const size_t heads = shape.size() - 2;
  const int64_t size = SizeOf(tensor.dtype);
  if (tensor.strides.empty()) {
    RETURN_IF_ERROR(CheckData(name, tensor, ElementsOf(shape)));
    return HeadStrides{.head = shape.back() * size, .row = shape[heads] * shape.back() * size};
  }
  ASSIGN_OR_RETURN(const int64_t extent, ExtentOf(name, tensor));
  RETURN_IF_ERROR(CheckData(name, tensor, extent));
  if (extent == 0) return HeadStrides();
  HeadStrides found = {.head = shape[heads] == 1 ? 0 : tensor.strides[heads] * size};
  int64_t rows = 1;  // In the dimensions after `i`.
  for (size_t i = heads; i-- > 0; rows *= shape[i]) {
    if (shape[i] == 1) continue;
    const int64_t stride = tensor.strides[i] * size;
    if (rows == 1) found.row = stride;
    if (stride == found.OffsetOf(rows, 0)) continue;
    if (found.slab_rows != INT64_MAX) {
      return WrongStrides(name, tensor, "so its rows are spaced in more than two ways");
    }
    found.slab = stride;
    found.slab_rows = rows;
  }
  return found;
}

absl::Status CheckHostTensor(std::string_view name, const Tensor& tensor) {
  if (tensor.device != Device::kCpu) return Invalid(name, " must be in host memory");
  return CheckTensor(name, tensor);
}

absl::Status CheckOffsets(std::string_view name, std::span<const int32_t> offsets, int64_t end) {
  if (offsets.empty()) return Invalid(name, " is empty, and must start at 0");
  if (offsets.front() != 0) return Invalid(name, " starts at ", offsets.front(), ", and not at 0");
  const auto fall = std::is_sorted_until(offsets.begin(), offsets.end());
  if (fall != offsets.end()) {
    return Invalid(name, " falls from ", fall[-1], " to ", *fall, " at index ",
                   fall - offsets.begin());
  }
  if (offsets.back() > end) {
    return Invalid(name, " ends at ", offsets.back(), ", past the end, which is ", end);
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> BroadcastStrides(std::string_view name, std::span<const int64_t> shape,
                                       const Shape& wanted, std::string_view meaning) {
  Shape strides(wanted.size());
  bool fits = shape.size() <= wanted.size();
  int64_t stride = 1;
  for (size_t back = 1; fits && back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    fits = size == 1 || size == wanted[wanted.size() - back];
    strides[wanted.size() - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  if (fits) return strides;
  return Invalid(name, " has the shape ", ShapeText(shape), ", which does not broadcast to ",
                 meaning, " = ", ShapeText(wanted));
}

absl::Status CheckSize(std::string_view name, DType dtype, const Shape& shape, int64_t max_bytes) {
  RETURN_IF_ERROR(CheckShape(name, shape));
  const int64_t bytes = ElementsOf(shape) * SizeOf(dtype);
  if (bytes <= max_bytes) return absl::OkStatus();
  return Exhausted(name, " of shape ", ShapeText(shape), " would take ", bytes,
                   " bytes, and the limit is ", max_bytes);
}

absl::StatusOr<HostTensor> Zeros(std::string_view name, DType dtype, Shape shape,
                                 int64_t max_bytes) {
  RETURN_IF_ERROR(CheckSize(name, dtype, shape, max_bytes));
  const int64_t bytes = ElementsOf(shape) * SizeOf(dtype);
  try {
    return HostTensor{dtype, std::move(shape), std::vector<std::byte>(bytes)};
  } catch (const std::bad_alloc&) {
    return Exhausted(name, " takes ", bytes, " bytes, which the system does not have");
  }
}

}  // namespace sardine::kernels::plan
