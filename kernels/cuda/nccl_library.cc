#include "kernels/cuda/nccl_library.h"

#include <dlfcn.h>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int kOldestNccl = 21300;  // The first with ncclGetLastError.

std::string NcclVersionName(int code) {
  const int unit = code < 10000 ? 1000 : 10000;  // It changed with 2.9.
  return Cat(code / unit, ".", code % unit / 100, ".", code % 100);
}

}  // namespace

absl::StatusOr<Nccl> Nccl::Load(const char* name) {
  const auto refusal = [](const std::string& cause) {
    return absl::FailedPreconditionError(
        Cat("several GPUs need NCCL ", NcclVersionName(kOldestNccl), " or later, and ", cause));
  };
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has its own message.
  if (library == nullptr) return refusal(Cat("it cannot be loaded: ", dlerror()));
  const auto find = [&]<typename Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    return function != nullptr ? absl::OkStatus() : refusal(Cat(name, " has no ", symbol));
  };

  Nccl nccl;
  RETURN_IF_ERROR(find("ncclGetVersion", nccl.get_version));
  int version = 0;
  if (nccl.get_version(&version) != Result::kSuccess || version < kOldestNccl) {
    return refusal(Cat(name, " is version ", NcclVersionName(version)));
  }
  RETURN_IF_ERROR(find("ncclGetErrorString", nccl.get_error_string));
  RETURN_IF_ERROR(find("ncclGetLastError", nccl.get_last_error));
  RETURN_IF_ERROR(find("ncclGetUniqueId", nccl.get_unique_id));
  RETURN_IF_ERROR(find("ncclCommInitRank", nccl.init_rank));
  RETURN_IF_ERROR(find("ncclCommGetAsyncError", nccl.get_async_error));
  RETURN_IF_ERROR(find("ncclCommAbort", nccl.abort));
  RETURN_IF_ERROR(find("ncclAllGather", nccl.all_gather));
  RETURN_IF_ERROR(find("ncclSend", nccl.send));
  RETURN_IF_ERROR(find("ncclRecv", nccl.receive));
  return nccl;
}

absl::Status Nccl::StatusOf(Result result, const char* doing) const {
  if (result == Result::kSuccess) return absl::OkStatus();
  const std::string detail = get_last_error(nullptr);
  return absl::UnavailableError(Cat("NCCL failed while ", doing, ": ", get_error_string(result),
                                    detail.empty() ? "" : ": ", detail));
}

}  // namespace sardine::kernels::gpu
