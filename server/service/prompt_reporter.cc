#include "server/service/prompt_reporter.h"

#include <algorithm>

namespace sardine::service {

PromptReporter::PromptReporter(const GenerateRequest& request,
                               const std::vector<engine::EngineRequest>& parts)
    : choices_(static_cast<int32_t>(request.n)),
      for_each_choice_(request.report_with_each_choice),
      alternatives_(request.prompt_logprobs),
      echo_alternatives_(request.logprobs.value_or(0)),
      begun_(parts.size() * choices_) {
  prompts_.reserve(parts.size());
  for (const engine::EngineRequest& part : parts) {
    Prompt& prompt = prompts_.emplace_back(Prompt{.seed = part.sampling->seed});
    if (request.reports_prompts()) {
      prompt.report = std::make_shared<PromptReport>(PromptReport{.ids = part.prompt});
    }
  }
}

void PromptReporter::TakeScores(engine::Event& event) {
  PromptReport* report = prompts_[event.part].report.get();
  if (!alternatives_ || report == nullptr) return;
  for (kernels::SampledToken& scored : event.scored) {
    const auto best = [&](int64_t count) {
      return std::vector(scored.top.begin(),
                         scored.top.begin() + std::min(count, std::ssize(scored.top)));
    };
    report->scored.push_back({scored.token, scored.logprob, best(*alternatives_), scored.rank});
    scored.top = best(echo_alternatives_);
  }
}

void PromptReporter::Complete(ChoiceDelta& choice) {
  Prompt& prompt = prompts_[choice.index / choices_];
  choice.seed = prompt.seed;
  if (begun_[choice.index]) return;
  begun_[choice.index] = true;
  choice.prompt = prompt.report;
  if (++prompt.begun == choices_ || !for_each_choice_) prompt.report = nullptr;
}

}  // namespace sardine::service
