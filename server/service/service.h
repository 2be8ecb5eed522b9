// What the server does, in no particular protocol. A protocol only translates to and from this.
//
//   caller's thread       workers      engine thread     delivery thread
//   check and admit  ->  tokenize  ->  steps         ->  detokenize, call back
//
// Workers also compile formats, but pass a slow one to a thread in the background, so that only
// slow ones wait for it. Masks that are slow to find have threads of their own too, beside the
// engine's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/work_queue.h"
#include "engine/engine.h"
#include "engine/grammar/compiler.h"
#include "engine/runtime.h"
#include "server/service/observer.h"
#include "server/service/types.h"

namespace sardine::service {

// All that it refers to must outlive the service.
struct ServedModel {
  std::string name;
  const engine::ModelInfo& facts;
  const text::Tokenizer& tokenizer;
  kernels::plan::PlanCache& plans;
  engine::EngineOptions engine;
  engine::Executor::Forward forward;
  const chat::ChatTemplate* chat = nullptr;  // Null for none.
};

struct ServiceOptions {
  // Sequences that may be in hand beyond those that can run at once. Score, Embed and Rerank count
  // as one, whatever their inputs.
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

// Thread-safe, and no method but Drain waits for the model. A callback may run on any thread, the
// caller's included, and must not block.
class Service {
 public:
  template <typename T>
  using Callback = std::function<void(absl::StatusOr<T>)>;

  static constexpr int64_t kMaxTokenizeTokens = 1 << 20;

  Service(ServedModel model, ServiceOptions options);
  // Calls that are still open get no more callbacks.
  ~Service();

  // Calls back for each delta, and last with an error or with a delta that has a summary.
  engine::RequestId Generate(GenerateRequest request, Callback<GenerateDelta> on_delta);

  // These call back once. A job that the model cannot do is FailedPrecondition.
  engine::RequestId Score(ScoreRequest request, const Callback<ScoreReply>& done);
  engine::RequestId Embed(EmbedRequest request, const Callback<EmbedReply>& done);
  engine::RequestId Rerank(RerankRequest request, const Callback<RerankReply>& done);
  engine::RequestId TokenizeChat(chat::Chat chat, const Callback<std::vector<int32_t>>& done);
  engine::RequestId Tokenize(std::string text, bool add_special_tokens,
                             const Callback<std::vector<int32_t>>& done);
  engine::RequestId Detokenize(std::vector<int64_t> ids, bool skip_special_tokens,
                               const Callback<std::string>& done);
  // Given a tenant, it drops only that one's pages, and keeps the masks, which all tenants share.
  engine::RequestId ClearCaches(const Callback<std::monostate>& done,
                                std::optional<uint64_t> tenant = {});

  // Ends a call's work, if it has any left. A callback that has begun may still finish.
  void Cancel(engine::RequestId id);

  const ServedModel& model() const { return model_; }
  Load GetLoad() const;

  // Fails while a step is overdue, and once the device is lost.
  absl::Status Progress() const;

  // From now on new calls fail as Unavailable. Those in hand, queued or running, go on.
  void StopAccepting();
  // Whether the calls in hand ended within `timeout`.
  bool Drain(engine::Clock::duration timeout);

 private:
  struct Call;

  // Admits a call and has a worker start it, or says why not. An error of `start` ends the call.
  absl::StatusOr<engine::RequestId> Open(const std::shared_ptr<Call>& call, int64_t input_bytes,
                                         std::function<absl::Status(Call&)> start);
  // Hands an open call's work to the engine, if there is room for `held_bytes`.
  absl::Status Submit(Call& call, engine::EngineRequest request, int64_t held_bytes);
  void Deliver(engine::Event event);
  // Counts off one choice or input. False if the call has ended.
  bool EndSequence(Call& call);
  // Forgets a call. False if that had happened already.
  bool Close(engine::RequestId id);

  absl::Status StartGeneration(Call& call, const GenerateRequest& request,
                               engine::EngineRequest resolved,
                               const Callback<GenerateDelta>& on_delta);
  // As Submit, once the format is compiled.
  absl::Status SubmitInFormat(Call& call, engine::EngineRequest request, int64_t held_bytes,
                              grammar::ResponseFormat format, bool starts_text);
  template <typename Request, typename Reply>
  engine::RequestId RunJob(std::string_view name, Request request, const Callback<Reply>& done);
  template <typename Request, typename Reply>
  absl::Status StartJob(Call& call, const Request& request, const Callback<Reply>& done);
  template <typename T>
  engine::RequestId RunOnce(int64_t input_bytes, std::function<absl::StatusOr<T>(const Call&)> work,
                            const Callback<T>& done);

  absl::Status CheckRoomLocked(int64_t bytes) const;
  int64_t Capacity() const;

  const ServedModel model_;
  const ServiceOptions options_;
  const tools::ChatSyntax syntax_;
  grammar::GrammarCompiler grammars_;

  mutable std::mutex mutex_;  // Guards the members down to the queues.
  std::condition_variable idle_;
  std::map<engine::RequestId, std::shared_ptr<Call>> calls_;
  engine::RequestId last_id_ = 0;
  int64_t sequences_ = 0;
  int64_t places_ = 0;
  int64_t input_bytes_ = 0;
  bool accepting_ = true;
  std::mt19937_64 seeds_;

  WorkQueue workers_;
  WorkQueue compilers_;
  WorkQueue maskers_;
  WorkQueue delivery_;
  engine::Engine engine_;
};

}  // namespace sardine::service
