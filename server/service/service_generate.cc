#include "base/status.h"
#include "server/service/reply_builder.h"
#include "server/service/service_call.h"
#include "server/service/validate.h"

namespace sardine::service {
namespace {

// The automaton that finds stop strings has a node for each of their bytes.
constexpr int64_t kStopNodeBytes = 32;

int64_t StopBytes(const GenerateRequest& request) {
  int64_t bytes = 0;
  for (const std::string& stop : request.stop) bytes += std::ssize(stop);
  return bytes;
}

int64_t InputBytes(const GenerateRequest& request) {
  int64_t bytes = 0;
  if (const auto* text = std::get_if<std::string>(&request.input)) bytes = std::ssize(*text);
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&request.input)) {
    bytes = std::ssize(*ids) * int64_t{sizeof(int64_t)};
  }
  if (const auto* chat = std::get_if<chat::Chat>(&request.input)) bytes = BytesOf(*chat);
  return bytes + StopBytes(request) + (request.format ? request.format->Bytes() : 0);
}

}  // namespace

engine::RequestId Service::Generate(GenerateRequest request, Callback<GenerateDelta> on_delta) {
  const auto call = std::make_shared<Call>();
  // All copies call the one callback, which may have state.
  on_delta = [one = std::make_shared<Callback<GenerateDelta>>(std::move(on_delta))](
                 absl::StatusOr<GenerateDelta> delta) { (*one)(std::move(delta)); };
  call->on_error = on_delta;
  const auto open = [&]() -> absl::StatusOr<engine::RequestId> {
    std::unique_lock lock(mutex_);
    const uint64_t seed = seeds_() >> 11;  // 53 bits, which a JSON number holds exactly.
    lock.unlock();
    ASSIGN_OR_RETURN(engine::EngineRequest resolved, ResolveSettings(request, model_.facts, seed));
    ASSIGN_OR_RETURN(call->cache_scope, CacheScopeOf(request.caller));
    call->tenant = TenantIdOf(request.caller);
    call->job = "generate";
    call->request_id = request.caller.request_id;
    call->sequences = call->places = resolved.choices;
    const int64_t bytes = InputBytes(request);
    return Open(call, bytes,
                [this, request = std::move(request), resolved, on_delta = std::move(on_delta)](
                    Call& opened) { return StartGeneration(opened, request, resolved, on_delta); });
  };
  const absl::StatusOr<engine::RequestId> id = open();
  if (!id.ok()) call->on_error(id.status());
  return id.value_or(0);
}

absl::Status Service::StartGeneration(Call& call, const GenerateRequest& request,
                                      engine::EngineRequest resolved,
                                      const Callback<GenerateDelta>& on_delta) {
  ASSIGN_OR_RETURN(const tools::Thinking thinking,
                   ResolveInput(request, model_, syntax_, call.cancelled, resolved));
  ASSIGN_OR_RETURN(ReplyPlan plan, PlanReply(request, resolved, model_.facts, syntax_, thinking));
  const bool scores = resolved.first_scored != scheduler::kNowhere;
  int64_t echo_bytes = 0;
  if (scores) {
    ASSIGN_OR_RETURN(echo_bytes,
                     ScoredBytes(std::ssize(resolved.prompt), resolved.sampling->top_logprobs));
  } else if (request.echo) {
    echo_bytes = std::ssize(resolved.prompt) * int64_t{sizeof(kernels::SampledToken)};
  }
  const auto builder = std::make_shared<ReplyBuilder>(model_.tokenizer, request, resolved, plan,
                                                      call.arrived, *options_.observer);
  call.on_event = [this, builder, on_delta](Call& open, engine::Event event) {
    const bool engine_goes_on = event.finish == engine::Finish::kNotYet;
    GenerateDelta delta = builder->Add(std::move(event));
    if (delta.choices.empty()) return;
    if (delta.choices[0].finish != engine::Finish::kNotYet) {
      if (engine_goes_on) engine_.CancelChoice(open.id, delta.choices[0].index);
      if (!EndSequence(open)) return;
    }
    if (delta.summary) {
      if (!Close(open.id)) return;
      options_.observer->OnComplete(open.job, open.request_id, *delta.summary);
    }
    on_delta(std::move(delta));
  };
  if (resolved.max_tokens == 0) {
    resolved.choices = 1;  // They are all the same.
    if (!scores) {         // The model has nothing to add.
      delivery_.Post([this, id = call.id, now = engine::Clock::now()] {
        Deliver({.request = id, .finish = engine::Finish::kLength, .started = now});
      });
      return absl::OkStatus();
    }
  }
  const int64_t bytes = echo_bytes + StopBytes(request) * kStopNodeBytes;
  if (!plan.format) return Submit(call, std::move(resolved), bytes);
  return SubmitInFormat(call, std::move(resolved), bytes, *std::move(plan.format),
                        plan.starts_text);
}

absl::Status Service::SubmitInFormat(Call& call, engine::EngineRequest request, int64_t held_bytes,
                                     grammar::ResponseFormat format, bool starts_text) {
  request.offload = [this](std::function<void()> work) { maskers_.Post(std::move(work)); };
  ASSIGN_OR_RETURN(request.constraint, grammars_.StartIfQuick(format, starts_text));
  if (request.constraint != nullptr) return Submit(call, std::move(request), held_bytes);

  // It counts while it waits, even if its call has ended.
  const int64_t format_bytes =
      format.Bytes() + std::ssize(request.prompt) * int64_t{sizeof(int32_t)};
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(CheckRoomLocked(format_bytes));
  input_bytes_ += format_bytes;
  compilers_.Post([=, this, call = call.shared_from_this(), request = std::move(request),
                   format = std::move(format)]() mutable {
    const auto start = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(request.constraint, grammars_.Start(format, starts_text, &call->cancelled));
      return Submit(*call, std::move(request), held_bytes);
    };
    const absl::Status status = call->cancelled ? absl::OkStatus() : start();
    if (!status.ok() && Close(call->id)) call->on_error(status);
    const std::scoped_lock done(mutex_);
    input_bytes_ -= format_bytes;
  });
  return absl::OkStatus();
}

}  // namespace sardine::service
