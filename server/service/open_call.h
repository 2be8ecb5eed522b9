// Private to Service: what it keeps of one call.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/service/service.h"

namespace sardine::service {

// How waiters reach the service, for as long as there is one.
struct Service::Link {
  explicit Link(Service* service) : service(service) {}

  std::mutex mutex;
  Service* service;
};

class Service::OpenCall final : public Call {
 public:
  OpenCall(Service& service, std::unique_ptr<Job> job, ClientInfo client,
           std::shared_ptr<ModelChoice> choice);

  const JobContext& context() const override { return service_.context_; }
  engine::Clock::time_point arrived() const override { return client_.arrived; }
  uint64_t tenant() const override { return tenant_; }
  uint64_t cache_scope() const override { return cache_scope_; }
  std::shared_ptr<const engine::Variant> variant() const override;
  const std::atomic<bool>& ended() const override { return ended_; }

  absl::Status Submit(std::vector<engine::EngineRequest> parts, int64_t held_bytes) override;
  absl::Status RunInBackground(int64_t bytes, std::function<absl::Status()> work) override;
  absl::StatusOr<std::shared_ptr<Waiter>> Wait(int64_t bytes,
                                               std::function<absl::Status()> then) override;
  void Post(engine::Event event) override;
  void CancelChoice(int32_t part, int32_t choice) override;
  void ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant) override;

  bool EndSequence() override { return service_.EndSequence(*this); }
  bool End() override { return service_.Close(id_, Ending::kCompleted); }
  bool Complete(const GenerateSummary& summary) override;

 private:
  friend class Service;
  class CallWaiter;

  static Ending EndingOf(const absl::Status& status);

  std::string adapter() const { return choice_ != nullptr ? choice_->adapter() : ""; }
  // When its time in the queue runs out. It needs the service's mutex once it has begun.
  engine::Clock::time_point StartBy() const;

  absl::Status Start();
  void Fail(const absl::Status& status);

  void ReportArrival();
  void ReportWaitOver(engine::Clock::time_point now, bool queued);
  void ReportEnd(Ending ending);

  Service& service_;
  const std::unique_ptr<Job> job_;
  const ClientInfo client_;
  const std::shared_ptr<ModelChoice> choice_;  // May be null.
  const uint64_t tenant_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> completed_ = false;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> timed_out_ = false;  // In the queue.
  std::atomic<bool> flowing_ = false;    // Whether its client has been streamed a token.

  // These three are constant once it is admitted.
  engine::RequestId id_ = 0;
  Demand demand_;
  uint64_t cache_scope_ = 0;

  // These are guarded by the service's mutex.
  int32_t sequences_ = 0;   // The choices or inputs that have not ended.
  int32_t places_ = 0;      // That it still takes in the queue.
  int64_t bytes_ = 0;       // All that it counts for.
  int64_t held_bytes_ = 0;  // The part that it counts for at the gate, and from Submit on.
  bool begun_ = false;
  // Neither of these two may be destroyed under that mutex. The end of a variant may wait for
  // threads that use a Waiter.
  VariantGate::Held variant_;
  std::function<absl::Status()> then_;
  int64_t waiting_bytes_ = 0;            // The part that it counts for until it is resumed.
  engine::Clock::duration served_ = {};  // By work outside the service.
};

}  // namespace sardine::service
