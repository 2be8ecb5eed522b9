// /v1/completions and /v1/chat/completions: a call of the service for each prompt, and one reply.

#include <algorithm>

#include "base/status.h"
#include "server/http/completion_writer.h"
#include "server/http/job.h"

namespace sardine::http {
namespace {

// Of what is gathered and not yet written, as the service counts it.
constexpr int64_t kMaxGatheredBytes = int64_t{16} << 20;
// About how much larger that is as JSON.
constexpr int64_t kJsonGrowth = 10;
// Each prompt looks for the stop strings by itself.
constexpr int64_t kMaxStopBytesInAll = 1 << 20;

int64_t EchoBytes(const service::Echo& echo) {
  size_t bytes = echo.text.size();
  for (const kernels::SampledToken& token : echo.tokens) {
    bytes += sizeof(token) + token.top.size() * sizeof(kernels::TokenLogprob);
  }
  return static_cast<int64_t>(bytes);
}

// Nothing is sent until every prompt has its first token, so that a fault in any of them still
// gets its own status. If one fails, all are cancelled.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(std::shared_ptr<Job> job, CompletionRequest request)
      : job_(std::move(job)),
        request_(std::move(request)),
        writer_(request_, job_->service.model(), job_->id),
        begun_(request_.prompts.size()),
        replies_(request_.stream ? 0 : request_.prompts.size()),
        awaited_(request_.prompts.size() * (request_.continuous_usage ? 2 : 1)),
        running_(request_.prompts.size()) {}

  void Start() {
    job_->responder->OnAbandon([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->Cancel();
    });
    for (size_t i = 0; i < request_.prompts.size() && !job_->responder->Ended(); ++i) {
      if (request_.continuous_usage) CountTokens(i);
      Submit(i, request_.default_max_tokens);
    }
  }

 private:
  void Submit(size_t prompt, bool may_shorten) {
    service::GenerateRequest call = request_.settings;
    call.input = request_.prompts[prompt];
    if (request_.default_max_tokens && !may_shorten) call.max_tokens.reset();
    const auto on_delta = [self = shared_from_this(), prompt,
                           may_shorten](absl::StatusOr<service::GenerateDelta> delta) {
      if (delta.ok()) return self->Add(prompt, *std::move(delta));
      ApiError error = self->job_->spelling.Explain(delta.status());
      // With no limit, the service takes the room that there is.
      if (may_shorten && error.param == "max_tokens") return self->Submit(prompt, false);
      if (self->request_.prompts.size() > 1 && error.param.starts_with("prompt")) {
        error.message += Cat(" (in prompt ", prompt, ")");
      }
      self->job_->responder->Fail(error);
    };
    Track(job_->service.Generate(std::move(call), on_delta));
  }

  void CountTokens(size_t prompt) {
    const auto done = [self = shared_from_this()](absl::StatusOr<std::vector<int32_t>> ids) {
      // The generation fails too for a bad prompt, and says it better.
      if (!ids.ok() && !absl::IsInvalidArgument(ids.status())) {
        return self->job_->Fail(ids.status());
      }
      self->AddPromptTokens(ids.ok() ? ids->size() : 0);
    };
    const auto& input = request_.prompts[prompt];
    if (const auto* text = std::get_if<std::string>(&input)) {
      Track(job_->service.Tokenize(*text, request_.settings.add_special_tokens, done));
    } else if (const auto* chat = std::get_if<chat::Chat>(&input)) {
      Track(job_->service.TokenizeChat(*chat, done));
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
    for (const engine::RequestId call : calls) job_->service.Cancel(call);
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
      return job_->responder->Fail(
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
    job_->workers->Post(bytes, [self = shared_from_this()] { self->Write(); });
  }

  void Write() {
    Responder& responder = *job_->responder;
    if (responder.Ended()) return;
    if (!request_.stream) return responder.Reply(writer_.Whole(replies_));
    std::unique_lock lock(mutex_);
    writer_.ExpectPromptTokens(prompt_tokens_);
    while (!unwritten_.empty()) {
      auto deltas = std::exchange(unwritten_, {});
      bytes_ = 0;
      const bool last = running_ == 0;
      lock.unlock();
      std::string events;
      for (auto& [prompt, delta] : deltas) writer_.AppendEvents(prompt, std::move(delta), events);
      if (last) events += writer_.LastEvents();
      responder.Stream(events, last);
      lock.lock();
    }
    // With more choices, one that begins later has still to repeat the echo.
    if (request_.settings.n == 1) echo_bytes_ = 0;
    writing_ = false;
  }

  const std::shared_ptr<Job> job_;
  const CompletionRequest request_;
  CompletionWriter writer_;  // Belongs to whoever set `writing_`.

  std::mutex mutex_;  // Guards the rest.
  std::vector<engine::RequestId> calls_;
  bool cancelled_ = false;
  std::vector<bool> begun_;                      // By prompt.
  std::vector<service::GenerateDelta> replies_;  // By prompt, if not streamed.
  std::vector<std::pair<size_t, service::GenerateDelta>>
      unwritten_;   // With their prompts, if streamed.
  size_t awaited_;  // First deltas, and counts of tokens.
  size_t running_;  // Prompts.
  int64_t prompt_tokens_ = 0;
  int64_t bytes_ = 0;       // Of what is not yet written.
  int64_t echo_bytes_ = 0;  // Of the echoes that may have to be.
  bool writing_ = false;
};

void Serve(CompletionRequest request, Fields& fields, Job& job) {
  // Such a request would find the queue full for ever. The service checks n itself.
  const int64_t capacity = job.service.GetLoad().capacity;
  const int64_t prompts = std::ssize(request.prompts);
  const int64_t n = std::clamp<int64_t>(request.settings.n, 0, engine::kMaxChoices);
  if (prompts > 1 && prompts * n > capacity) {
    fields.Check(Invalid("prompt has ", prompts, " entries and n is ", request.settings.n,
                         ", but max-seqs plus max-queue allow ", capacity, " sequences"));
  }
  int64_t stop_bytes = 0;
  for (const std::string& stop : request.settings.stop) stop_bytes += std::ssize(stop);
  if (prompts > 1 && prompts * stop_bytes > kMaxStopBytesInAll) {
    fields.Check(Invalid("stop has ", stop_bytes, " bytes for each of ", prompts,
                         " prompts; the limit in all is ", kMaxStopBytesInAll));
  }
  if (!job.Accept(fields)) return;
  request.settings.caller = job.caller;
  job.spelling.renames = {{"stopping.max_tokens", std::string(request.max_tokens_field)},
                          {"output.logprobs", request.chat ? "top_logprobs" : "logprobs"},
                          {"tokens.ids", "prompt"},
                          {"chat has", "messages has"},
                          {"chat holds", "messages holds"},
                          {"a template argument", "chat_template_kwargs"},
                          {"sampling.", ""},
                          {"stopping.", ""}};
  std::make_shared<Generation>(job.shared_from_this(), std::move(request))->Start();
}

}  // namespace

void ServeChatCompletions(Fields& fields, Job& job) { Serve(ReadChatRequest(fields), fields, job); }

void ServeCompletions(Fields& fields, Job& job) {
  Serve(ReadCompletionRequest(fields), fields, job);
}

}  // namespace sardine::http
