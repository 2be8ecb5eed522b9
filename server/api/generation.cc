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
// Of what a writer holds, as JSON.
constexpr int64_t kMaxHeldBytes = int64_t{64} << 20;
// About how much larger the first is as JSON.
constexpr int64_t kJsonGrowth = 10;
// A token or two take less time to write than to hand over.
constexpr int64_t kBriefBytes = 512;

// From the deltas of one call of the service to one reply.
class GenerationRun : public std::enable_shared_from_this<GenerationRun> {
 public:
  GenerationRun(std::shared_ptr<RequestContext> context, std::unique_ptr<ReplyWriter> writer)
      : context_(std::move(context)),
        stream_(context_->client.streams),
        merges_(!stream_ && !writer->Gathers()),
        writer_(std::move(writer)),
        held_bytes_(writer_->HeldBytes()) {}

  void Start(service::GenerateRequest request) {
    request.reply_limit = {kMaxGatheredBytes, /*gathered=*/!stream_};
    const auto on_delta = [self =
                               shared_from_this()](absl::StatusOr<service::GenerateDelta> delta) {
      delta.ok() ? self->Add(*std::move(delta)) : self->Fail(delta.status());
    };
    const MustAllocate must_allocate;  // A call that has begun must hear when its client leaves.
    const engine::RequestId call = context_->service.Run<service::GenerateJob>(
        std::move(request), on_delta, context_->client, context_->choice);
    context_->responder->OnAbandon([weak = weak_from_this(), call] {
      if (const auto self = weak.lock()) self->context_->service.Cancel(call, self->ending_);
    });
    if (!stream_) return;
    context_->responder->OnSilence([weak = weak_from_this()] {
      // The header names the weights, so it cannot be sent before they are known.
      const auto self = weak.lock();
      if (self != nullptr && self->context_->choice->bound()) self->Nudge(absl::OkStatus());
    });
  }

 private:
  void Add(service::GenerateDelta delta) {
    std::unique_lock lock(mutex_);
    bytes_ += delta.Bytes();
    if (bytes_ > kMaxGatheredBytes) {
      lock.unlock();
      return FailAsTooLarge(kMaxGatheredBytes);
    }
    const bool last = delta.summary.has_value();
    if (!merges_ || unwritten_.empty()) {
      unwritten_.push_back(std::move(delta));
    } else {
      unwritten_[0].Append(std::move(delta));
    }
    // The first and the last events may repeat all that the writer holds.
    const int64_t held = !std::exchange(begun_, true) || last ? held_bytes_.load() : 0;
    if (writing_ || (merges_ && !last)) return;
    writing_ = true;
    const int64_t bytes = bytes_ * kJsonGrowth + held;
    lock.unlock();
    !merges_&& bytes <= kBriefBytes* kJsonGrowth ? Write() : WriteLater(bytes);
  }

  void Fail(const absl::Status& error) {
    stream_ && writer_->FailsInStream(error) ? Nudge(error) : context_->Fail(error);
  }

  // Has the idle events written, and then the stream ended if there is an error.
  void Nudge(const absl::Status& error) {
    std::unique_lock lock(mutex_);
    idle_ = true;
    error_.Update(error);
    if (std::exchange(writing_, true)) return;
    lock.unlock();
    WriteLater(held_bytes_);
  }

  void FailAsTooLarge(int64_t limit) {
    ending_ = service::Ending::kFailed;
    context_->Fail(
        WithKind(ErrorKind::kReplyTooLarge,
                 Exhausted("the reply holds more than ", limit, " bytes of text and tokens; ",
                           merges_ ? "stream it, or " : "", "ask for fewer choices or logprobs")));
  }

  void WriteLater(int64_t bytes) {
    context_->workers->Post(context_->client, context_->responder, bytes,
                            [self = shared_from_this()] { self->Write(); });
  }

  void Write() {
    http::Responder& responder = *context_->responder;
    if (responder.Ended()) return;
    if (merges_) return responder.Reply(writer_->Whole(unwritten_[0]));
    std::unique_lock lock(mutex_);
    while (!unwritten_.empty() || idle_) {
      const std::vector<service::GenerateDelta> deltas = std::exchange(unwritten_, {});
      const absl::Status error = error_;
      bytes_ = 0;
      idle_ = false;
      lock.unlock();
      if (!deltas.empty()) {
        WriteDeltas(deltas);
        if (deltas.back().summary) return;
      } else if (const std::string events = writer_->IdleEvents(); !events.empty()) {
        responder.Stream(events, /*last=*/false);
      }
      if (!error.ok()) return context_->Fail(error);
      lock.lock();
    }
    writing_ = false;
  }

  void WriteDeltas(const std::vector<service::GenerateDelta>& deltas) {
    std::string events;
    for (const service::GenerateDelta& delta : deltas) writer_->AppendEvents(delta, events);
    held_bytes_ = writer_->HeldBytes();
    if (held_bytes_ > kMaxHeldBytes) return FailAsTooLarge(kMaxHeldBytes);
    const bool last = deltas.back().summary.has_value();
    if (stream_) {
      if (last) events += writer_->LastEvents();
      context_->responder->Stream(events, last);
    } else if (last) {
      context_->responder->Reply(writer_->Whole(deltas.back()));
    }
  }

  const std::shared_ptr<RequestContext> context_;
  const bool stream_;
  const bool merges_;  // Whether the deltas are merged into one, and written at the end.
  const std::unique_ptr<ReplyWriter> writer_;  // Belongs to whoever set `writing_`.
  std::atomic<int64_t> held_bytes_;            // As it last said.
  // Of the call, if the reply ends before it does.
  std::atomic<service::Ending> ending_ = service::Ending::kAbandoned;

  std::mutex mutex_;  // Guards the rest.
  std::vector<service::GenerateDelta> unwritten_;
  int64_t bytes_ = 0;  // Theirs.
  bool begun_ = false;
  bool writing_ = false;
  bool idle_ = false;
  absl::Status error_;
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
