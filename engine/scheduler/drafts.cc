#include "engine/scheduler/drafts.h"

#include <algorithm>
#include <vector>

namespace sardine::scheduler {
namespace {

// A step with drafts cannot overlap the planning of the next. A model's drafts must promise more,
// since their costs are less well known.
constexpr double kLeastGain = 1.03;
constexpr double kLeastGainOfProposals = 1.1;

// A model's catching up is spread over the steps that its sequence is expected to have left, and
// may hold up other sequences by only so many steps.
constexpr int32_t kStepsLeft = 64;
constexpr double kLongestCatchUp = 4;

// With each step that has no proposal, a poor record is forgotten by this much.
constexpr float kForgetting = 0.005F;

// That its token `index` is right, if those before it are.
double ChanceOf(const Draft& draft, int32_t index) {
  if (draft.proposal_chance > 0) return draft.proposal_chance;
  return index < std::ssize(draft.forced) ? draft.forced_chance : draft.drafter->Chance(index);
}

}  // namespace

void ProposalRecord::Note(int32_t proposed, int32_t accepted, int32_t end) {
  if (proposed == 0) {
    rate_.chance += kForgetting * std::max(0.0F, kUsualChance - rate_.chance);
    return;
  }
  for (int32_t i = 0; i < std::min(proposed, accepted + 1); ++i) rate_.Judge(i < accepted);
  reached_ = end;
}

void ForcedText::Judge(std::span<const int32_t> sequence) {
  if (std::ssize(sequence) <= position_) return;
  for (size_t i = 0; i < std::min(tokens_.size(), sequence.size() - position_); ++i) {
    const bool right = tokens_[i] == sequence[position_ + i];
    rate_.Judge(right);
    if (!right) break;
  }
  tokens_.clear();
}

// A row is worth adding if it gives tokens at a higher rate than the step does without it. Drafts
// grow a token at a time, all abreast, since a later token is the less likely to be reached.
int32_t SizeDrafts(std::span<Draft> drafts, int32_t room, const StepCost& cost) {
  double seconds = cost.OfEmptyStep();
  for (const Draft& draft : drafts) seconds += cost.OfChunk(draft.position, 1, /*outputs=*/true);
  auto tokens = static_cast<double>(drafts.size());
  const double plain_seconds = seconds;

  std::vector<double> chances(drafts.size(), 1);  // That all of each draft is right.
  int32_t total = 0;
  int32_t rounds = 0;  // Of the model that proposes.
  for (int32_t size = 0, before = -1; size < kLongestDraft && total > before; ++size) {
    before = total;
    for (size_t i = 0; i < drafts.size() && total < room; ++i) {
      Draft& draft = drafts[i];
      if (draft.size < size || size >= draft.most) continue;
      if (draft.fixed) {
        ++draft.size;
        ++total;
        continue;
      }
      const bool proposed = draft.proposal_chance > 0;
      chances[i] *= ChanceOf(draft, size);
      double more = cost.OfChunk(draft.position, size + 2, /*outputs=*/true) -
                    cost.OfChunk(draft.position, size + 1, /*outputs=*/true);
      if (proposed) {
        const double catching_up =
            cost.drafter_share() * cost.OfChunk(draft.position - draft.behind,
                                                size == 0 ? draft.behind : 0, /*outputs=*/false);
        if (drafts.size() > 1 && catching_up > kLongestCatchUp * plain_seconds) continue;
        more += cost.drafter_share() * (more + (size < rounds ? 0 : cost.OfEmptyStep())) +
                catching_up / std::min(draft.most, kStepsLeft);
      }
      if (chances[i] * seconds <= tokens * more) continue;
      tokens += chances[i];
      seconds += more;
      ++draft.size;
      ++total;
      if (proposed) rounds = size + 1;
    }
  }
  if (std::ranges::any_of(drafts, &Draft::fixed)) return total;
  const double plain_rate = static_cast<double>(drafts.size()) / plain_seconds;
  if (tokens / seconds >= (rounds > 0 ? kLeastGainOfProposals : kLeastGain) * plain_rate)
    return total;
  for (Draft& draft : drafts) draft.size = 0;
  return 0;
}

}  // namespace sardine::scheduler
