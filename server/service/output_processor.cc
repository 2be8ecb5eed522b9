#include "server/service/output_processor.h"

#include <algorithm>
#include <iterator>

namespace sardine::service {
namespace {

// It lacks the tokens that are to be scored.
Echo EchoOf(const text::Tokenizer& tokenizer, const GenerateRequest& request,
            const engine::EngineRequest& resolved) {
  const auto* text = std::get_if<std::string>(&request.input);
  Echo echo = {text != nullptr ? *text
                               : tokenizer.Decode(resolved.prompt, /*skip_special_tokens=*/false)};
  echo.tokens.reserve(resolved.prompt.size());
  for (const int32_t token : resolved.prompt) {
    if (std::ssize(echo.tokens) == resolved.first_scored) break;
    echo.tokens.push_back({.token = token});
  }
  return echo;
}

}  // namespace

OutputProcessor::OutputProcessor(const text::Tokenizer& tokenizer, const GenerateRequest& request,
                                 const engine::EngineRequest& resolved, const OutputSpec& spec,
                                 engine::Clock::time_point arrived, ServiceObserver& observer)
    : tokenizer_(tokenizer),
      rules_(spec.rules),
      format_ends_(spec.format_ends),
      sampling_(resolved.sampling),
      min_tokens_(resolved.min_tokens),
      arrived_(arrived),
      observer_(observer),
      open_choices_(resolved.choices),
      summary_{.prompt_tokens = static_cast<int32_t>(resolved.prompt.size())} {
  if (request.echo) echo_ = EchoOf(tokenizer, request, resolved);
  // A reply that must be calls has no text to stop, and a stop string could only break them.
  const bool stops = !request.stop.empty() && (rules_ == nullptr || !rules_->calls_only);
  const auto matcher = !stops ? nullptr : std::make_shared<const text::StopStrings>(request.stop);
  std::span<const int32_t> before = resolved.prompt;
  if (spec.starts_text) before = {};
  choices_.reserve(resolved.choices);
  for (int32_t i = 0; i < resolved.choices; ++i) {
    choices_.push_back({{tokenizer, before, matcher, /*skip_special_tokens=*/rules_ == nullptr}});
    if (rules_ != nullptr) choices_.back().parser.emplace(rules_, i);
  }
}

// Of the special tokens, a parser gets its markers and no others.
bool OutputProcessor::IsHidden(int32_t token) const {
  return rules_ != nullptr && tokenizer_.IsSpecial(token) &&
         !rules_->IsMarker(tokenizer_.TokenBytes(token));
}

// A stop that leaves a response format or a call unfinished is reported as `length`, so that the
// reply cannot pass for whole.
engine::FinishReason OutputProcessor::FinishOf(const Choice& choice,
                                               const engine::Event& event) const {
  const bool in_format = !format_ends_.empty();
  if (choice.parser && choice.parser->done()) return engine::FinishReason::kStop;
  if (choice.detokenizer.stopped()) {
    const bool in_call = choice.parser && choice.parser->within_call();
    return in_format || in_call ? engine::FinishReason::kLength : engine::FinishReason::kStop;
  }
  const bool ends_format = std::ranges::count(format_ends_, event.sampled.token) > 0;
  return event.finish == engine::FinishReason::kStop && in_format && !ends_format
             ? engine::FinishReason::kLength
             : event.finish;
}

GenerateDelta OutputProcessor::Add(engine::Event event) {
  GenerateDelta delta = {.seed = sampling_->seed, .has_logprobs = sampling_->top_logprobs >= 0};
  if (echo_) std::ranges::move(event.scored, std::back_inserter(echo_->tokens));
  const bool has_token = event.sampled.token != kernels::kNoToken;
  if (choices_[event.choice].ended || (!has_token && event.finish == engine::FinishReason::kNotYet))
    return delta;

  const auto since_arrival = [&](engine::Clock::time_point time) {
    return std::chrono::duration<double>(time - arrived_).count();
  };
  summary_.total_seconds = since_arrival(engine::Clock::now());
  if (summary_.completion_tokens == 0) {
    summary_.cached_tokens = event.cached_tokens;
    summary_.queue_seconds = since_arrival(event.started);
    summary_.first_token_seconds = summary_.total_seconds;
    delta.echo = std::exchange(echo_, std::nullopt);
    observer_.OnPrompt(summary_.prompt_tokens,
                       has_token ? std::optional(summary_.first_token_seconds) : std::nullopt);
  }
  if (has_token) {
    delta.choices.push_back(AddToken(std::move(event)));
  } else {
    for (int32_t i = 0; i < open_choices_; ++i) {
      delta.choices.push_back({.index = i, .finish = engine::FinishReason::kLength});
    }
    open_choices_ = 0;
  }
  if (open_choices_ == 0) delta.summary = summary_;
  return delta;
}

ChoiceDelta OutputProcessor::AddToken(engine::Event event) {
  Choice& choice = choices_[event.choice];
  ChoiceDelta delta = {.index = event.choice};
  const double now = summary_.total_seconds;
  observer_.OnToken(choice.tokens > 0 ? std::optional(now - choice.last_seconds) : std::nullopt);
  if (choice.tokens++ == 0) choice.first_seconds = now;
  choice.last_seconds = now;
  ++summary_.completion_tokens;
  std::string text;
  if (event.finish != engine::FinishReason::kStop && !IsHidden(event.sampled.token)) {
    text = choice.detokenizer.Push(event.sampled.token, choice.tokens >= min_tokens_);
  }
  if (event.finish != engine::FinishReason::kNotYet) text += choice.detokenizer.Finish();
  delta.parts = choice.parser ? choice.parser->Push(text) : tools::ReplyParts{std::move(text)};
  delta.finish = FinishOf(choice, event);
  if (choice.parser) {
    if (delta.finish != engine::FinishReason::kNotYet) delta.parts.Append(choice.parser->Finish());
    delta.called = choice.parser->called();
  }
  delta.tokens.push_back(std::move(event.sampled));
  choice.ended = delta.finish != engine::FinishReason::kNotYet;
  if (choice.ended) {
    --open_choices_;
    observer_.OnChoiceEnd(delta.finish, choice.tokens, now - choice.first_seconds);
  }
  return delta;
}

}  // namespace sardine::service
