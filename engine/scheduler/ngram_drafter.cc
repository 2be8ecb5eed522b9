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
    for (const int32_t gram : {kShortGram, kLongGram}) {
      if (gram > read_) break;
      int32_t& last_end = ends_[SlotOf(tokens.first(read_).last(gram))];
      if (read_ >= prompt_length_) Consider(tokens, last_end);
      last_end = read_;
    }
  }
}

void NgramDrafter::Prefetch(std::span<const int32_t> tokens) const {
  if (ends_.empty() || std::ssize(tokens) < kLongGram) return;
  for (const int32_t gram : {kShortGram, kLongGram}) {
    __builtin_prefetch(&ends_[SlotOf(tokens.last(gram))]);
  }
}

size_t NgramDrafter::SlotOf(std::span<const int32_t> gram) const {
  uint64_t hash = 1;
  for (size_t i = gram.size(); i-- > 0;) {
    hash = (hash + static_cast<uint32_t>(gram[i])) * 0x9E3779B97F4A7C15;
  }
  return (hash >> 48) & (ends_.size() - 1);
}

void NgramDrafter::Judge(bool right) {
  records_[RecordOf(matched_)].Judge(right);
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

}  // namespace sardine::scheduler
