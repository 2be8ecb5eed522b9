#pragma once

#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/text/detokenizer.h"
#include "server/service/observer.h"
#include "server/service/output_spec.h"
#include "server/service/types.h"

namespace sardine::service {

// Turns one request's tokens into deltas: text, calls, stop strings, counts and timings.
class OutputProcessor {
 public:
  OutputProcessor(const text::Tokenizer& tokenizer, const GenerateRequest& request,
                  const engine::EngineRequest& resolved, const OutputSpec& spec,
                  engine::Clock::time_point arrived, ServiceObserver& observer);

  // The delta has no choices while the prompt is being scored, or if the token comes after a stop
  // string, as it can while the engine learns of the stop. It has a summary if the event ends the
  // last choice. An event that ends with no token ends them all.
  GenerateDelta Add(engine::Event event);

 private:
  struct Choice {
    text::Detokenizer detokenizer;
    std::optional<tools::ReplyParser> parser;
    int32_t tokens = 0;
    bool ended = false;
    double first_seconds = 0;  // Of its first token, from the request's arrival.
    double last_seconds = 0;
  };

  ChoiceDelta AddToken(engine::Event event);
  bool IsHidden(int32_t token) const;
  engine::FinishReason FinishOf(const Choice& choice, const engine::Event& event) const;

  const text::Tokenizer& tokenizer_;
  std::shared_ptr<const tools::ReplyRules> rules_;
  std::vector<int32_t> format_ends_;
  std::shared_ptr<const kernels::SamplingParams> sampling_;
  int32_t min_tokens_;
  engine::Clock::time_point arrived_;
  ServiceObserver& observer_;
  std::vector<Choice> choices_;
  int32_t open_choices_;
  GenerateSummary summary_;
  std::optional<Echo> echo_;  // Until the first delta.
};

}  // namespace sardine::service
