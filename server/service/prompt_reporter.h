#pragma once

#include <memory>
#include <vector>

#include "server/service/types.h"

namespace sardine::service {

// Adds to a generation's deltas what they say of their prompts: the seed of each, and its
// PromptReport if the request asks for one.
class PromptReporter {
 public:
  // `parts` are the request's prompts, resolved.
  PromptReporter(const GenerateRequest& request, const std::vector<engine::EngineRequest>& parts);

  // Copies the event's scored tokens, and leaves them with the alternatives that an echo wants.
  void TakeScores(engine::Event& event);
  void Complete(ChoiceDelta& choice);

 private:
  struct Prompt {
    uint64_t seed = 0;
    std::shared_ptr<PromptReport> report;  // Until the last choice that gets it has begun.
    int32_t begun = 0;                     // Choices.
  };

  const int32_t choices_;  // Of each prompt.
  const bool for_each_choice_;
  const std::optional<int64_t> alternatives_;
  const int64_t echo_alternatives_;
  std::vector<Prompt> prompts_;
  std::vector<bool> begun_;  // By choice.
};

}  // namespace sardine::service
