#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "server/service/observer.h"
#include "server/service/output_spec.h"
#include "server/service/types.h"
#include "server/tools/reply_reader.h"
#include "server/tools/thinking_limit.h"

namespace sardine::service {

// Turns one request's tokens into deltas: text, calls, stop strings, counts and timings.
class OutputProcessor {
 public:
  OutputProcessor(const text::Tokenizer& tokenizer, const GenerateRequest& request,
                  const OutputSpec& spec, engine::Clock::time_point arrived,
                  ServiceObserver& observer);

  // Each prompt comes here before any event does, in the order of the parts. Gives its echo, which
  // lacks the tokens that are to be scored, or null.
  const Echo* AddPrompt(const GenerateRequest::Input& input, const engine::EngineRequest& resolved);

  // Whether a choice can end before the engine ends it: at a stop string, or after its one call.
  bool cuts_at_stops() const { return rules_->stops != nullptr; }
  bool cuts_at_calls() const { return !rules_->tools.empty(); }
  // What ends the thinking in time, to go around the request's constraint. Null if it has no limit.
  tools::ConstraintWrapper ThinkingLimit(int32_t vocabulary) const;

  // About the memory that it needs for a prompt and for a choice that has begun, but for echoes.
  static int64_t PromptBytes() { return sizeof(Prompt); }
  static int64_t ChoiceBytes() { return sizeof(Choice); }

  // The delta has no choices while a prompt is being scored, or if the token comes after a stop
  // string, as it can while the engine learns of the stop. It has a summary if the event ends the
  // last choice. An event that ends with no token ends all choices of its prompt.
  GenerateDelta Add(engine::Event event);

 private:
  struct Choice {
    tools::ReplyReader reader;
    int32_t tokens = 0;
    bool ended = false;
    double first_seconds = 0;  // Of its first token, from the request's arrival.
    double last_seconds = 0;
  };

  struct Prompt {
    tools::ReplyReader reader;  // As each choice starts with it.
    int32_t tokens = 0;
    int32_t open_choices = 0;
    // Both go when its last choice ends, and there are no choices until its first token.
    std::shared_ptr<Echo> echo;
    std::vector<Choice> choices;
  };

  void Begin(Prompt& prompt, const engine::Event& event);
  ChoiceDelta AddToken(Prompt& prompt, engine::Event event);
  engine::FinishReason FinishOf(const Choice& choice, const engine::Event& event) const;
  double SecondsUntil(engine::Clock::time_point time) const;

  const text::Tokenizer& tokenizer_;
  std::shared_ptr<const tools::ReplyRules> rules_;
  std::vector<int32_t> format_ends_;
  bool starts_text_;
  bool echoes_;
  bool has_logprobs_;
  int32_t choices_;  // Of each prompt.
  int64_t min_tokens_;
  std::optional<int64_t> max_thinking_tokens_;
  engine::Clock::time_point arrived_;
  ServiceObserver& observer_;
  uint64_t seed_ = 0;
  std::vector<Prompt> prompts_;
  int32_t open_prompts_ = 0;
  bool begun_ = false;
  GenerateSummary summary_;
};

}  // namespace sardine::service
