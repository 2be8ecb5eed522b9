#include "kernels/cuda/device_plans.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

// Copies an array out of the step's upload, to where it outlasts the step.
class KeepLaunch final : public Launch {
 public:
  template <typename T>
  KeepLaunch(Varying<T> from, T* to)
      : offset_(from.offset), bytes_(from.size * sizeof(T)), to_(to) {}

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    return cudaMemcpyAsync(to_, step.varying + offset_, bytes_, cudaMemcpyDeviceToDevice, stream);
  }

  bool SameAs(const Launch& /*other*/) const override { return false; }

 private:
  int64_t offset_;
  size_t bytes_;
  void* to_;
};

}  // namespace

absl::StatusOr<DevicePlan> DevicePlans::Get(const std::shared_ptr<const plan::Plan>& plan,
                                            Context& context, StepRunner& step) {
  const auto holding = [&](const std::shared_ptr<const plan::Plan>& wanted) {
    return std::find_if(copies_.begin(), copies_.end(),
                        [&](const Copy& copy) { return copy.plan.lock() == wanted; });
  };
  const size_t tile_bytes = plan->tiles.size() * sizeof(plan::QueryTile);
  auto copy = holding(plan);
  const bool is_new = copy == copies_.end();
  if (is_new) {
    copy = holding(nullptr);
    if (copy == copies_.end()) copy = copies_.emplace(copy);
    RETURN_IF_ERROR(
        copy->memory.Reserve(context, tile_bytes + plan->runs.size() * sizeof(plan::KeyRun)));
    copy->plan = plan;
  }
  auto* tiles = reinterpret_cast<plan::QueryTile*>(copy->memory.data());
  auto* runs = reinterpret_cast<plan::KeyRun*>(copy->memory.data() + tile_bytes);
  if (is_new) {
    step.Add(std::make_unique<KeepLaunch>(step.StageVarying(plan->tiles), tiles));
    step.Add(std::make_unique<KeepLaunch>(step.StageVarying(plan->runs), runs));
  }
  return DevicePlan{tiles, runs, static_cast<int32_t>(plan->tiles.size())};
}

void DevicePlans::Forget() {
  for (Copy& copy : copies_) copy.plan.reset();
}

}  // namespace sardine::kernels::gpu
