// One model's admission, and the lifetimes of its calls, in no particular protocol. What a request
// means is its Job's business (job.h).
//
//   caller's thread       workers      engine thread     delivery thread
//   check and admit  ->  tokenize  ->  steps         ->  detokenize, call back
//
// Admitted work waits in four places: for a worker, for a background thread that compiles slow
// response formats, in the engine's scheduler, and for a thread that finds a slow token mask. Each
// is shared equally among tenants, and no tenant can fill the queue for the others. Before those, a
// call passes the gate, which binds it to one variant of the weights.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/shared_limit.h"
#include "base/work_queue.h"
#include "server/service/job.h"
#include "server/service/model_choice.h"
#include "server/service/variant_gate.h"

namespace sardine::service {

struct ServiceOptions {
  // Sequences that may be in hand beyond those that can run at once, as jobs count their places.
  // This and the next are shared as SharedLimit says.
  int64_t max_queue = 1024;
  // Of all inputs that wait for a worker, and of the tokens and replies of those three until they
  // end.
  int64_t max_input_bytes = int64_t{256} << 20;
  // A request that has been in no step for so long is refused. Zero for no limit.
  engine::Clock::duration queue_timeout = engine::Clock::duration::zero();
  // A step that takes longer makes the service unhealthy until it ends.
  engine::Clock::duration step_timeout = std::chrono::minutes(5);
  std::shared_ptr<ServiceObserver> observer = std::make_shared<ServiceObserver>();
};

// Thread-safe, and no method but Drain and ClearCaches waits for the model.
class Service {
 public:
  Service(ServedModel model, ServiceOptions options);
  // Calls that are still open get no more callbacks.
  ~Service();

  // Starts a job, as in Run<ScoreJob>(request, callback). One that is refused gets its error at
  // once, and the id 0. A job that the model cannot do is FailedPrecondition. With no `choice`
  // it has no adapter.
  template <typename JobType>
  engine::RequestId Run(typename JobType::Request request,
                        Callback<typename JobType::Reply> callback, ClientInfo client = {},
                        std::shared_ptr<ModelChoice> choice = nullptr) {
    return Open(std::make_unique<JobType>(std::move(request), std::move(callback)),
                std::move(client), std::move(choice));
  }

  // Ends a call's work, if it has any left. A callback that has begun may still finish. A call that
  // is abandoned at its deadline counts as expired.
  void Cancel(engine::RequestId id, Ending ending = Ending::kAbandoned) { Close(id, ending); }

  const ServedModel& model() const { return model_; }
  Load GetLoad() const;
  const engine::StepHistory& steps() const { return engine_.steps(); }

  // As Engine's, and for the calls that a pause holds up too.
  void LoseDevice(const absl::Status& why) {
    engine_.LoseDevice(why);
    gate_.RefuseAll(why);
  }
  // Fails while a step is overdue, and once the device is lost.
  absl::Status Progress() const;

  VariantGate& gate() { return gate_; }
  const VariantGate& gate() const { return gate_; }
  // These two are for whoever changes the weights. The first fails the calls that have passed the
  // gate and have work for the engine: all, or those whose variant is no longer the current one.
  void AbortRunning(bool outdated_only = false);
  // Of prefixes and of pictures, for every tenant.
  void ClearCaches();

  // From now on new calls fail as Unavailable, as do those that a pause holds up. The others in
  // hand, queued or running, go on.
  void StopAccepting();
  // Whether the calls in hand ended within `timeout`.
  bool Drain(engine::Clock::duration timeout);

 private:
  class OpenCall;
  struct Link;

  engine::RequestId Open(std::unique_ptr<Job> job, ClientInfo client,
                         std::shared_ptr<ModelChoice> choice);
  // Gives a call its id and its places, or says why not.
  absl::Status Admit(const std::shared_ptr<OpenCall>& call);
  // Has a worker start a call that has passed the gate.
  void Begin(engine::RequestId id, absl::StatusOr<VariantGate::Held> variant);
  absl::Status WhyNotBegun(OpenCall& call, const absl::Status& refusal) const;
  absl::Status QueueTimedOut() const;
  // Has `queue` run a call's `work`, unless the call ends first. `bytes` count until then,
  // even if it has ended.
  void EnqueueLocked(WorkQueue& queue, std::shared_ptr<OpenCall> call, int64_t bytes,
                     std::function<absl::Status()> work);
  absl::Status Submit(OpenCall& call, std::vector<engine::EngineRequest> parts, int64_t held_bytes);
  void Deliver(engine::Event event);
  bool EndSequence(OpenCall& call);
  // Forgets a call. False if that had happened already.
  bool Close(engine::RequestId id, Ending ending);

  absl::Status CheckRoomLocked(const OpenCall& call, int64_t bytes) const;
  void HoldLocked(OpenCall& call, int64_t bytes);

  const ServedModel model_;
  const ServiceOptions options_;
  const tools::ChatSyntax syntax_;
  grammar::GrammarCompiler grammars_;
  images::Fetcher fetcher_;
  const JobContext context_;
  const std::shared_ptr<Link> link_;

  mutable std::mutex mutex_;  // Guards the members down to the queues.
  std::condition_variable idle_;
  std::map<engine::RequestId, std::shared_ptr<OpenCall>> calls_;
  engine::RequestId last_id_ = 0;
  int64_t sequences_ = 0;
  SharedLimit places_;
  SharedLimit input_bytes_;
  bool accepting_ = true;

  WorkQueue workers_;
  WorkQueue background_;
  WorkQueue maskers_;
  WorkQueue delivery_;
  engine::Engine engine_;
  VariantGate gate_;
};

}  // namespace sardine::service
