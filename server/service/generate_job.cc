#include "server/service/generate_job.h"

#include "server/net/request_id.h"
#include "server/service/chat_pictures.h"
#include "server/service/generation_size.h"
#include "server/service/input_processor.h"
#include "server/service/recorder.h"

namespace sardine::service {
namespace {

using Parts = std::vector<engine::EngineRequest>;

// 53 bits, which a JSON number holds exactly.
uint64_t RandomSeed() { return net::RandomBits() >> 11; }

// Says which prompt is at fault, if one of several is.
absl::Status InPrompt(const GenerateRequest& request, size_t index, const absl::Status& status) {
  ErrorDetails details = DetailsOf(status);
  const std::optional<Field>& field = details.at_fault;
  const bool in_prompt = field && (field->IsIn("prompt") || field->IsIn("prompt_token_ids"));
  if (!in_prompt || request.prompts() == 1) return status;
  details.parts.emplace_back(Cat(" (in prompt ", index, ")"));
  return details.ToStatus(status.code());
}

// Adds a part for each prompt. Gives what else is known of the last, which a chat is. A prompt that
// is echoed and has been cut becomes its tokens.
absl::StatusOr<ResolvedInput> ResolvePrompts(const Call& call, GenerateRequest& request,
                                             const engine::EngineRequest& settings, Parts& parts) {
  const JobContext& context = call.context();
  ResolvedInput last;
  parts.reserve(request.prompts());
  for (size_t i = 0; i < request.prompts(); ++i) {
    if (call.ended()) return absl::CancelledError();
    engine::EngineRequest& part = parts.emplace_back(settings);
    uint64_t seed = i > 0 && !request.seed ? RandomSeed() : settings.sampling->seed;
    if (request.recorder != nullptr)
      seed = request.recorder->NextSeed(seed, request.seed.has_value());
    if (seed != settings.sampling->seed) {
      auto sampling = std::make_shared<kernels::SamplingParams>(*settings.sampling);
      sampling->seed = seed;
      part.sampling = std::move(sampling);
    }
    absl::StatusOr<ResolvedInput> input =
        ResolveInput(request, request.prompt(i), context.model, context.syntax, call.ended(), part);
    if (!input.ok()) return InPrompt(request, i, input.status());
    last = *std::move(input);
    if (last.cut && request.echo) {
      (i == 0 ? request.input : request.more_inputs[i - 1]) =
          std::vector<int64_t>(part.prompt.begin(), part.prompt.end());
    }
  }
  return last;
}

// The first two may be null.
absl::Status SubmitWith(engine::Constraint::Ptr constraint, const tools::ConstraintWrapper& wrap,
                        Call& call, Parts parts, images::PromptPictures pictures,
                        int64_t held_bytes) {
  if (wrap != nullptr) constraint = wrap(std::move(constraint));
  for (engine::EngineRequest& part : parts) part.constraint = constraint;
  return SubmitWithPictures(call, std::move(parts), std::move(pictures), held_bytes);
}

// Compiles the response format first: at once if that is quick, and else in the background.
absl::Status SubmitConstrained(Call& call, Parts parts, images::PromptPictures pictures,
                               const GenerationSize& size, grammar::ResponseFormat format,
                               bool starts_text, tools::ConstraintWrapper wrap) {
  grammar::GrammarCompiler& grammars = call.context().grammars;
  const int64_t held_bytes = size.HeldBytes();
  ASSIGN_OR_RETURN(const engine::Constraint::Ptr quick, grammars.StartIfQuick(format, starts_text));
  if (quick != nullptr) {
    return SubmitWith(quick, wrap, call, std::move(parts), std::move(pictures), held_bytes);
  }

  const int64_t bytes = format.Bytes() + size.WaitingBytes() + pictures.Bytes();
  auto compile = [&call, &grammars, parts = std::move(parts), pictures = std::move(pictures),
                  held_bytes, format = std::move(format), wrap = std::move(wrap),
                  starts_text]() mutable -> absl::Status {
    ASSIGN_OR_RETURN(const engine::Constraint::Ptr slow,
                     grammars.Start(format, starts_text, &call.ended()));
    return SubmitWith(slow, wrap, call, std::move(parts), std::move(pictures), held_bytes);
  };
  return call.RunInBackground(bytes, std::move(compile));
}

}  // namespace

absl::StatusOr<Demand> GenerateJob::Check(const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, kName));
  RETURN_IF_ERROR(CheckInputCount(Field("prompt"), request().prompts()));
  ASSIGN_OR_RETURN(settings_, ResolveSettings(request(), model, RandomSeed()));
  const int32_t choices = static_cast<int32_t>(request().prompts()) * settings_.choices;
  return Demand{
      .input_bytes = InputBytes(request()), .job = kName, .sequences = choices, .places = choices};
}

absl::Status GenerateJob::Start(Call& call) {
  started_ = TakeRequest();
  auto* chat = std::get_if<chat::Chat>(&started_.input);
  if (chat == nullptr) return Prepare(call);
  return WithImageFiles(call, *chat, InputBytes(started_), [this, &call] { return Prepare(call); });
}

absl::Status GenerateJob::Prepare(Call& call) {
  const JobContext& context = call.context();
  const ServedModel& model = context.model;
  GenerateRequest request = std::exchange(started_, {});
  recorder_ = request.recorder;
  auto* chat = std::get_if<chat::Chat>(&request.input);
  if (chat != nullptr && recorder_ != nullptr) chat->clock = recorder_->clock();
  const tools::ChatSyntax& syntax = chat != nullptr ? context.syntax.For(*chat) : context.syntax;
  ASSIGN_OR_RETURN(settings_.allowed,
                   ResolveAllowedTokens(request, *settings_.sampling, model.engine.vocabulary));
  Parts parts;
  ASSIGN_OR_RETURN(ResolvedInput input,
                   ResolvePrompts(call, request, std::exchange(settings_, {}), parts));
  ASSIGN_OR_RETURN(OutputSpec spec,
                   ResolveOutput(request, parts[0], model.info, syntax, input.start));
  output_ = std::make_unique<OutputProcessor>(model.tokenizer, request, spec, call.arrived(),
                                              context.observer);
  reporter_ = std::make_unique<PromptReporter>(request, parts);
  GenerationSize size(request, model.engine, *output_);
  for (size_t i = 0; i < parts.size(); ++i) {
    engine::EngineRequest& part = parts[i];
    part.may_be_cut = output_->cuts_at_stops() || output_->cuts_at_calls() || spec.format;
    RETURN_IF_ERROR(size.Add(part, output_->AddPrompt(request.prompt(i), part)));
    if (part.max_tokens == 0) part.choices = 1;  // They are all the same.
  }
  if (recorder_ != nullptr) {
    RETURN_IF_ERROR(recorder_->Prepare(parts, request.n, model.engine.vocabulary));
  }

  if (request.max_tokens == 0 && parts[0].scoring == nullptr) {  // The model has nothing to add.
    const engine::Clock::time_point now = engine::Clock::now();
    for (int32_t part = 0; part < std::ssize(parts); ++part) {
      call.Post({.part = part, .finish = engine::FinishReason::kLength, .started = now});
    }
    return absl::OkStatus();
  }
  tools::ConstraintWrapper wrap = output_->ThinkingLimit(model.engine.vocabulary);
  if (!spec.format) {
    return SubmitWith(nullptr, wrap, call, std::move(parts), std::move(input.pictures),
                      size.HeldBytes());
  }
  return SubmitConstrained(call, std::move(parts), std::move(input.pictures), size,
                           *std::move(spec.format), spec.starts_text, std::move(wrap));
}

void GenerateJob::OnEvent(Call& call, engine::Event event) {
  const engine::ChoiceId id = engine::ChoiceId::Of(event);
  const bool engine_goes_on = event.finish == engine::FinishReason::kNotYet;
  reporter_->TakeScores(event);
  GenerateDelta delta = output_->Add(std::move(event));
  if (delta.choices.empty()) return;
  for (ChoiceDelta& choice : delta.choices) {
    reporter_->Complete(choice);
    if (recorder_ != nullptr) recorder_->Add(choice.index, choice.tokens);
    if (choice.finish == engine::FinishReason::kNotYet) continue;
    if (engine_goes_on) call.CancelChoice(id.part, id.choice);
    if (!call.EndSequence()) return;
  }
  if (delta.summary && !call.Complete(*delta.summary)) return;
  Send(std::move(delta));
}

}  // namespace sardine::service
