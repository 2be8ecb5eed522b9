#include "server/service/generate_job.h"

#include "server/net/request_id.h"
#include "server/service/input_processor.h"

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

// About the memory of the prompt that is given back, if any is.
absl::StatusOr<int64_t> EchoBytes(const GenerateRequest& request,
                                  const engine::EngineRequest& work) {
  const int64_t tokens = std::ssize(work.prompt);
  if (work.first_scored == scheduler::kNowhere) {
    return request.echo ? tokens * int64_t{sizeof(kernels::SampledToken)} : 0;
  }
  const absl::StatusOr<int64_t> bytes = ScoredBytes(tokens, work.sampling->top_logprobs);
  return bytes.ok() ? bytes : Blame(Field("logprobs"), bytes.status());
}

// Compiles the response format first: at once if that is quick, and else in the background.
absl::Status SubmitConstrained(Call& call, engine::EngineRequest work, int64_t held_bytes,
                               grammar::ResponseFormat format, bool starts_text) {
  grammar::GrammarCompiler& grammars = call.context().grammars;
  ASSIGN_OR_RETURN(work.constraint, grammars.StartIfQuick(format, starts_text));
  if (work.constraint != nullptr) return call.Submit({std::move(work)}, held_bytes);

  const int64_t bytes = format.Bytes() + std::ssize(work.prompt) * int64_t{sizeof(int32_t)};
  auto compile = [&call, &grammars, work = std::move(work), held_bytes, format = std::move(format),
                  starts_text]() mutable -> absl::Status {
    ASSIGN_OR_RETURN(work.constraint, grammars.Start(format, starts_text, &call.ended()));
    return call.Submit({std::move(work)}, held_bytes);
  };
  return call.RunInBackground(bytes, std::move(compile));
}

}  // namespace

absl::StatusOr<Demand> GenerateJob::Check(const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, kName));
  const uint64_t seed = net::RandomBits() >> 11;  // 53 bits, which a JSON number holds exactly.
  ASSIGN_OR_RETURN(settings_, ResolveSettings(request(), model, seed));
  return Demand{.input_bytes = InputBytes(request()),
                .job = kName,
                .sequences = settings_.choices,
                .places = settings_.choices};
}

absl::Status GenerateJob::Start(Call& call) {
  const JobContext& context = call.context();
  const ServedModel& model = context.model;
  const GenerateRequest request = TakeRequest();
  engine::EngineRequest work = std::move(settings_);
  ASSIGN_OR_RETURN(const tools::Thinking thinking,
                   ResolveInput(request, model, context.syntax, call.ended(), work));
  ASSIGN_OR_RETURN(OutputSpec spec,
                   ResolveOutput(request, work, model.info, context.syntax, thinking));
  ASSIGN_OR_RETURN(const int64_t echo_bytes, EchoBytes(request, work));
  output_ = std::make_unique<OutputProcessor>(model.tokenizer, request, work, spec, call.arrived(),
                                              context.observer);

  if (work.max_tokens == 0) {
    work.choices = 1;                                // They are all the same.
    if (work.first_scored == scheduler::kNowhere) {  // The model has nothing to add.
      call.Post({.finish = engine::FinishReason::kLength, .started = engine::Clock::now()});
      return absl::OkStatus();
    }
  }
  const int64_t bytes = echo_bytes + StopBytes(request) * kStopNodeBytes;
  if (!spec.format) return call.Submit({std::move(work)}, bytes);
  return SubmitConstrained(call, std::move(work), bytes, *std::move(spec.format), spec.starts_text);
}

void GenerateJob::OnEvent(Call& call, engine::Event event) {
  const bool engine_goes_on = event.finish == engine::FinishReason::kNotYet;
  GenerateDelta delta = output_->Add(std::move(event));
  if (delta.choices.empty()) return;
  if (delta.choices[0].finish != engine::FinishReason::kNotYet) {
    if (engine_goes_on) call.CancelChoice(/*part=*/0, delta.choices[0].index);
    if (!call.EndSequence()) return;
  }
  if (delta.summary && !call.Complete(*delta.summary)) return;
  Send(std::move(delta));
}

}  // namespace sardine::service
