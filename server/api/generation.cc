#include "server/api/generation.h"

#include <mutex>
#include <utility>

#include "server/api/errors.h"
#include "server/service/generate_job.h"
#include "server/service/tokenize_job.h"

namespace sardine::api {
namespace {

// Of what is gathered and not yet written, as the service counts it.
constexpr int64_t kMaxGatheredBytes = int64_t{16} << 20;
// About how much larger that is as JSON.
constexpr int64_t kJsonGrowth = 10;

int64_t EchoBytes(const service::Echo& echo) {
  size_t bytes = echo.text.size();
  for (const kernels::SampledToken& token : echo.tokens) {
    bytes += sizeof(token) + token.top.size() * sizeof(kernels::TokenLogprob);
  }
  return static_cast<int64_t>(bytes);
}

// A call of the service for each prompt, and one reply.
class GenerationRun : public std::enable_shared_from_this<GenerationRun> {
 public:
  GenerationRun(std::shared_ptr<RequestContext> context, Generation request,
                std::unique_ptr<ReplyWriter> writer)
      : context_(std::move(context)),
        request_(std::move(request)),
        writer_(std::move(writer)),
        begun_(request_.prompts.size()),
        replies_(request_.stream ? 0 : request_.prompts.size()),
        awaited_(request_.prompts.size() * (request_.count_prompts_first ? 2 : 1)),
        running_(request_.prompts.size()) {}

  void Start() {
    context_->responder->OnAbandon([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->Cancel();
    });
    for (size_t i = 0; i < request_.prompts.size() && !context_->responder->Ended(); ++i) {
      if (request_.count_prompts_first) CountTokens(i);
      Submit(i);
    }
  }

 private:
  void Submit(size_t prompt) {
    service::GenerateRequest call = request_.settings;
    call.input = request_.prompts[prompt];
    const auto on_delta = [self = shared_from_this(),
                           prompt](absl::StatusOr<service::GenerateDelta> delta) {
      delta.ok() ? self->Add(prompt, *std::move(delta)) : self->Fail(prompt, delta.status());
    };
    Track(context_->service.Run<service::GenerateJob>(std::move(call), on_delta, context_->client));
  }

  void Fail(size_t prompt, const absl::Status& status) const {
    http::HttpError error = ToHttpError(status, context_->field_names);
    const std::optional<Field> field = DetailsOf(status).at_fault;
    const bool in_prompt = field && (field->IsIn("prompt") || field->IsIn("prompt_token_ids"));
    if (in_prompt && request_.prompts.size() > 1) error.message += Cat(" (in prompt ", prompt, ")");
    context_->responder->Fail(error);
  }

  void CountTokens(size_t prompt) {
    const auto done = [self = shared_from_this()](absl::StatusOr<std::vector<int32_t>> ids) {
      // The generation fails too for a bad prompt, and says it better.
      if (!ids.ok() && !absl::IsInvalidArgument(ids.status())) {
        return self->context_->Fail(ids.status());
      }
      self->AddPromptTokens(ids.ok() ? ids->size() : 0);
    };
    const auto& input = request_.prompts[prompt];
    if (const auto* text = std::get_if<std::string>(&input)) {
      Track(context_->service.Run<service::TokenizeJob>(
          {*text, request_.settings.add_special_tokens}, done, context_->client));
    } else if (const auto* chat = std::get_if<chat::Chat>(&input)) {
      Track(context_->service.Run<service::TokenizeJob>({*chat}, done, context_->client));
    } else {
      AddPromptTokens(std::get<std::vector<int64_t>>(input).size());
    }
  }

  void Track(engine::RequestId call) {
    std::unique_lock lock(mutex_);
    calls_.push_back(call);
    const bool late = cancelled_;
    lock.unlock();
    if (late) Cancel();
  }

  void Cancel() {
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    const std::vector<engine::RequestId> calls = std::exchange(calls_, {});
    lock.unlock();
    for (const engine::RequestId call : calls) context_->service.Cancel(call);
  }

  void AddPromptTokens(size_t count) {
    std::unique_lock lock(mutex_);
    prompt_tokens_ += static_cast<int64_t>(count);
    --awaited_;
    Advance(std::move(lock));
  }

  void Add(size_t prompt, service::GenerateDelta delta) {
    std::unique_lock lock(mutex_);
    if (!begun_[prompt]) --awaited_;
    begun_[prompt] = true;
    if (delta.summary) --running_;
    // Each choice repeats the echo.
    const int64_t echo_bytes = delta.echo ? EchoBytes(*delta.echo) * request_.settings.n : 0;
    echo_bytes_ += echo_bytes;
    bytes_ += delta.Bytes() + echo_bytes;
    if (bytes_ > kMaxGatheredBytes) {
      lock.unlock();
      return context_->responder->Fail(
          {400, "reply_too_large",
           Cat("the reply holds more than ", kMaxGatheredBytes, " bytes of text and tokens; ",
               request_.stream ? "" : "stream it, or ", "ask for fewer choices or logprobs")});
    }
    if (request_.stream) {
      unwritten_.emplace_back(prompt, std::move(delta));
    } else {
      replies_[prompt].Append(std::move(delta));
    }
    Advance(std::move(lock));
  }

  // Starts writing, if there is something to write and nobody is at it.
  void Advance(std::unique_lock<std::mutex> lock) {
    if (writing_ || (request_.stream ? awaited_ : running_) > 0) return;
    writing_ = true;
    // A token or two take less time to write than to hand over.
    const bool brief = request_.stream && unwritten_.size() <= 2 && echo_bytes_ == 0;
    const int64_t bytes = (request_.stream ? bytes_ + echo_bytes_ : bytes_) * kJsonGrowth;
    lock.unlock();
    if (brief) return Write();
    context_->workers->Post(context_->client, bytes,
                            [self = shared_from_this()] { self->Write(); });
  }

  void Write() {
    http::Responder& responder = *context_->responder;
    if (responder.Ended()) return;
    if (!request_.stream) return responder.Reply(writer_->Whole(replies_));
    std::unique_lock lock(mutex_);
    if (request_.count_prompts_first) writer_->SetPromptTokens(prompt_tokens_);
    while (!unwritten_.empty()) {
      auto deltas = std::exchange(unwritten_, {});
      bytes_ = 0;
      const bool last = running_ == 0;
      lock.unlock();
      std::string events;
      for (auto& [prompt, delta] : deltas) writer_->AppendEvents(prompt, std::move(delta), events);
      if (last) events += writer_->LastEvents();
      responder.Stream(events, last);
      lock.lock();
    }
    // With more choices, one that begins later has still to repeat the echo.
    if (request_.settings.n == 1) echo_bytes_ = 0;
    writing_ = false;
  }

  const std::shared_ptr<RequestContext> context_;
  const Generation request_;
  const std::unique_ptr<ReplyWriter> writer_;  // Belongs to whoever set `writing_`.

  std::mutex mutex_;  // Guards the rest.
  std::vector<engine::RequestId> calls_;
  bool cancelled_ = false;
  std::vector<bool> begun_;                      // By prompt.
  std::vector<service::GenerateDelta> replies_;  // By prompt, if not streamed.
                                                 // With their prompts, if streamed.
  std::vector<std::pair<size_t, service::GenerateDelta>> unwritten_;
  size_t awaited_;  // First deltas, and counts of tokens.
  size_t running_;  // Prompts.
  int64_t prompt_tokens_ = 0;
  int64_t bytes_ = 0;       // Of what is not yet written.
  int64_t echo_bytes_ = 0;  // Of the echoes that may have to be.
  bool writing_ = false;
};

}  // namespace

void Generate(Generation generation, std::unique_ptr<ReplyWriter> writer, RequestContext& context) {
  context.client.streams = generation.stream;
  const auto run = std::make_shared<GenerationRun>(context.shared_from_this(),
                                                   std::move(generation), std::move(writer));
  run->Start();
}

}  // namespace sardine::api
