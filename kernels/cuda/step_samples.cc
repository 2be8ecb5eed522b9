#include "kernels/cuda/step_samples.h"

#include <algorithm>
#include <cstddef>

#include "kernels/cuda/row_views.h"
#include "kernels/cuda/sampling_requests.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int64_t kLeastKeptBytes = 4096;

// Copies the step's results to where the next step's cannot overwrite them.
class KeepResultsLaunch final : public Launch {
 public:
  KeepResultsLaunch(std::byte* to, int64_t bytes) : to_(to), bytes_(bytes) {}

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    return cudaMemcpyAsync(to_, step.results, bytes_, cudaMemcpyDeviceToDevice, stream);
  }

  bool SameAs(const Launch& /*other*/) const override { return false; }

 private:
  std::byte* to_;
  int64_t bytes_;
};

}  // namespace

void PendingDraws::Read(const std::byte* downloaded) const {
  for (const Group& group : groups) {
    const auto* from = reinterpret_cast<const SampleResult*>(downloaded + group.offset);
    for (size_t i = 0; i < group.requests.size(); ++i) {
      group.results[i] = ReadResult(from[i], group.requests[i]);
    }
  }
}

void StepSamples::Begin() {
  pending_.groups.clear();
  placeholders_.clear();
}

void StepSamples::NotePlaceholder(int32_t token, int64_t offset, bool varying) {
  if (!IsPlaceholder(token)) return;
  const int output = OutputOf(token);
  placeholders_.push_back(
      {offset, varying, output < std::ssize(tokens_at_) ? tokens_at_[output] : -1});
}

Fixed<int32_t> StepSamples::StageTokens(const std::vector<int32_t>& tokens) {
  const Fixed<int32_t> staged = step_.StageFixed(tokens);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    NotePlaceholder(tokens[i], staged.offset + i * int64_t{sizeof(int32_t)}, /*varying=*/false);
  }
  return staged;
}

void StepSamples::Record(Rows logits, std::span<const SamplingRequest> requests,
                         std::span<SampledToken> results) {
  if (logits.count == 0) return;
  PendingDraws::Group& group = pending_.groups.emplace_back();
  group.results = results;
  group.requests.reserve(requests.size());
  for (const SamplingRequest& request : requests) {
    SARDINE_CHECK(request.given >= kNoToken && request.given < logits.width);
    group.requests.push_back(StageSamplingRequest(request, step_));
    if (const Varying<int32_t> history = group.requests.back().history; history.size > 0) {
      const int64_t last = history.offset + (history.size - 1) * int64_t{sizeof(int32_t)};
      NotePlaceholder(request.history.back(), last, /*varying=*/true);
    }
  }
  const RowCount rows = step_.Count(logits.count);
  group.offset = step_.ReserveResults(rows.most * int64_t{sizeof(SampleResult)});
  const SampleArgs args = {Floats(logits), step_.StageFixed(group.requests), group.offset, rows};
  step_.ReserveScratch(SampleScratchBytes(args));
  for (LaunchPtr& launch : Sample(args)) step_.Add(std::move(launch));
}

absl::Status StepSamples::Close() {
  if (!placeholders_.empty()) {
    step_.AddFirst(FillPlaceholders({step_.StageVarying(placeholders_), kept_.get()}));
  }
  if (pending_.groups.empty()) return absl::OkStatus();
  const PendingDraws::Group& last = pending_.groups.back();
  const int64_t bytes = last.offset + std::ssize(last.requests) * int64_t{sizeof(SampleResult)};
  if (bytes > kept_room_) {
    const int64_t room = std::max(2 * bytes, kLeastKeptBytes);
    ASSIGN_OR_RETURN(Memory larger, context_.Allocate(Place::kDevice, room));
    outgrown_ = std::exchange(kept_, std::move(larger));
    kept_room_ = room;
  }
  step_.AddLast(std::make_unique<KeepResultsLaunch>(kept_.get(), bytes));
  return absl::OkStatus();
}

PendingDraws StepSamples::End(bool failed) {
  if (!pending_.groups.empty()) tokens_at_.clear();
  if (failed) return {};
  constexpr int64_t kTokenAt = offsetof(SampleResult, drawn) + offsetof(TokenValue, token);
  for (const PendingDraws::Group& group : pending_.groups) {
    for (int64_t i = 0; i < std::ssize(group.requests); ++i) {
      const int64_t result = group.offset + i * int64_t{sizeof(SampleResult)};
      tokens_at_.push_back(static_cast<int32_t>(result + kTokenAt));
    }
  }
  return std::exchange(pending_, {});
}

}  // namespace sardine::kernels::gpu
