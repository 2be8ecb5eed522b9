#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/device_rows.h"

namespace sardine::kernels::gpu {

// Moves weights and activations between host and device outside steps, through pinned memory, and
// converts their types on the host. Each call returns when its copies are done.
class Transfer {
 public:
  explicit Transfer(Context& context) : context_(context) {}

  // Takes the pinned memory now, so that a later copy cannot fail for the lack of it.
  absl::Status Reserve();

  // Row first + i of `from` goes to row i * stride of `to`, for each i below `count`.
  absl::Status Send(const TensorSource& from, int64_t first, int64_t count, const DeviceRows& to,
                    int stride = 1);

  absl::Status Receive(const DeviceRows& from, std::span<float> to);

  // Bytes as they are.
  absl::Status SendBytes(std::span<const std::byte> from, std::byte* to);
  absl::Status ReceiveBytes(const std::byte* from, std::span<std::byte> to);

 private:
  absl::Status Copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind);
  absl::Status ReadAs(const TensorSource& from, int64_t first, int64_t count, DType dtype,
                      std::byte* to);

  Context& context_;
  // One is read into while the other is copied.
  std::array<Buffer, 2> pinned_ = {Buffer(Place::kPinnedHost), Buffer(Place::kPinnedHost)};
};

}  // namespace sardine::kernels::gpu
