#pragma once

#include <list>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

// Gathers a step's data and launches on the host, and then runs it: one upload, the launches or a
// graph of them, and one download.
class StepRunner {
 public:
  explicit StepRunner(Context& context) : context_(context) {}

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

  // Waits for the step. The results last until the next.
  absl::StatusOr<const std::byte*> Run();

 private:
  struct Graph {
    std::vector<LaunchPtr> launches;
    StepData step;
    // Null if CUDA has refused it.
    std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, cudaError_t (*)(cudaGraphExec_t)> exec;
  };

  int64_t Bucket(int64_t rows) const;
  static int64_t Append(std::span<const std::byte> values, int64_t room,
                        std::vector<std::byte>& to);
  absl::StatusOr<StepData> Upload();
  cudaError_t EnqueueAll(const std::vector<LaunchPtr>& launches, const StepData& step);
  absl::Status LaunchAll(const std::vector<LaunchPtr>& launches, const StepData& step);
  absl::Status Replay(const StepData& step);
  cudaError_t Capture(Graph& graph);

  Context& context_;
  Buffer staging_{Place::kPinnedHost};
  Buffer uploaded_{Place::kDevice};
  Buffer scratch_{Place::kDevice};
  Buffer results_{Place::kDevice};
  Buffer downloaded_{Place::kPinnedHost};
  std::list<Graph> graphs_;  // The most recently used is first.
  int64_t releases_ = 0;     // The context's, when the last step began.

  // The step in hand.
  bool open_ = false;
  bool recurs_ = false;
  std::vector<std::byte> fixed_;
  std::vector<std::byte> varying_;
  std::vector<LaunchPtr> launches_;
  int64_t result_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  int last_rows_ = 0;
  RowCount last_count_;
};

}  // namespace sardine::kernels::gpu
