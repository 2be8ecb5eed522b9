#include "server/api/generation.h"

#include <atomic>
#include <iterator>
#include <mutex>
#include <utility>

#include "base/counted_heap.h"
#include "server/service/generate_job.h"

namespace sardine::api {
namespace {

// Of what is gathered and not yet written, as the service counts it.
constexpr int64_t kMaxGatheredBytes = int64_t{16} << 20;
// About how much larger that is as JSON.
constexpr int64_t kJsonGrowth = 10;
// A token or two take less time to write than to hand over.
constexpr int64_t kBriefBytes = 512;

// From the deltas of one call of the service to one reply.
class GenerationRun : public std::enable_shared_from_this<GenerationRun> {
 public:
  GenerationRun(std::shared_ptr<RequestContext> context, std::unique_ptr<ReplyWriter> writer)
      : context_(std::move(context)),
        stream_(context_->client.streams),
        writer_(std::move(writer)) {}

  void Start(service::GenerateRequest request) {
    request.reply_limit = {kMaxGatheredBytes, /*gathered=*/!stream_};
    const auto on_delta = [self =
                               shared_from_this()](absl::StatusOr<service::GenerateDelta> delta) {
      delta.ok() ? self->Add(*std::move(delta)) : self->context_->Fail(delta.status());
    };
    const MustAllocate must_allocate;  // A call that has begun must hear when its client leaves.
    const engine::RequestId call =
        context_->service.Run<service::GenerateJob>(std::move(request), on_delta, context_->client);
    context_->responder->OnAbandon([weak = weak_from_this(), call] {
      if (const auto self = weak.lock()) self->context_->service.Cancel(call, self->ending_);
    });
  }

 private:
  void Add(service::GenerateDelta delta) {
    std::unique_lock lock(mutex_);
    bytes_ += delta.Bytes();
    if (bytes_ > kMaxGatheredBytes) {
      lock.unlock();
      return FailAsTooLarge();
    }
    const bool last = delta.summary.has_value();
    if (stream_ || unwritten_.empty()) {
      unwritten_.push_back(std::move(delta));
    } else {
      unwritten_[0].Append(std::move(delta));
    }
    if (writing_ || (!stream_ && !last)) return;
    writing_ = true;
    const int64_t bytes = bytes_;
    lock.unlock();
    if (stream_ && bytes <= kBriefBytes) return Write();
    context_->workers->Post(context_->client, context_->responder, bytes * kJsonGrowth,
                            [self = shared_from_this()] { self->Write(); });
  }

  void FailAsTooLarge() {
    ending_ = service::Ending::kFailed;
    context_->Fail(WithKind(
        ErrorKind::kReplyTooLarge,
        Exhausted("the reply holds more than ", kMaxGatheredBytes, " bytes of text and tokens; ",
                  stream_ ? "" : "stream it, or ", "ask for fewer choices or logprobs")));
  }

  void Write() {
    http::Responder& responder = *context_->responder;
    if (responder.Ended()) return;
    if (!stream_) return responder.Reply(writer_->Whole(unwritten_[0]));
    std::unique_lock lock(mutex_);
    while (!unwritten_.empty()) {
      const std::vector<service::GenerateDelta> deltas = std::exchange(unwritten_, {});
      bytes_ = 0;
      lock.unlock();
      std::string events;
      for (const service::GenerateDelta& delta : deltas) writer_->AppendEvents(delta, events);
      const bool last = deltas.back().summary.has_value();
      if (last) events += writer_->LastEvents();
      responder.Stream(events, last);
      lock.lock();
    }
    writing_ = false;
  }

  const std::shared_ptr<RequestContext> context_;
  const bool stream_;
  const std::unique_ptr<ReplyWriter> writer_;  // Belongs to whoever set `writing_`.
  // Of the call, if the reply ends before it does.
  std::atomic<service::Ending> ending_ = service::Ending::kAbandoned;

  std::mutex mutex_;                               // Guards the rest.
  std::vector<service::GenerateDelta> unwritten_;  // Merged into one, unless they are streamed.
  int64_t bytes_ = 0;                              // Theirs.
  bool writing_ = false;
};

}  // namespace

void Generate(Generation generation, std::unique_ptr<ReplyWriter> writer, RequestContext& context) {
  context.client.streams = generation.stream;
  service::GenerateRequest& request = generation.settings;
  request.recorder = context.recorder;
  request.input = std::move(generation.prompts.at(0));
  request.more_inputs.assign(std::make_move_iterator(generation.prompts.begin() + 1),
                             std::make_move_iterator(generation.prompts.end()));
  std::make_shared<GenerationRun>(context.shared_from_this(), std::move(writer))
      ->Start(std::move(request));
}

}  // namespace sardine::api
