#include "engine/scheduler/ngram_drafter.h"

#include <algorithm>
#include <bit>

namespace sardine::scheduler {
namespace {

// The last 2 tokens find a match soon, and the last 4 tell apart the places that those share.
constexpr int32_t kShortGram = 2;
constexpr int32_t kLongGram = 4;
constexpr int32_t kLongestMatch = 17;  // Longer ones count as this.
constexpr int64_t kMaxSlots = 1 << 16;

// A record's first value counts for this many tries, and it remembers about the last so many.
constexpr int32_t kPriorTries = 4;
constexpr int32_t kRememberedTries = 32;

// A step with drafts cannot overlap the planning of the next.
constexpr double kLeastGain = 1.03;

int RecordOf(int32_t matched) {
  return std::bit_width(static_cast<uint32_t>(std::min(matched, kLongestMatch) - 1)) - 1;
}

}  // namespace

void NgramDrafter::Read(std::span<const int32_t> tokens) {
  if (ends_.empty()) {
    ends_.resize(std::bit_ceil<uint64_t>(std::min(int64_t{8} * max_length_, kMaxSlots)));
  }
  const int64_t end = std::min<int64_t>(std::ssize(tokens), read_ + kTokensPerRead);
  while (read_ < end) {
    if (matched_ > 0) Judge(tokens[source_] == tokens[read_]);
    ++read_;
    uint64_t hash = 1;
    for (int32_t gram = 1; gram <= std::min(kLongGram, read_); ++gram) {
      hash = (hash + static_cast<uint32_t>(tokens[read_ - gram])) * 0x9E3779B97F4A7C15;
      if (gram != kShortGram && gram != kLongGram) continue;
      int32_t& last_end = ends_[(hash >> 48) & (ends_.size() - 1)];
      if (read_ >= prompt_length_) Consider(tokens, last_end);
      last_end = read_;
    }
  }
}

void NgramDrafter::Judge(bool right) {
  Record& record = records_[RecordOf(matched_)];
  record.tries = std::min(record.tries + 1, kRememberedTries);
  record.chance += ((right ? 1.0F : 0.0F) - record.chance) / (kPriorTries + record.tries);
  matched_ = right ? std::min(matched_ + 1, kLongestMatch) : 0;
  ++source_;
}

// Changes to another source if more of it matches. Comparing the tokens also rules out collisions.
void NgramDrafter::Consider(std::span<const int32_t> tokens, int32_t source) {
  if (source == read_) return;
  const int32_t most = std::min(source, kLongestMatch);
  int32_t matched = 0;
  while (matched < most && tokens[source - 1 - matched] == tokens[read_ - 1 - matched]) ++matched;
  if (matched < kShortGram || matched <= matched_) return;
  source_ = source;
  matched_ = matched;
}

double NgramDrafter::Chance(int32_t index) const {
  return matched_ == 0 ? 0 : records_[RecordOf(matched_ + index)].chance;
}

// A row is worth adding if it gives tokens at a higher rate than the step does without it. Drafts
// grow a token at a time, all abreast, since a later token is the less likely to be reached.
int32_t SizeDrafts(std::span<Draft> drafts, int32_t room, const StepCost& cost) {
  double seconds = cost.OfEmptyStep();
  for (const Draft& draft : drafts) seconds += cost.OfChunk(draft.position, 1, /*outputs=*/true);
  auto tokens = static_cast<double>(drafts.size());
  const double plain_rate = tokens / seconds;

  std::vector<double> chances(drafts.size(), 1);  // That all of each draft is right.
  int32_t total = 0;
  for (int32_t size = 0, before = -1; size < kLongestDraft && total > before; ++size) {
    before = total;
    for (size_t i = 0; i < drafts.size() && total < room; ++i) {
      Draft& draft = drafts[i];
      if (draft.size < size || size >= draft.most) continue;
      chances[i] *= draft.drafter->Chance(size);
      const double more = cost.OfChunk(draft.position, size + 2, /*outputs=*/true) -
                          cost.OfChunk(draft.position, size + 1, /*outputs=*/true);
      if (chances[i] * seconds <= tokens * more) continue;
      tokens += chances[i];
      seconds += more;
      ++draft.size;
      ++total;
    }
  }
  if (tokens / seconds >= kLeastGain * plain_rate) return total;
  for (Draft& draft : drafts) draft.size = 0;
  return 0;
}

}  // namespace sardine::scheduler
