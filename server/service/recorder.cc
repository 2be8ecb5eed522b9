#include "server/service/recorder.h"

#include <algorithm>
#include <utility>

namespace sardine::service {
namespace {

bool DependsOnSeed(const engine::EngineRequest& part) {
  return part.max_tokens > 0 && !part.sampling->greedy() && part.sampling->top_k != 1;
}

// The last token needs no row, and none can follow one that is never drawn.
std::vector<int32_t> DraftFrom(std::span<const int32_t> tokens, int32_t vocabulary) {
  if (tokens.empty()) return {};
  tokens = tokens.first(tokens.size() - 1);
  const auto is_foreign = [&](int32_t token) { return token < 0 || token >= vocabulary; };
  return {tokens.begin(), std::ranges::find_if(tokens, is_foreign)};
}

}  // namespace

Recorder::Recorder(Transcript earlier, bool must_repeat)
    : earlier_(std::move(earlier)),
      must_repeat_(must_repeat),
      clock_(
          std::make_shared<jinja::StoppedClock>(earlier_.time.value_or(jinja::LocalTime::Now()))) {}

uint64_t Recorder::NextSeed(uint64_t seed, bool from_request) {
  const std::scoped_lock lock(mutex_);
  const size_t prompt = made_.seeds.size();
  const bool recorded = !from_request && prompt < earlier_.seeds.size();
  has_new_seed_ = has_new_seed_ || (!from_request && !recorded);
  return made_.seeds.emplace_back(recorded ? earlier_.seeds[prompt] : seed);
}

absl::Status Recorder::Prepare(std::span<engine::EngineRequest> parts, int64_t choices,
                               int32_t vocabulary) {
  const std::scoped_lock lock(mutex_);
  could_not_repeat_ = must_repeat_ && has_new_seed_ && std::ranges::any_of(parts, DependsOnSeed);
  if (could_not_repeat_) return absl::FailedPreconditionError("no seed was recorded");
  made_.tokens.resize(parts.size() * choices);
  for (size_t i = 0; i < std::min(made_.tokens.size(), earlier_.tokens.size()); ++i) {
    parts[i / choices].expected.push_back(DraftFrom(earlier_.tokens[i], vocabulary));
  }
  return absl::OkStatus();
}

void Recorder::Add(int32_t choice, std::span<const kernels::SampledToken> tokens) {
  const std::scoped_lock lock(mutex_);
  for (const kernels::SampledToken& sampled : tokens) made_.tokens[choice].push_back(sampled.token);
}

Transcript Recorder::transcript() const {
  const std::scoped_lock lock(mutex_);
  Transcript transcript = made_;
  if (clock_->was_read()) transcript.time = clock_->Read();
  return transcript;
}

bool Recorder::has_new_seed() const {
  const std::scoped_lock lock(mutex_);
  return has_new_seed_;
}

bool Recorder::could_not_repeat() const {
  const std::scoped_lock lock(mutex_);
  return could_not_repeat_;
}

}  // namespace sardine::service
