#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/work_queue.h"
#include "engine/allowance.h"
#include "engine/drafters/drafter.h"
#include "engine/live_weights.h"
#include "engine/version_loader.h"

namespace sardine::engine {

// All that a runtime has on its backend: the versions of its weights that are in use, its adapters,
// its drafter, and the KV cache that they share. What a request was the last to hold is freed by a
// thread of its own, since that takes a turn on the device.
class ServedWeights final : public LiveWeights {
 public:
  // The plan has room for `first` and for so many bytes of adapters.
  ServedWeights(VersionLoader loader, const Candidate& first, int64_t adapter_bytes,
                const std::shared_ptr<SpareMemory>& spare);
  ~ServedWeights() override;

  // Call it once, before all else. The drafter may be null. The result is for the facts about it.
  absl::StatusOr<const Version*> Start(Candidate first, const std::filesystem::path& path,
                                       std::unique_ptr<drafters::Drafter> drafter,
                                       std::function<void(int64_t)> on_bytes);

  // As StepModel's. A sequence that names no weights gets the current ones.
  kernels::PendingOutput StartStep(const kernels::Batch& batch,
                                   std::span<const kernels::SamplingRequest> requests);
  bool RunsAhead(const kernels::Batch& batch) const;

  absl::StatusOr<std::shared_ptr<const Variant>> Current(std::string_view adapter) const override;
  WeightsStatus Status() const override;
  absl::Status LoadAdapter(const std::string& name, const std::filesystem::path& folder,
                           bool replace) override;
  absl::Status UnloadAdapter(const std::string& name) override;
  absl::Status Replace(const std::filesystem::path& path, std::string weight_version,
                       const std::function<void()>& drain) override;
  absl::Status Sleep(int level) override;
  absl::Status Wake(bool weights, bool cache) override;

 private:
  struct LoadedAdapter {
    AdapterInfo info;
    std::string digest;
    uint32_t serial = 0;
    std::shared_ptr<const kernels::Adapter> adapter;
  };

  absl::StatusOr<kernels::ModelOutput> Forward(const kernels::Batch& batch,
                                               std::span<const kernels::SamplingRequest> requests);

  const kernels::DeviceTurn& take_turn() const { return loader_.served().options.take_turn; }
  template <typename T>
  std::shared_ptr<T> FreedLater(T* object, std::function<void()> free);

  absl::StatusOr<std::shared_ptr<Version>> Load(Candidate candidate,
                                                std::function<void(int64_t)> on_bytes = nullptr);
  absl::Status Reload(bool same);
  void Publish(std::shared_ptr<Version> version, const std::filesystem::path& path,
               std::string label);
  void DropWeights();
  void AwaitVersions(int most);
  absl::Status AllocateCache();
  void UseCache(model::KvPool pool, model::KvPool drafts);
  void DescribeLocked(LoadedAdapter& adapter) const;

  const VersionLoader loader_;
  Allowance version_memory_;
  Allowance adapter_memory_;

  // These five are for the one change that runs at a time.
  std::unique_ptr<drafters::Drafter> drafter_;
  model::KvPoolShape pool_shape_;
  model::KvPool pool_;
  bool must_wake_same_ = false;
  uint32_t last_serial_ = 0;

  mutable std::mutex mutex_;  // Guards the members down to the queue.
  std::condition_variable freed_;
  std::shared_ptr<Version> current_;
  uint32_t serial_ = 0;  // Of that.
  ModelIdentity identity_;
  WeightsStatus status_;  // Without the adapters.
  std::map<std::string, LoadedAdapter, std::less<>> adapters_;
  int versions_ = 0;  // That are not freed yet.

  const std::shared_ptr<WorkQueue> freeing_ = std::make_shared<WorkQueue>();
};

}  // namespace sardine::engine
