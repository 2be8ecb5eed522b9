#include "kernels/cuda/step_samples.h"

#include "kernels/cuda/row_views.h"
#include "kernels/cuda/sampling_requests.h"

namespace sardine::kernels::gpu {

void PendingDraws::Read(const std::byte* downloaded) const {
  for (const Group& group : groups) {
    const auto* from = reinterpret_cast<const SampleResult*>(downloaded + group.offset);
    for (size_t i = 0; i < group.requests.size(); ++i) {
      group.results[i] = ReadResult(from[i], group.requests[i]);
    }
  }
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
  }
  const RowCount rows = step_.Count(logits.count);
  group.offset = step_.ReserveResults(rows.most * int64_t{sizeof(SampleResult)});
  const SampleArgs args = {Floats(logits), step_.StageFixed(group.requests), group.offset, rows};
  step_.ReserveScratch(SampleScratchBytes(args));
  for (LaunchPtr& launch : Sample(args)) step_.Add(std::move(launch));
}

}  // namespace sardine::kernels::gpu
