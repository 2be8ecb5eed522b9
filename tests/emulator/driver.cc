// The driver's functions that the runtime hands out, with the limits that cuda.h gives for them.
#include <cuda.h>

#include <bit>
#include <string_view>

#include "tests/emulator/device.h"
#include "tests/emulator/global_memory.h"
#include "tests/emulator/tensor_map.h"

namespace sardine::emulator {
namespace {

int ElementBytes(CUtensorMapDataType type) {
  if (type == CU_TENSOR_MAP_DATA_TYPE_UINT8) return 1;
  if (type == CU_TENSOR_MAP_DATA_TYPE_UINT16) return 2;
  if (type == CU_TENSOR_MAP_DATA_TYPE_UINT32) return 4;
  return type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 0;
}

// What is valid but not modelled is CUDA_ERROR_NOT_SUPPORTED.
CUresult EncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* data,
                     const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                     const cuuint32_t* steps, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                     CUtensorMapFloatOOBfill fill) {
  const std::scoped_lock lock(DeviceMutex());
  if (settings().capability < 9 || ElementBytes(type) == 0 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || swizzle > CU_TENSOR_MAP_SWIZZLE_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  TiledMap map = {.address = reinterpret_cast<uintptr_t>(data),
                  .rank = static_cast<int32_t>(rank),
                  .swizzle_bytes = 16 << swizzle};
  if (rank < 1 || rank > TiledMap::kMaxRank || reinterpret_cast<uintptr_t>(out) % 64 != 0 ||
      map.address % 16 != 0 || data == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (size_t i = 0; i < rank; ++i) {
    if (sizes[i] < 1 || sizes[i] > uint64_t{1} << 32 || box[i] < 1 || box[i] > 256 ||
        (i > 0 && (strides[i - 1] % 16 != 0 || strides[i - 1] >= uint64_t{1} << 40))) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (steps[i] != 1) return CUDA_ERROR_NOT_SUPPORTED;
    map.sizes[i] = static_cast<int64_t>(sizes[i]);
    map.strides[i] = i == 0 ? ElementBytes(type) : static_cast<int64_t>(strides[i - 1]);
    map.box[i] = static_cast<int32_t>(box[i]);
  }
  const int64_t row_bytes = map.box[0] * map.strides[0];
  const bool swizzled = swizzle != CU_TENSOR_MAP_SWIZZLE_NONE;
  if (row_bytes % 16 != 0 || (swizzled && row_bytes > map.swizzle_bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (swizzled && row_bytes < map.swizzle_bytes) return CUDA_ERROR_NOT_SUPPORTED;
  *out = std::bit_cast<CUtensorMap>(map);
  return CUDA_SUCCESS;
}

CUresult GetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  const std::scoped_lock lock(DeviceMutex());
  const auto [first, size] = GlobalMemory::Get().RangeOf(address);
  *start = first;
  *bytes = size;
  return size == 0 ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

cudaError_t FindInDriver(std::string_view name, void** function) {
  *function = nullptr;
  if (name == "cuTensorMapEncodeTiled") {
    *function = reinterpret_cast<void*>(decltype(&cuTensorMapEncodeTiled){EncodeTiled});
  } else if (name == "cuMemGetAddressRange") {
    *function = reinterpret_cast<void*>(decltype(&cuMemGetAddressRange){GetAddressRange});
  }
  return cudaSuccess;
}

}  // namespace
}  // namespace sardine::emulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,google-runtime-int)
#if CUDART_VERSION >= 13000
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  return sardine::emulator::FindInDriver(name, function);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*result*/) {
  return sardine::emulator::FindInDriver(name, function);
}
#endif
// NOLINTEND(readability-inconsistent-declaration-parameter-name,google-runtime-int)
