#pragma once

#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/text/detokenizer.h"
#include "server/service/observer.h"
#include "server/service/reply_plan.h"
#include "server/service/types.h"

namespace sardine {

// Turns one request's tokens into deltas: text, calls, stop strings, counts and timings.
class ReplyBuilder {
 public:
  ReplyBuilder(const Tokenizer& tokenizer, const GenerateRequest& request,
               const EngineRequest& resolved, const ReplyPlan& plan, Clock::time_point arrived,
               ServiceObserver& observer);

  // The delta has no choices while the prompt is being scored, or if the token comes after a stop
  // string, as it can while the engine learns of the stop. It has a summary if the event ends the
  // last choice. An event that ends with no token ends them all.
  GenerateDelta Add(Event event);

 private:
  struct Choice {
    Detokenizer detokenizer;
    std::optional<ReplyParser> parser;
    int32_t tokens = 0;
    bool ended = false;
    double first_seconds = 0;  // Of its first token, from the request's arrival.
    double last_seconds = 0;
  };

  ChoiceDelta AddToken(Event event);
  bool IsHidden(int32_t token) const;
  Finish FinishOf(const Choice& choice, const Event& event) const;

  const Tokenizer& tokenizer_;
  std::shared_ptr<const ReplyRules> rules_;
  std::vector<int32_t> form_ends_;
  std::shared_ptr<const SamplingParams> sampling_;
  int32_t min_tokens_;
  Clock::time_point arrived_;
  ServiceObserver& observer_;
  std::vector<Choice> choices_;
  int32_t open_choices_;
  GenerateSummary summary_;
  std::optional<Echo> echo_;  // Until the first delta.
};

}  // namespace sardine
