// What we use of NCCL, declared here so that no build needs its header, and only a group its
// library. tests/e2e/test_nccl.py holds these declarations against the real ones.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::kernels::gpu {

struct Nccl {
  enum class Result : int { kSuccess = 0 };
  enum class Type : int { kUint8 = 1 };
  struct Communicator;
  struct Id {
    std::array<std::byte, 128> bytes = {};
  };

  // The library then stays loaded, since its threads may outlast any owner.
  static absl::StatusOr<Nccl> Load(const char* name = "libnccl.so.2");

  // Unavailable, with what NCCL says of the failure.
  absl::Status StatusOf(Result result, const char* doing) const;

  Result (*get_version)(int* version) = nullptr;
  const char* (*get_error_string)(Result) = nullptr;
  const char* (*get_last_error)(Communicator*) = nullptr;
  Result (*get_unique_id)(Id*) = nullptr;
  Result (*init_rank)(Communicator**, int ranks, Id, int rank) = nullptr;
  Result (*get_async_error)(Communicator*, Result*) = nullptr;
  Result (*abort)(Communicator*) = nullptr;
  Result (*all_gather)(const void* own, void* all, size_t count, Type, Communicator*,
                       cudaStream_t) = nullptr;
  Result (*send)(const void* from, size_t count, Type, int peer, Communicator*,
                 cudaStream_t) = nullptr;
  Result (*receive)(void* to, size_t count, Type, int peer, Communicator*, cudaStream_t) = nullptr;
};

}  // namespace sardine::kernels::gpu
