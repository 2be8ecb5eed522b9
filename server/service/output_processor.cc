#include "server/service/output_processor.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sardine::service {
namespace {

Echo EchoOf(const text::Tokenizer& tokenizer, const GenerateRequest::Input& input,
            const engine::EngineRequest& resolved) {
  const auto* text = std::get_if<std::string>(&input);
  Echo echo = {text != nullptr ? *text
                               : tokenizer.Decode(resolved.prompt, /*skip_special_tokens=*/false)};
  echo.tokens.reserve(resolved.prompt.size());
  for (const int32_t token : resolved.prompt) {
    if (std::ssize(echo.tokens) == resolved.first_scored) break;
    echo.tokens.push_back({.token = token});
  }
  return echo;
}

std::shared_ptr<const tools::ReplyRules> WithTokens(tools::ReplyRules rules,
                                                    const text::Tokenizer& tokenizer,
                                                    const GenerateRequest& request) {
  rules.SetTokens(tokenizer, request.stop, request.skip_special_tokens);
  return std::make_shared<const tools::ReplyRules>(std::move(rules));
}

}  // namespace

OutputProcessor::OutputProcessor(const text::Tokenizer& tokenizer, const GenerateRequest& request,
                                 const OutputSpec& spec, engine::Clock::time_point arrived,
                                 ServiceObserver& observer)
    : tokenizer_(tokenizer),
      rules_(WithTokens(spec.rules, tokenizer, request)),
      format_ends_(spec.format_ends),
      starts_text_(spec.starts_text),
      echoes_(request.echo),
      has_logprobs_(request.logprobs.has_value()),
      choices_(static_cast<int32_t>(request.n)),
      min_tokens_(request.min_tokens),
      max_thinking_tokens_(request.max_thinking_tokens),
      arrived_(arrived),
      observer_(observer) {
  prompts_.reserve(request.prompts());
}

const Echo* OutputProcessor::AddPrompt(const GenerateRequest::Input& input,
                                       const engine::EngineRequest& resolved) {
  if (prompts_.empty()) seed_ = resolved.sampling->seed;
  std::span<const int32_t> before = resolved.prompt;
  if (starts_text_) before = {};
  prompts_.push_back({.reader = {tokenizer_, before, rules_},
                      .tokens = static_cast<int32_t>(resolved.prompt.size()),
                      .open_choices = choices_});
  Prompt& prompt = prompts_.back();
  if (echoes_) prompt.echo = std::make_shared<Echo>(EchoOf(tokenizer_, input, resolved));
  ++open_prompts_;
  summary_.prompt_tokens += prompt.tokens;
  return prompt.echo.get();
}

tools::ConstraintWrapper OutputProcessor::ThinkingLimit(int32_t vocabulary) const {
  using Place = tools::ReplyStart::Place;
  const bool may_think = rules_->start == Place::kOpen || rules_->start == Place::kThinking;
  if (!max_thinking_tokens_ || !may_think) return nullptr;
  return tools::LimitThinking(*max_thinking_tokens_, tokenizer_, vocabulary, rules_);
}

// A stop that leaves a response format or a call unfinished is reported as `length`, so that the
// reply cannot pass for whole.
engine::FinishReason OutputProcessor::FinishOf(const Choice& choice,
                                               const engine::Event& event) const {
  const bool in_format = !format_ends_.empty();
  const tools::ReplyParser& parser = choice.reader.parser();
  if (parser.done()) return engine::FinishReason::kStop;
  if (!choice.reader.stop().empty()) {
    return in_format || parser.within_call() ? engine::FinishReason::kLength
                                             : engine::FinishReason::kStop;
  }
  const bool ends_format = std::ranges::count(format_ends_, event.sampled.token) > 0;
  return event.finish == engine::FinishReason::kStop && in_format && !ends_format
             ? engine::FinishReason::kLength
             : event.finish;
}

double OutputProcessor::SecondsUntil(engine::Clock::time_point time) const {
  return std::chrono::duration<double>(time - arrived_).count();
}

GenerateDelta OutputProcessor::Add(engine::Event event) {
  GenerateDelta delta = {
      .seed = seed_, .prompt_tokens = summary_.prompt_tokens, .has_logprobs = has_logprobs_};
  Prompt& prompt = prompts_[event.part];
  if (prompt.echo) std::ranges::move(event.scored, std::back_inserter(prompt.echo->tokens));
  const bool has_token = event.sampled.token != kernels::kNoToken;
  if (!has_token && event.finish == engine::FinishReason::kNotYet) return delta;
  const bool begun = !prompt.choices.empty();
  if (prompt.open_choices == 0 || (begun && prompt.choices[event.choice].ended)) return delta;

  summary_.total_seconds = SecondsUntil(engine::Clock::now());
  if (!begun) Begin(prompt, event);
  if (has_token) {
    delta.choices.push_back(AddToken(prompt, std::move(event)));
  } else {
    for (int32_t i = 0; i < choices_; ++i) {
      delta.choices.push_back({.index = event.part * choices_ + i,
                               .echo = prompt.echo,
                               .finish = engine::FinishReason::kLength});
    }
    prompt.open_choices = 0;
  }
  if (prompt.open_choices > 0) return delta;
  prompt.echo = nullptr;
  prompt.choices = std::vector<Choice>();
  if (--open_prompts_ == 0) delta.summary = summary_;
  return delta;
}

// With a prompt's first token, or with its end if it gets none.
void OutputProcessor::Begin(Prompt& prompt, const engine::Event& event) {
  const bool has_token = event.sampled.token != kernels::kNoToken;
  const bool first = !std::exchange(begun_, true);
  if (first) {
    summary_.queue_seconds = SecondsUntil(event.started);
    summary_.first_token_seconds = summary_.total_seconds;
  }
  summary_.cached_tokens += event.cached_tokens;
  observer_.OnPrompt(prompt.tokens,
                     first && has_token ? std::optional(summary_.total_seconds) : std::nullopt);
  if (!has_token) return;
  prompt.choices.reserve(choices_);
  for (int32_t i = 0; i < choices_; ++i) prompt.choices.push_back({{prompt.reader, i}});
}

ChoiceDelta OutputProcessor::AddToken(Prompt& prompt, engine::Event event) {
  Choice& choice = prompt.choices[event.choice];
  ChoiceDelta delta = {.index = event.part * choices_ + event.choice,
                       .echo = choice.tokens == 0 ? prompt.echo : nullptr};
  const double now = summary_.total_seconds;
  observer_.OnToken(choice.tokens > 0 ? std::optional(now - choice.last_seconds) : std::nullopt);
  if (choice.tokens++ == 0) choice.first_seconds = now;
  choice.last_seconds = now;
  ++summary_.completion_tokens;
  tools::ReplyReader& reader = choice.reader;
  const bool at_stop_token = event.finish == engine::FinishReason::kStop;
  if (!at_stop_token) delta.parts = reader.Push(event.sampled.token, choice.tokens >= min_tokens_);
  if (FinishOf(choice, event) != engine::FinishReason::kNotYet) {
    delta.parts.Append(reader.Finish(/*cut=*/!at_stop_token));
    delta.finish = FinishOf(choice, event);
    if (!reader.parser().done()) delta.stop = reader.stop();
    summary_.reasoning_tokens += reader.thinking_tokens();
  }
  delta.called = reader.parser().called();
  delta.tokens.push_back(std::move(event.sampled));
  choice.ended = delta.finish != engine::FinishReason::kNotYet;
  if (choice.ended) {
    --prompt.open_choices;
    observer_.OnChoiceEnd(delta.finish, choice.tokens, now - choice.first_seconds);
  }
  return delta;
}

}  // namespace sardine::service
