#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/text/detokenizer.h"
#include "server/service/types.h"

namespace sardine {

// Turns one request's tokens into deltas: text, stop strings, counts and timings.
class ReplyBuilder {
 public:
  ReplyBuilder(const Tokenizer& tokenizer, const EngineRequest& request,
               std::span<const std::string> stops, Clock::time_point arrived);

  // The delta has no choices if the token comes after a stop string, as it can while the engine
  // learns of the stop. It has a summary if the token ends the last choice.
  GenerateDelta Add(Event event);

 private:
  struct Choice {
    Detokenizer detokenizer;
    int32_t tokens = 0;
    bool ended = false;
  };

  std::shared_ptr<const SamplingParams> sampling_;
  int32_t min_tokens_;
  Clock::time_point arrived_;
  std::vector<Choice> choices_;
  int32_t open_choices_;
  GenerateSummary summary_;
};

}  // namespace sardine
