#include "kernels/cuda/hopper/tensor_map.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <bit>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

// As CUDA 12.0 has it. It is in the driver's library, which only the runtime loads.
template <typename Function>
Function* DriversFunction(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  return reinterpret_cast<Function*>(function);
}

absl::Status DriversRefusal(const char* what, CUresult result) {
  return absl::InternalError(
      Cat("the driver refused ", what, ", with error ", static_cast<int>(result)));
}

CUtensorMapDataType DriversType(int element_bytes) {
  if (element_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (element_bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  if (element_bytes == 4) return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  SARDINE_CHECK(element_bytes == 8);
  return CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUtensorMapSwizzle DriversSwizzle(Swizzle swizzle) {
  if (swizzle == Swizzle::k32) return CU_TENSOR_MAP_SWIZZLE_32B;
  if (swizzle == Swizzle::k64) return CU_TENSOR_MAP_SWIZZLE_64B;
  return swizzle == Swizzle::k128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE;
}

}  // namespace

absl::StatusOr<TensorMap> MakeTensorMap(const void* data, int element_bytes,
                                        std::span<const TensorAxis> axes, Swizzle swizzle) {
  constexpr size_t kMaxAxes = 5;
  static auto* const encode =
      DriversFunction<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  if (encode == nullptr) return absl::InternalError("the driver has no cuTensorMapEncodeTiled");
  SARDINE_CHECK(!axes.empty() && axes.size() <= kMaxAxes);
  std::array<cuuint64_t, kMaxAxes> sizes = {};
  std::array<cuuint64_t, kMaxAxes> strides = {};
  std::array<cuuint32_t, kMaxAxes> box = {};
  constexpr std::array<cuuint32_t, kMaxAxes> kSteps = {1, 1, 1, 1, 1};
  for (size_t i = 0; i < axes.size(); ++i) {
    sizes[i] = axes[i].size;
    box[i] = axes[i].box;
    if (i > 0) strides[i - 1] = axes[i].stride_bytes;
  }
  CUtensorMap map = {};
  const CUresult result =
      encode(&map, DriversType(element_bytes), axes.size(), const_cast<void*>(data), sizes.data(),
             strides.data(), box.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             DriversSwizzle(swizzle), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) return DriversRefusal("a tensor map", result);
  return std::bit_cast<TensorMap>(map);
}

absl::StatusOr<int64_t> BytesToEndOfAllocation(const void* data) {
  static auto* const find = DriversFunction<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange");
  if (find == nullptr) return absl::InternalError("the driver has no cuMemGetAddressRange");
  const auto address = reinterpret_cast<CUdeviceptr>(data);
  CUdeviceptr start = 0;
  size_t bytes = 0;
  const CUresult result = find(&start, &bytes, address);
  if (result != CUDA_SUCCESS) return DriversRefusal("an address", result);
  return static_cast<int64_t>(start + bytes - address);
}

}  // namespace sardine::kernels::gpu
