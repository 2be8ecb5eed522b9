#include "kernels/cuda/step_runner.h"

#include <algorithm>
#include <bit>

#include "kernels/base/integers.h"
#include "kernels/base/status.h"

namespace sardine::gpu {
namespace {

constexpr int64_t kAlignment = 16;
constexpr size_t kMaxGraphs = 64;

}  // namespace

void StepRunner::Begin(bool recurs) {
  open_ = true;
  recurs_ = recurs;
  fixed_.clear();
  varying_.clear();
  launches_.clear();
  result_bytes_ = scratch_bytes_ = 0;
  last_rows_ = -1;
}

// Powers of two up to 64, and then four to each doubling.
int64_t StepRunner::Bucket(int64_t rows) const {
  if (!recurs_ || rows == 0) return rows;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
  return power <= 64 ? power : RoundUp(rows, power / 8);
}

// The buckets of 1 and 2 hold no other count, which saves their kernels a read.
RowCount StepRunner::Count(int rows) {
  if (!recurs_ || rows <= 2) return {rows};
  if (std::exchange(last_rows_, rows) != rows) {
    last_count_ = {static_cast<int32_t>(Bucket(rows)), StageFixed(std::vector<int32_t>{rows})};
  }
  return last_count_;
}

int64_t StepRunner::Append(std::span<const std::byte> values, int64_t room,
                           std::vector<std::byte>& to) {
  const int64_t offset = std::ssize(to);
  to.insert(to.end(), values.begin(), values.end());
  to.resize(offset + RoundUp(room, kAlignment));
  return offset;
}

int64_t StepRunner::ReserveResults(int64_t bytes) {
  return std::exchange(result_bytes_, result_bytes_ + RoundUp(bytes, kAlignment));
}

void StepRunner::ReserveScratch(int64_t bytes) { scratch_bytes_ = std::max(scratch_bytes_, bytes); }

void StepRunner::Add(LaunchPtr launch) {
  SARDINE_CHECK(open_);
  launches_.push_back(std::move(launch));
}

absl::StatusOr<const std::byte*> StepRunner::Run() {
  open_ = false;
  ASSIGN_OR_RETURN(const StepData step, Upload());
  absl::Status status = recurs_ && !launches_.empty() ? Replay(step) : EnqueueAll(step);
  if (status.ok() && result_bytes_ > 0) {
    status = context_.Check(cudaMemcpyAsync(downloaded_.data(), step.results, result_bytes_,
                                            cudaMemcpyDeviceToHost, context_.stream()),
                            "downloading results");
  }
  status.Update(context_.Wait());  // After a failure too: the next step reuses the buffers.
  RETURN_IF_ERROR(status);
  return downloaded_.data();
}

absl::StatusOr<StepData> StepRunner::Upload() {
  const int64_t bytes = std::ssize(fixed_) + std::ssize(varying_);
  RETURN_IF_ERROR(staging_.Reserve(context_, bytes));
  RETURN_IF_ERROR(uploaded_.Reserve(context_, bytes));
  RETURN_IF_ERROR(scratch_.Reserve(context_, scratch_bytes_));
  RETURN_IF_ERROR(results_.Reserve(context_, result_bytes_));
  RETURN_IF_ERROR(downloaded_.Reserve(context_, result_bytes_));
  if (bytes > 0) {
    std::copy(varying_.begin(), varying_.end(),
              std::copy(fixed_.begin(), fixed_.end(), staging_.data()));
    RETURN_IF_ERROR(context_.Check(cudaMemcpyAsync(uploaded_.data(), staging_.data(), bytes,
                                                   cudaMemcpyHostToDevice, context_.stream()),
                                   "uploading a step"));
  }
  return StepData{uploaded_.data(), uploaded_.data() + fixed_.size(), results_.data(),
                  scratch_.data()};
}

absl::Status StepRunner::EnqueueAll(const StepData& step) {
  for (const LaunchPtr& launch : launches_) {
    RETURN_IF_ERROR(context_.Check(launch->Enqueue(step, context_.stream()), "launching a kernel"));
  }
  return absl::OkStatus();
}

// A graph is found by all that it was captured from, so a stale one can never be taken for this.
absl::Status StepRunner::Replay(const StepData& step) {
  const auto found = std::find_if(graphs_.begin(), graphs_.end(), [&](const Graph& graph) {
    return graph.step == step &&
           std::equal(launches_.begin(), launches_.end(), graph.launches.begin(),
                      graph.launches.end(),
                      [](const LaunchPtr& a, const LaunchPtr& b) { return a->SameAs(*b); });
  });
  if (found == graphs_.end()) {
    RETURN_IF_ERROR(Capture(step));
  } else {
    graphs_.splice(graphs_.begin(), graphs_, found);
  }
  return context_.Check(cudaGraphLaunch(graphs_.front().exec.get(), context_.stream()),
                        "launching a graph");
}

absl::Status StepRunner::Capture(const StepData& step) {
  constexpr const char* kDoing = "capturing a graph";
  if (graphs_.size() == kMaxGraphs) graphs_.pop_back();
  RETURN_IF_ERROR(context_.Check(
      cudaStreamBeginCapture(context_.stream(), cudaStreamCaptureModeThreadLocal), kDoing));
  absl::Status status = EnqueueAll(step);
  cudaGraph_t graph = nullptr;
  status.Update(context_.Check(cudaStreamEndCapture(context_.stream(), &graph), kDoing));
  cudaGraphExec_t exec = nullptr;
  if (status.ok()) status = context_.Check(cudaGraphInstantiate(&exec, graph, 0), kDoing);
  if (graph != nullptr) cudaGraphDestroy(graph);
  RETURN_IF_ERROR(status);
  graphs_.push_front({std::exchange(launches_, {}), step, {exec, cudaGraphExecDestroy}});
  return absl::OkStatus();
}

}  // namespace sardine::gpu
