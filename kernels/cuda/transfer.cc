#include "kernels/cuda/transfer.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int64_t kPieceBytes = 8 << 20;

int64_t PitchBytes(const DeviceRows& rows) {
  return int64_t{PitchOf(rows.width)} * SizeOf(rows.dtype);
}

int64_t RowsInAPiece(int64_t rows, int64_t row_bytes) {
  return std::min(rows, std::max<int64_t>(1, kPieceBytes / row_bytes));
}

}  // namespace

absl::Status Transfer::Reserve() {
  for (Buffer& buffer : pinned_) RETURN_IF_ERROR(buffer.Reserve(context_, kPieceBytes));
  return absl::OkStatus();
}

absl::Status Transfer::Send(const TensorSource& from, int64_t first, int64_t count,
                            const DeviceRows& to, int stride) {
  const int64_t row_bytes = int64_t{to.width} * SizeOf(to.dtype);
  const int64_t pitch = stride * PitchBytes(to);
  const int64_t piece = RowsInAPiece(count, row_bytes);
  for (Buffer& buffer : pinned_) RETURN_IF_ERROR(buffer.Reserve(context_, piece * row_bytes));
  for (int64_t row = 0; row < count; row += piece) {
    const int64_t rows = std::min(piece, count - row);
    std::byte* pinned = pinned_[row / piece % 2].data();
    absl::Status status = ReadAs(from, first + row, rows, to.dtype, pinned);
    status.Update(context_.Wait());  // For the other piece, which is read into next.
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(context_.Call("uploading", [&] {
      return cudaMemcpy2DAsync(to.data + row * pitch, pitch, pinned, row_bytes, row_bytes, rows,
                               cudaMemcpyHostToDevice, context_.stream());
    }));
  }
  return context_.Wait();
}

absl::Status Transfer::Copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) {
  RETURN_IF_ERROR(context_.Call(
      "copying", [&] { return cudaMemcpyAsync(to, from, bytes, kind, context_.stream()); }));
  return context_.Wait();
}

absl::Status Transfer::SendBytes(std::span<const std::byte> from, std::byte* to) {
  for (int64_t done = 0; done < std::ssize(from); done += kPieceBytes) {
    const int64_t bytes = std::min(kPieceBytes, std::ssize(from) - done);
    RETURN_IF_ERROR(pinned_[0].Reserve(context_, bytes));
    std::copy_n(&from[done], bytes, pinned_[0].data());
    RETURN_IF_ERROR(Copy(to + done, pinned_[0].data(), bytes, cudaMemcpyHostToDevice));
  }
  return absl::OkStatus();
}

absl::Status Transfer::ReceiveBytes(const std::byte* from, std::span<std::byte> to) {
  for (int64_t done = 0; done < std::ssize(to); done += kPieceBytes) {
    const int64_t bytes = std::min(kPieceBytes, std::ssize(to) - done);
    RETURN_IF_ERROR(pinned_[0].Reserve(context_, bytes));
    RETURN_IF_ERROR(Copy(pinned_[0].data(), from + done, bytes, cudaMemcpyDeviceToHost));
    std::copy_n(pinned_[0].data(), bytes, &to[done]);
  }
  return absl::OkStatus();
}

absl::Status Transfer::ReadAs(const TensorSource& from, int64_t first, int64_t count, DType dtype,
                              std::byte* to) {
  if (from.dtype == dtype) return from.read(first, count, to);
  std::vector<float> wide(count * from.columns);
  std::vector<std::byte> stored(wide.size() * SizeOf(from.dtype));
  RETURN_IF_ERROR(from.read(first, count, stored.data()));
  Widen(from.dtype, stored.data(), std::ssize(wide), wide.data());
  Narrow(wide.data(), std::ssize(wide), dtype, to);
  return absl::OkStatus();
}

absl::Status Transfer::Receive(const DeviceRows& from, std::span<float> to) {
  if (to.empty()) return absl::OkStatus();
  const int64_t row_bytes = int64_t{from.width} * SizeOf(from.dtype);
  const int64_t pitch = PitchBytes(from);
  const int64_t count = std::ssize(to) / from.width;
  const int64_t piece = RowsInAPiece(count, row_bytes);
  Buffer& pinned = pinned_.front();
  RETURN_IF_ERROR(pinned.Reserve(context_, piece * row_bytes));
  for (int64_t row = 0; row < count; row += piece) {
    const int64_t rows = std::min(piece, count - row);
    RETURN_IF_ERROR(context_.Call("downloading", [&] {
      return cudaMemcpy2DAsync(pinned.data(), row_bytes, from.data + row * pitch, pitch, row_bytes,
                               rows, cudaMemcpyDeviceToHost, context_.stream());
    }));
    RETURN_IF_ERROR(context_.Wait());
    Widen(from.dtype, pinned.data(), rows * from.width, &to[row * from.width]);
  }
  return absl::OkStatus();
}

}  // namespace sardine::kernels::gpu
