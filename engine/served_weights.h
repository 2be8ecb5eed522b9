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
// thread of its own, since that takes a turn on the device. In a group every rank has one, and
// makes each change at the same time. It succeeds on all or on none.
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

  // For a rank other than 0. It keeps each version and each adapter until the leader has freed its
  // own, and finds them by a step's Conditioning::variant.
  static constexpr uint32_t kEverySerial = UINT32_MAX;
  absl::Status Bind(kernels::Conditioning& conditioning) const;
  void Release(uint32_t serial);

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
  const group::Peers& peers() const { return loader_.served().peers; }
  template <typename T>
  std::shared_ptr<T> FreedLater(T* object, uint32_t serial, std::function<void()> free);

  absl::StatusOr<kernels::Owned<kernels::Adapter>> ReadAdapter(LoadedAdapter& adapter);

  absl::StatusOr<std::shared_ptr<Version>> Load(Candidate candidate,
                                                std::function<void(int64_t)> on_bytes = nullptr);
  absl::Status Reload(bool same);
  absl::Status Publish(std::shared_ptr<Version> version, const std::filesystem::path& path,
                       std::string label);
  absl::StatusOr<Candidate> OpenNext(const std::filesystem::path& path, bool read_through) const;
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
  ModelIdentity identity_;
  WeightsStatus status_;  // Without the adapters.
  std::map<std::string, LoadedAdapter, std::less<>> adapters_;
  int versions_ = 0;  // That are not freed yet.
  // By serial number, for Bind.
  std::map<uint32_t, std::shared_ptr<Version>> kept_versions_;
  std::map<uint32_t, std::shared_ptr<const kernels::Adapter>> kept_adapters_;

  const std::shared_ptr<WorkQueue> freeing_ = std::make_shared<WorkQueue>();
};

}  // namespace sardine::engine
