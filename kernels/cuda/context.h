#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/cuda_backend.h"

namespace sardine::kernels::gpu {

enum class Place { kDevice, kPinnedHost };

class Context;

// It first waits for the context's stream, whose steps may still use the memory.
struct FreeWhenIdle {
  Context* context = nullptr;
  Place place = Place::kDevice;

  void operator()(std::byte* data) const;
};

// Its context must outlive it.
using Memory = std::unique_ptr<std::byte, FreeWhenIdle>;

// The device, and the one stream that all work goes through. One thread at a time may use it, and
// another may wait for an event meanwhile.
class Context {
 public:
  static absl::StatusOr<std::unique_ptr<Context>> Open(int device = 0, FastPaths wanted = {});
  ~Context();

  const std::string& name() const { return name_; }
  int architecture() const { return architecture_; }  // 10 * major + minor
  int device() const { return device_; }
  // Those that were wanted, less what the device or the build lacks.
  const FastPaths& paths() const { return paths_; }
  int multiprocessors() const { return multiprocessors_; }
  cudaStream_t stream() const { return borrowed_.value_or(stream_); }

  // No work runs in it. Graphs are captured there, so that the other may be waited for meanwhile.
  cudaStream_t capture_stream() const { return capture_stream_; }

  // Between these two, work goes to a caller's stream. It must be waited for before the second.
  void Borrow(cudaStream_t stream) { borrowed_ = stream; }
  void GiveBack() { borrowed_.reset(); }

  // Makes CUDA calls with this device current, whichever the thread had chosen, and then gives the
  // thread its own back, unless that is the first. Running out of memory is ResourceExhausted.
  // After any other error the stream is asked: if it still works, as after a refused launch, the
  // error is Internal. If not, it is Unavailable, and so is every later call, since CUDA cannot
  // recover within a process.
  absl::Status Call(const char* doing, absl::FunctionRef<cudaError_t()> calls);

  // For all that is in the stream, or for an event in it.
  absl::Status Wait();
  absl::Status Wait(cudaEvent_t event);

  // `check` is asked after each wait and each error, and its own error loses the device. It is for
  // a group, whose kernels end with no error when it is aborted. It must be thread-safe, or null.
  void Watch(std::function<absl::Status()> check) { check_ = std::move(check); }

  absl::StatusOr<int64_t> FreeBytes();
  absl::StatusOr<Memory> Allocate(Place place, int64_t bytes);

  // Rises whenever a Lease frees memory.
  int64_t releases() const { return releases_; }

 private:
  friend class Lease;
  friend struct FreeWhenIdle;

  explicit Context(int device) : device_(device) {}

  cudaError_t OnDevice(absl::FunctionRef<cudaError_t()> calls) const;
  absl::Status Lose(const absl::Status& why);
  absl::Status Check();

  const int device_;
  FastPaths paths_;
  std::string name_;
  int architecture_ = 0;
  int multiprocessors_ = 0;
  cudaStream_t stream_ = nullptr;
  std::optional<cudaStream_t> borrowed_;
  cudaStream_t capture_stream_ = nullptr;
  std::function<absl::Status()> check_;
  int64_t releases_ = 0;

  std::mutex mutex_;  // Guards the status.
  absl::Status lost_;
};

// Owns blocks of device memory.
class Lease {
 public:
  explicit Lease(Context& context) : context_(context) {}
  Lease(Lease&&) = default;
  ~Lease() { context_.releases_ += std::ssize(blocks_); }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes);
  // Waits for the zeros, so that the block may be freed at any time.
  absl::StatusOr<std::byte*> AllocateZeros(int64_t bytes);

 private:
  Context& context_;
  std::vector<Memory> blocks_;
};

// Memory that only grows, by doubling while it is small, so that it soon stays where it is.
class Buffer {
 public:
  explicit Buffer(Place place) : place_(place) {}

  // May drop the contents, after it has waited for the device.
  absl::Status Reserve(Context& context, int64_t bytes);

  std::byte* data() const { return memory_.get(); }
  int64_t size() const { return bytes_; }

 private:
  Place place_;
  Memory memory_;
  int64_t bytes_ = 0;
};

}  // namespace sardine::kernels::gpu
