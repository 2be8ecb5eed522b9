#include "kernels/cuda/step_runner.h"

#include <algorithm>
#include <bit>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int64_t kAlignment = 16;
constexpr size_t kMaxGraphs = 64;

}  // namespace

void StepRunner::Begin(bool recurs) {
  // Any graph may have the address of what was freed.
  if (releases_ != context_.releases()) graphs_.clear();
  releases_ = context_.releases();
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
  absl::Status status = recurs_ && !launches_.empty() ? Replay(step) : LaunchAll(launches_, step);
  if (status.ok() && result_bytes_ > 0) {
    status = context_.Call("downloading results", [&] {
      return cudaMemcpyAsync(downloaded_.data(), step.results, result_bytes_,
                             cudaMemcpyDeviceToHost, context_.stream());
    });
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
    RETURN_IF_ERROR(context_.Call("uploading a step", [&] {
      return cudaMemcpyAsync(uploaded_.data(), staging_.data(), bytes, cudaMemcpyHostToDevice,
                             context_.stream());
    }));
  }
  return StepData{uploaded_.data(), uploaded_.data() + fixed_.size(), results_.data(),
                  scratch_.data()};
}

cudaError_t StepRunner::EnqueueAll(const std::vector<LaunchPtr>& launches, const StepData& step) {
  for (const LaunchPtr& launch : launches) {
    if (const cudaError_t error = launch->Enqueue(step, context_.stream())) return error;
  }
  return cudaSuccess;
}

absl::Status StepRunner::LaunchAll(const std::vector<LaunchPtr>& launches, const StepData& step) {
  return context_.Call("launching a kernel", [&] { return EnqueueAll(launches, step); });
}

// A graph is found by all that it was captured from, so a stale one can never be taken for this.
absl::Status StepRunner::Replay(const StepData& step) {
  const auto found = std::find_if(graphs_.begin(), graphs_.end(), [&](const Graph& graph) {
    return graph.step == step &&
           std::equal(launches_.begin(), launches_.end(), graph.launches.begin(),
                      graph.launches.end(),
                      [](const LaunchPtr& a, const LaunchPtr& b) { return a->SameAs(*b); });
  });
  // A graph only saves time. If one cannot be made or launched, its bucket does without from then
  // on, and if the cause is a lost device, the plain launches say so.
  if (found == graphs_.end()) {
    if (graphs_.size() == kMaxGraphs) graphs_.pop_back();
    graphs_.push_front({std::exchange(launches_, {}), step, {nullptr, cudaGraphExecDestroy}});
    context_.Call("capturing a graph", [&] { return Capture(graphs_.front()); }).IgnoreError();
  } else {
    graphs_.splice(graphs_.begin(), graphs_, found);
  }
  Graph& graph = graphs_.front();
  const auto launch = [&] { return cudaGraphLaunch(graph.exec.get(), context_.stream()); };
  if (graph.exec && context_.Call("launching a graph", launch).ok()) return absl::OkStatus();
  graph.exec.reset();
  return LaunchAll(graph.launches, step);
}

cudaError_t StepRunner::Capture(Graph& graph) {
  cudaError_t error = cudaStreamBeginCapture(context_.stream(), cudaStreamCaptureModeThreadLocal);
  if (error != cudaSuccess) return error;
  error = EnqueueAll(graph.launches, graph.step);
  cudaGraph_t captured = nullptr;
  const cudaError_t ending = cudaStreamEndCapture(context_.stream(), &captured);
  if (error == cudaSuccess) error = ending;
  cudaGraphExec_t exec = nullptr;
  if (error == cudaSuccess) error = cudaGraphInstantiate(&exec, captured, 0);
  if (error == cudaSuccess) graph.exec.reset(exec);
  if (captured != nullptr) cudaGraphDestroy(captured);
  return error;
}

}  // namespace sardine::kernels::gpu
