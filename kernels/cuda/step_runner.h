#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/step_graphs.h"

namespace sardine::kernels::gpu {

// Gathers a step's data and launches on the host, and then sends it off: one upload, the launches
// or a graph of them, and one download. The next may be gathered and sent while it runs. The stream
// keeps them apart on the device, so only the host's buffers are doubled.
class StepRunner {
 public:
  // The host's side of a step that has been sent off.
  class Sent {
   public:
    // Call it once, on any thread. If the step has succeeded, `read` gets its results.
    absl::Status Wait(absl::FunctionRef<void(const std::byte*)> read);

   private:
    friend class StepRunner;

    Context* context_ = nullptr;
    Buffer staging_{Place::kPinnedHost};
    Buffer downloaded_{Place::kPinnedHost};
    std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)> ended_ = {
        nullptr, cudaEventDestroy};
    std::atomic<bool> in_use_ = false;
  };

  explicit StepRunner(Context& context) : context_(context), graphs_(context) {}

  // From now on it uses the link's Send and Receive, and a step that fails here fails the link.
  void Join(Link& link) { link_ = &link; }
  void DropGraphs() { graphs_.Clear(); }

  // A step that `recurs` has its row counts rounded up to buckets, and runs as a graph.
  void Begin(bool recurs);

  RowCount Count(int rows);

  // Room is kept for the whole bucket.
  template <typename T>
  Fixed<T> StageFixed(const std::vector<T>& values) {
    return {Append(std::as_bytes(std::span(values)), Bucket(values.size()) * sizeof(T), fixed_)};
  }

  template <typename T>
  Varying<T> StageVarying(const std::vector<T>& values) {
    return {Append(std::as_bytes(std::span(values)), values.size() * sizeof(T), varying_),
            static_cast<int32_t>(values.size())};
  }

  // Gives the offset of the new room.
  int64_t ReserveResults(int64_t bytes);
  void ReserveScratch(int64_t bytes);

  void Add(LaunchPtr launch);
  // These two come before and after all that has been added, and stay out of the graph.
  void AddFirst(LaunchPtr launch);
  void AddLast(LaunchPtr launch);

  // If `recording` is an error, the step is not sent, and fails with it.
  absl::StatusOr<Sent*> Send(const absl::Status& recording = absl::OkStatus());
  // Sends the step and waits for it. The results last until the next.
  absl::StatusOr<const std::byte*> Run();

 private:
  int64_t Bucket(int64_t rows) const;
  static int64_t Append(std::span<const std::byte> values, int64_t room,
                        std::vector<std::byte>& to);
  absl::StatusOr<Sent*> FreeSent();
  absl::Status Enqueue(Sent& sent);
  absl::StatusOr<StepData> Upload(Sent& sent);

  Context& context_;
  Link* link_ = nullptr;
  Buffer uploaded_{Place::kDevice};
  Buffer scratch_{Place::kDevice};
  Buffer results_{Place::kDevice};
  std::deque<Sent> sent_;  // As many as have been in flight at once.
  StepGraphs graphs_;

  // The step in hand.
  bool open_ = false;
  bool recurs_ = false;
  std::vector<std::byte> fixed_;
  std::vector<std::byte> varying_;
  std::vector<LaunchPtr> before_;
  std::vector<LaunchPtr> launches_;  // Those that may be a graph.
  std::vector<LaunchPtr> after_;
  bool gathers_ = false;
  int64_t result_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  int last_rows_ = 0;
  RowCount last_count_;
};

}  // namespace sardine::kernels::gpu
