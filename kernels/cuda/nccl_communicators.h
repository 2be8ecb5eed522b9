#pragma once

#include <condition_variable>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/nccl_library.h"
#include "kernels/group.h"

namespace sardine::kernels::gpu {

// A rank's NCCL communicators. NCCL's kernels wait for their peers for ever, and so does any CUDA
// call that waits for them. So a thread watches NCCL and the link, and aborts the communicators
// when either fails. The kernels then end as if they had worked.
class Communicators {
 public:
  enum class Among : uint8_t {
    kShards,  // Of this stage. A rank's number is its shard.
    kStages,  // With this shard. A rank's number is its stage. A single stage has none.
  };

  // All ranks call it at once. `link` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Communicators>> Open(const Nccl& nccl, Link& link,
                                                             int device);
  // The graphs that have captured their work should be gone by then.
  ~Communicators();

  const Nccl& nccl() const { return nccl_; }
  const GroupPlace& place() const { return place_; }

  // Makes a call that enqueues work. If that fails, so does the group, and Check says why.
  cudaError_t Call(Among among, const char* doing,
                   absl::FunctionRef<Nccl::Result(Nccl::Communicator*)> call);

  // Thread-safe. Work that has ended is right only if this is OK afterwards.
  absl::Status Check();

 private:
  using Handle = std::unique_ptr<Nccl::Communicator, Nccl::Result (*)(Nccl::Communicator*)>;

  Communicators(const Nccl& nccl, Link& link, int device)
      : nccl_(nccl), link_(link), place_(link.place()), device_(device) {}

  absl::StatusOr<Nccl::Id> ShareId(const std::vector<int>& ranks);
  absl::Status Connect(const std::vector<int>& ranks, int own);
  void Fail(const absl::Status& why);
  std::future<void> StartAbort(Handle handle) const;
  void Watch();

  const Nccl nccl_;
  Link& link_;
  const GroupPlace place_;
  const int device_;

  std::timed_mutex calling_;  // Taken before mutex_.
  std::mutex mutex_;
  std::condition_variable closed_;
  absl::Status status_;
  std::vector<Handle> handles_;  // By Among. None is used once status_ is not OK.

  std::thread watcher_;
  std::vector<std::future<void>> aborts_;  // The watcher's.
};

}  // namespace sardine::kernels::gpu
