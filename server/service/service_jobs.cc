#include <algorithm>
#include <iterator>

#include "base/status.h"
#include "server/service/job.h"
#include "server/service/service_call.h"

namespace sardine::service {
namespace {

// What an input counts for beyond its tokens and its reply.
constexpr int64_t kInputBytes = 256;

void Merge(engine::Event later, engine::Event& merged) {
  if (!merged.scored.empty()) {
    std::ranges::move(later.scored, std::back_inserter(merged.scored));
    later.scored = std::move(merged.scored);
  }
  merged = std::move(later);
}

}  // namespace

template <typename Request, typename Reply>
engine::RequestId Service::RunJob(std::string_view name, Request request,
                                  const Callback<Reply>& done) {
  const auto call = std::make_shared<Call>();
  call->on_error = done;
  const auto open = [&]() -> absl::StatusOr<engine::RequestId> {
    ASSIGN_OR_RETURN(const JobSize size, Check(request, model_.facts));
    ASSIGN_OR_RETURN(call->cache_scope, CacheScopeOf(request.caller));
    call->tenant = TenantIdOf(request.caller);
    call->job = name;
    call->request_id = request.caller.request_id;
    call->sequences = size.inputs;
    call->places = 1;
    return Open(call, size.bytes, [this, request = std::move(request), done](Call& opened) {
      return StartJob(opened, request, done);
    });
  };
  const absl::StatusOr<engine::RequestId> id = open();
  if (!id.ok()) done(id.status());
  return id.value_or(0);
}

template <typename Request, typename Reply>
absl::Status Service::StartJob(Call& call, const Request& request, const Callback<Reply>& done) {
  ASSIGN_OR_RETURN(Job<Reply> job,
                   Prepare(request, {model_.facts, model_.tokenizer, call.cancelled}));
  engine::EngineRequest& work = job.work;
  const auto inputs = static_cast<int32_t>(work.inputs.size());
  work.choices = inputs;
  work.max_tokens = 0;
  int64_t tokens = std::ssize(work.prompt);
  const int64_t copies = std::min(inputs * tokens, engine::kMaxCopiedTokens + tokens);
  for (const engine::EngineInput& input : work.inputs) tokens += std::ssize(input.tokens);

  call.on_event = [this, done, tokens, finish = std::move(job.finish), left = inputs,
                   results = std::vector<engine::Event>(inputs)](Call& open,
                                                                 engine::Event event) mutable {
    engine::Event& result = results[event.choice];
    Merge(std::move(event), result);
    if (result.finish == engine::Finish::kNotYet || !EndSequence(open) || --left > 0) return;
    using Seconds = std::chrono::duration<double>;
    const GenerateSummary summary = {
        .prompt_tokens = static_cast<int32_t>(tokens),
        .cached_tokens = result.cached_tokens,
        .queue_seconds = Seconds(result.started - open.arrived).count(),
        .total_seconds = Seconds(engine::Clock::now() - open.arrived).count()};
    Reply reply = finish(std::move(results));
    reply.prompt_tokens = tokens;
    if (!Close(open.id)) return;
    options_.observer->OnPrompt(tokens, std::nullopt);
    options_.observer->OnComplete(open.job, open.request_id, summary);
    done(std::move(reply));
  };
  const int64_t bytes =
      (tokens + copies) * int64_t{sizeof(int32_t)} + inputs * kInputBytes + job.reply_bytes;
  return Submit(call, std::move(work), bytes);
}

engine::RequestId Service::Score(ScoreRequest request, const Callback<ScoreReply>& done) {
  return RunJob("score", std::move(request), done);
}

engine::RequestId Service::Embed(EmbedRequest request, const Callback<EmbedReply>& done) {
  return RunJob("embed", std::move(request), done);
}

engine::RequestId Service::Rerank(RerankRequest request, const Callback<RerankReply>& done) {
  return RunJob("rerank", std::move(request), done);
}

}  // namespace sardine::service
