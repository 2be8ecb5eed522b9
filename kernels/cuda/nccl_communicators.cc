#include "kernels/cuda/nccl_communicators.h"

#include <chrono>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

constexpr auto kWatchPeriod = std::chrono::milliseconds(20);
// A call that takes longer waits for a peer or a full queue, and only an abort ends it.
constexpr auto kLongestNcclCall = std::chrono::seconds(1);
constexpr auto kLongestAbort = std::chrono::seconds(5);

// For what may never return. `work` must own all that it uses.
template <typename Work>
auto StartDetached(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicators>> Communicators::Open(const Nccl& nccl, Link& link,
                                                                   int device) {
  std::unique_ptr<Communicators> all(new Communicators(nccl, link, device));
  all->watcher_ = std::thread(&Communicators::Watch, all.get());
  const GroupPlace place = link.place();
  std::vector<int> shards(place.shards);
  std::vector<int> stages(place.stages);
  for (int i = 0; i < place.shards; ++i) shards[i] = place.RankOf(place.stage, i);
  for (int i = 0; i < place.stages; ++i) stages[i] = place.RankOf(i, place.shard);
  RETURN_IF_ERROR(all->Connect(shards, place.shard));
  if (place.stages > 1) RETURN_IF_ERROR(all->Connect(stages, place.stage));
  return all;
}

// They are aborted at a good end too, since ncclCommDestroy waits for peers that may be gone.
Communicators::~Communicators() {
  {
    const std::scoped_lock lock(mutex_);
    status_.Update(absl::UnavailableError("the group has stopped"));
  }
  closed_.notify_all();
  watcher_.join();
  const auto deadline = std::chrono::steady_clock::now() + kLongestAbort;
  for (const std::future<void>& abort : aborts_) abort.wait_until(deadline);
}

absl::StatusOr<Nccl::Id> Communicators::ShareId(const std::vector<int>& ranks) {
  Nccl::Id id;
  if (place_.rank() != ranks.front()) {
    RETURN_IF_ERROR(link_.Receive(ranks.front(), id.bytes));
    return id;
  }
  RETURN_IF_ERROR(nccl_.StatusOf(nccl_.get_unique_id(&id), "starting"));
  for (size_t i = 1; i < ranks.size(); ++i) RETURN_IF_ERROR(link_.Send(ranks[i], id.bytes));
  return id;
}

// Nothing can end ncclCommInitRank early, so it is left behind if the group fails. NCCL's other
// mode, which does not block, would start a thread for every gather.
absl::Status Communicators::Connect(const std::vector<int>& ranks, int own) {
  ASSIGN_OR_RETURN(const Nccl::Id id, ShareId(ranks));
  const auto size = static_cast<int>(ranks.size());
  auto connecting = StartDetached([=, nccl = nccl_, device = device_]() -> absl::StatusOr<Handle> {
    if (const cudaError_t error = cudaSetDevice(device)) {
      return absl::UnavailableError(Cat("the GPU failed: ", cudaGetErrorString(error)));
    }
    Nccl::Communicator* made = nullptr;
    RETURN_IF_ERROR(nccl.StatusOf(nccl.init_rank(&made, size, id, own), "connecting the GPUs"));
    return Handle(made, nccl.abort);
  });
  while (connecting.wait_for(kWatchPeriod) != std::future_status::ready) RETURN_IF_ERROR(Check());
  ASSIGN_OR_RETURN(Handle handle, connecting.get());
  const std::scoped_lock lock(mutex_);
  if (status_.ok()) {
    handles_.push_back(std::move(handle));
  } else {
    StartAbort(std::move(handle));
  }
  return status_;
}

cudaError_t Communicators::Call(Among among, const char* doing,
                                absl::FunctionRef<Nccl::Result(Nccl::Communicator*)> call) {
  const std::scoped_lock calling(calling_);
  std::unique_lock lock(mutex_);
  if (!status_.ok()) return cudaErrorUnknown;
  Nccl::Communicator* communicator = handles_.at(static_cast<size_t>(among)).get();
  lock.unlock();
  const absl::Status status = nccl_.StatusOf(call(communicator), doing);
  if (status.ok()) return cudaSuccess;
  lock.lock();
  Fail(status);
  return cudaErrorUnknown;
}

absl::Status Communicators::Check() {
  const std::scoped_lock lock(mutex_);
  status_.Update(link_.status());
  for (const Handle& handle : handles_) {
    if (!status_.ok()) break;
    Nccl::Result error = Nccl::Result::kSuccess;
    const Nccl::Result asked = nccl_.get_async_error(handle.get(), &error);
    Fail(nccl_.StatusOf(asked == Nccl::Result::kSuccess ? error : asked, "running"));
  }
  return status_;
}

// With mutex_ held. OK changes nothing.
void Communicators::Fail(const absl::Status& why) {
  if (why.ok() || !status_.ok()) return;
  status_ = why;
  link_.Fail(why);
}

// An abort ends the kernels at once, but returns only when the device is idle and every graph that
// has captured the communicator is destroyed. So each has a thread of its own.
std::future<void> Communicators::StartAbort(Handle handle) const {
  return StartDetached([handle = std::move(handle), device = device_]() mutable {
    cudaSetDevice(device);  // NCCL would go back to a new thread's device, and start CUDA on it.
    handle.reset();
  });
}

void Communicators::Watch() {
  while (Check().ok()) {
    std::unique_lock lock(mutex_);
    closed_.wait_for(lock, kWatchPeriod, [&] { return !status_.ok(); });
  }
  const std::unique_lock calling(calling_, kLongestNcclCall);
  const std::scoped_lock lock(mutex_);
  for (Handle& handle : handles_) aborts_.push_back(StartAbort(std::move(handle)));
}

}  // namespace sardine::kernels::gpu
