#include "engine/text/detokenizer.h"

#include <utility>

namespace sardine::text {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                         std::shared_ptr<const StopStrings> stops, bool skip_special_tokens)
    : stream_(tokenizer.decode_table(), skip_special_tokens, DecodeStream::Release::kEachCharacter),
      stops_(std::move(stops)) {
  std::string discarded;
  for (const int32_t id : prompt) {
    stream_.Push(id, discarded);
    discarded.clear();
  }
}

std::string Detokenizer::Push(int32_t id, bool may_stop) {
  if (stopped_) return {};
  may_stop_ = may_stop;
  const size_t scanned = held_.size();
  stream_.Push(id, held_);
  Scan(scanned);
  const size_t keep = stops_ == nullptr || stopped_ ? 0 : stops_->Undecided(state_);
  std::string released = held_.substr(0, held_.size() - keep);
  held_.erase(0, released.size());
  return released;
}

std::string Detokenizer::Finish() {
  if (stopped_) return {};
  const size_t scanned = held_.size();
  stream_.Finish(held_);
  Scan(scanned);
  return std::exchange(held_, {});
}

void Detokenizer::Scan(size_t from) {
  if (stops_ == nullptr) return;
  for (size_t i = from; i < held_.size(); ++i) {
    state_ = stops_->Next(state_, held_[i]);
    if (const size_t matched = stops_->Matched(state_); matched > 0 && may_stop_) {
      held_.resize(i + 1 - matched);
      stopped_ = true;
      return;
    }
  }
}

}  // namespace sardine::text
