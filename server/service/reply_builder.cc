#include "server/service/reply_builder.h"

namespace sardine {

ReplyBuilder::ReplyBuilder(const Tokenizer& tokenizer, const EngineRequest& request,
                           std::span<const std::string> stops, Clock::time_point arrived)
    : sampling_(request.sampling),
      min_tokens_(request.min_tokens),
      arrived_(arrived),
      open_choices_(request.choices),
      summary_{.prompt_tokens = static_cast<int32_t>(request.prompt.size())} {
  const auto matcher = stops.empty() ? nullptr : std::make_shared<const StopStrings>(stops);
  choices_.reserve(request.choices);
  for (int32_t i = 0; i < request.choices; ++i) {
    choices_.push_back({{tokenizer, request.prompt, matcher, /*skip_special_tokens=*/true}});
  }
}

GenerateDelta ReplyBuilder::Add(Event event) {
  GenerateDelta delta = {.seed = sampling_->seed, .has_logprobs = sampling_->top_logprobs >= 0};
  Choice& choice = choices_[event.choice];
  if (choice.ended) return delta;

  ChoiceDelta& news = delta.choices.emplace_back(ChoiceDelta{.index = event.choice});
  ++choice.tokens;
  if (event.finish != Finish::kStop) {
    news.text = choice.detokenizer.Push(event.sampled.token, choice.tokens >= min_tokens_);
  }
  if (event.finish != Finish::kNotYet) news.text += choice.detokenizer.Finish();
  news.finish = choice.detokenizer.stopped() ? Finish::kStop : event.finish;
  news.tokens.push_back(std::move(event.sampled));
  choice.ended = news.finish != Finish::kNotYet;

  const auto since_arrival = [&](Clock::time_point time) {
    return std::chrono::duration<double>(time - arrived_).count();
  };
  summary_.total_seconds = since_arrival(Clock::now());
  if (summary_.completion_tokens++ == 0) {
    summary_.cached_tokens = event.cached_tokens;
    summary_.queue_seconds = since_arrival(event.started);
    summary_.first_token_seconds = summary_.total_seconds;
  }
  if (choice.ended && --open_choices_ == 0) delta.summary = summary_;
  return delta;
}

}  // namespace sardine
