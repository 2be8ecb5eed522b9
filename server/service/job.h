// The seam between the service and the kinds of work that it runs. A Job knows what one kind of
// request means. A Call is one admitted job's lifetime, and the job's only way to the engine and to
// other threads, so that all waiting stays in the service.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/grammar/compiler.h"
#include "server/images/fetcher.h"
#include "server/service/observer.h"
#include "server/service/served_model.h"
#include "server/service/types.h"
#include "server/tools/syntax.h"

namespace sardine::service {

// It may run on any thread, the caller's included, and must not block.
template <typename T>
using Callback = std::function<void(absl::StatusOr<T>)>;

// What the jobs of one model share. Thread-safe.
struct JobContext {
  const ServedModel& model;
  const tools::ChatSyntax& syntax;
  grammar::GrammarCompiler& grammars;
  ServiceObserver& observer;
  images::Fetcher& fetcher;
};

// What a job asks admission for.
struct Demand {
  int64_t input_bytes = 0;  // That it holds until a worker has started it.
  // The rest is for a job that has work for the engine.
  std::string_view job;   // One of JobsOf's.
  int32_t sequences = 0;  // Its choices or inputs.
  int32_t places = 0;     // That it takes in the queue, until it has fewer sequences left.
};

// For whoever works for a call outside the service. It keeps neither the call nor its weights
// alive, and may outlive the service. Thread-safe, and no method blocks.
class Waiter {
 public:
  virtual ~Waiter() = default;

  // Whether the work is of no more use. It ends a call that has waited past the queue's timeout.
  virtual bool GivenUp() = 0;
  // The work has begun. The time that it takes is no time in the queue.
  virtual void Begin() = 0;
  // Has a worker go on with the call. Call it at most once.
  virtual void Resume() = 0;
};

// Thread-safe.
class Call : public std::enable_shared_from_this<Call> {
 public:
  virtual ~Call() = default;

  virtual const JobContext& context() const = 0;
  virtual engine::Clock::time_point arrived() const = 0;
  virtual uint64_t tenant() const = 0;
  virtual uint64_t cache_scope() const = 0;
  // The weights that answer it, from Start on. Null once it has ended, and if the model's never
  // change. A job with no work for the engine may have none. While a copy is held, sleep and a load
  // in place must wait.
  virtual std::shared_ptr<const engine::Variant> variant() const = 0;
  // Set once the call has ended, for whatever reason.
  virtual const std::atomic<bool>& ended() const = 0;

  // Hands the work to the engine, if there is room for `held_bytes` until the call ends. The job
  // gets its events. Call it at most once.
  virtual absl::Status Submit(std::vector<engine::EngineRequest> parts, int64_t held_bytes) = 0;
  // Runs slow work in the background, where only its tenant's slow work waits for it, if there is
  // room for `bytes` until then. An error of `work` ends the call.
  virtual absl::Status RunInBackground(int64_t bytes, std::function<absl::Status()> work) = 0;
  // Keeps `then` until the result resumes the call, if there is room for `bytes` until `then` has
  // run. An error of `then` ends the call. A call has one wait at a time.
  virtual absl::StatusOr<std::shared_ptr<Waiter>> Wait(int64_t bytes,
                                                       std::function<absl::Status()> then) = 0;
  // Gives the job an event of its own making.
  virtual void Post(engine::Event event) = 0;
  // As Engine's methods.
  virtual void CancelChoice(int32_t part, int32_t choice) = 0;
  virtual void ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant) = 0;

  // These three are false if the call had ended already. The job must then give no more replies.
  //
  // Counts off one choice or input.
  virtual bool EndSequence() = 0;
  // Ends the call, just before its last reply.
  virtual bool End() = 0;
  // The same for a job that had work for the engine, which the observer hears of.
  virtual bool Complete(const GenerateSummary& summary) = 0;
};

// One request, from its checks to its reply. The first three methods come in their order here, and
// never at the same time. An error of either of the first two ends the job.
class Job {
 public:
  virtual ~Job() = default;

  // On the caller's thread, so it must be quick.
  virtual absl::StatusOr<Demand> Check(const engine::ModelInfo& model) = 0;
  // On a worker. The input is no longer counted afterwards, so the job must let go of it.
  virtual absl::Status Start(Call& call) = 0;
  // On the delivery thread, for each event but a failure.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): those that override it take from it.
  virtual void OnEvent(Call& /*call*/, engine::Event /*event*/) {}
  // At most once, on any thread, unless the call was cancelled.
  virtual void Fail(const absl::Status& status) = 0;
};

// What every job has: a request, and a callback that gets its replies or its error.
template <typename RequestType, typename ReplyType>
class TypedJob : public Job {
 public:
  using Request = RequestType;
  using Reply = ReplyType;

  TypedJob(Request request, Callback<Reply> callback)
      : request_(std::move(request)), callback_(std::move(callback)) {}

  void Fail(const absl::Status& status) final { callback_(status); }

 protected:
  const Request& request() const { return request_; }
  Request TakeRequest() { return std::exchange(request_, {}); }
  void Send(Reply reply) const { callback_(std::move(reply)); }

 private:
  Request request_;
  const Callback<Reply> callback_;
};

}  // namespace sardine::service
