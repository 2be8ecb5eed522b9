#include "kernels/cuda/step_runner.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int64_t kAlignment = 16;

}  // namespace

void StepRunner::Begin(bool recurs) {
  open_ = true;
  recurs_ = recurs;
  fixed_.clear();
  varying_.clear();
  before_.clear();
  launches_.clear();
  after_.clear();
  gathers_ = false;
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
  const Launch::Kind kind = launch->kind();
  if (kind == Launch::Kind::kSend || !after_.empty()) return AddLast(std::move(launch));
  launches_.push_back(std::move(launch));
  gathers_ = gathers_ || kind == Launch::Kind::kGather;
  if (kind != Launch::Kind::kReceive) return;
  std::ranges::move(launches_, std::back_inserter(before_));
  launches_.clear();
}

void StepRunner::AddFirst(LaunchPtr launch) { before_.insert(before_.begin(), std::move(launch)); }

void StepRunner::AddLast(LaunchPtr launch) { after_.push_back(std::move(launch)); }

absl::StatusOr<StepRunner::Sent*> StepRunner::Send(const absl::Status& recording) {
  open_ = false;
  absl::StatusOr<Sent*> sent = recording.ok() ? FreeSent() : recording;
  absl::Status status = sent.ok() ? Enqueue(**sent) : sent.status();
  if (status.ok()) {
    (*sent)->in_use_ = true;
    return sent;
  }
  if (link_ != nullptr) {  // The other ranks would wait for this step.
    status = absl::UnavailableError(status.message());
    link_->Fail(status);
  }
  context_.Wait().IgnoreError();  // The next step reuses the buffers.
  return status;
}

absl::StatusOr<const std::byte*> StepRunner::Run() {
  ASSIGN_OR_RETURN(Sent * sent, Send());
  const std::byte* results = nullptr;
  RETURN_IF_ERROR(sent->Wait([&](const std::byte* downloaded) { results = downloaded; }));
  return results;
}

absl::Status StepRunner::Sent::Wait(absl::FunctionRef<void(const std::byte*)> read) {
  absl::Status status = context_->Wait(ended_.get());
  if (status.ok()) read(downloaded_.data());
  in_use_ = false;
  return status;
}

absl::StatusOr<StepRunner::Sent*> StepRunner::FreeSent() {
  for (Sent& sent : sent_) {
    if (!sent.in_use_) return &sent;
  }
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(context_.Call(
      "making an event", [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); }));
  Sent& sent = sent_.emplace_back();
  sent.context_ = &context_;
  sent.ended_.reset(event);
  return &sent;
}

absl::Status StepRunner::Enqueue(Sent& sent) {
  ASSIGN_OR_RETURN(const StepData step, Upload(sent));
  RETURN_IF_ERROR(graphs_.LaunchAll(before_, step));
  RETURN_IF_ERROR(recurs_ && !launches_.empty()
                      ? graphs_.Replay(launches_, step, gathers_ ? link_ : nullptr)
                      : graphs_.LaunchAll(launches_, step));
  RETURN_IF_ERROR(graphs_.LaunchAll(after_, step));
  return context_.Call("downloading results", [&] {
    const cudaError_t error =
        result_bytes_ == 0 ? cudaSuccess
                           : cudaMemcpyAsync(sent.downloaded_.data(), step.results, result_bytes_,
                                             cudaMemcpyDeviceToHost, context_.stream());
    return error != cudaSuccess ? error : cudaEventRecord(sent.ended_.get(), context_.stream());
  });
}

absl::StatusOr<StepData> StepRunner::Upload(Sent& sent) {
  const int64_t bytes = std::ssize(fixed_) + std::ssize(varying_);
  RETURN_IF_ERROR(sent.staging_.Reserve(context_, bytes));
  RETURN_IF_ERROR(uploaded_.Reserve(context_, bytes));
  // It may come back at the same address, while a graph's NCCL has registered the old memory.
  if (scratch_bytes_ > scratch_.size()) graphs_.Clear();
  RETURN_IF_ERROR(scratch_.Reserve(context_, scratch_bytes_));
  RETURN_IF_ERROR(results_.Reserve(context_, result_bytes_));
  RETURN_IF_ERROR(sent.downloaded_.Reserve(context_, result_bytes_));
  if (bytes > 0) {
    std::copy(varying_.begin(), varying_.end(),
              std::copy(fixed_.begin(), fixed_.end(), sent.staging_.data()));
    RETURN_IF_ERROR(context_.Call("uploading a step", [&] {
      return cudaMemcpyAsync(uploaded_.data(), sent.staging_.data(), bytes, cudaMemcpyHostToDevice,
                             context_.stream());
    }));
  }
  return StepData{uploaded_.data(), uploaded_.data() + fixed_.size(), results_.data(),
                  scratch_.data()};
}

}  // namespace sardine::kernels::gpu
