#include "server/service/multi_input.h"

#include <algorithm>
#include <iterator>

namespace sardine::service {
namespace {

// What an input counts for beyond its tokens and its reply.
constexpr int64_t kInputBytes = 256;

void Merge(engine::Event later, engine::Event& merged) {
  if (!merged.scored.empty()) {
    std::ranges::move(later.scored, std::back_inserter(merged.scored));
    later.scored = std::move(merged.scored);
  }
  merged = std::move(later);
}

}  // namespace

absl::Status MultiInput::Submit(Call& call, engine::EngineRequest work, int64_t reply_bytes) {
  const auto inputs = static_cast<int32_t>(work.inputs.size());
  work.choices = left_ = inputs;
  work.max_tokens = 0;
  results_.resize(inputs);
  tokens_ = std::ssize(work.prompt);
  const int64_t copies = std::min(inputs * tokens_, engine::kMaxCopiedTokens + tokens_);
  for (const engine::EngineInput& input : work.inputs) tokens_ += std::ssize(input.tokens);
  const int64_t bytes =
      (tokens_ + copies) * int64_t{sizeof(int32_t)} + inputs * kInputBytes + reply_bytes;
  std::vector<engine::EngineRequest> parts;
  parts.push_back(std::move(work));
  return call.Submit(std::move(parts), bytes);
}

std::optional<std::vector<engine::Event>> MultiInput::Add(Call& call, engine::Event event) {
  engine::Event& result = results_[event.choice];
  Merge(std::move(event), result);
  if (result.finish == engine::FinishReason::kNotYet || !call.EndSequence() || --left_ > 0) {
    return std::nullopt;
  }
  using Seconds = std::chrono::duration<double>;
  const GenerateSummary summary = {
      .prompt_tokens = static_cast<int32_t>(tokens_),
      .cached_tokens = result.cached_tokens,
      .queue_seconds = Seconds(result.started - call.arrived()).count(),
      .total_seconds = Seconds(engine::Clock::now() - call.arrived()).count()};
  if (!call.Complete(summary)) return std::nullopt;
  call.context().observer.OnPrompt(tokens_, std::nullopt);
  return std::move(results_);
}

}  // namespace sardine::service
