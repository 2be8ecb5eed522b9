#include "engine/text/stop_strings.h"

#include <string_view>
#include <utility>

#include "base/counted_heap.h"

namespace sardine::text {

StopStrings::StopStrings(std::span<const std::string> stops) : nodes_(1) {
  const MustAllocate must_allocate;  // The trie is a hash table, which an exception would break.
  struct Cursor {
    std::string_view rest;
    State node = kStart;
  };
  std::vector<Cursor> cursors;
  for (const std::string& stop : stops) {
    if (!stop.empty()) cursors.push_back({stop});
  }
  // The strings go in together, a byte of each at a time. So a node's fallback, being shallower, is
  // complete before the node needs it.
  for (uint32_t depth = 1; !cursors.empty(); ++depth) {
    for (Cursor& cursor : cursors) {
      cursor.node = Extend(cursor.node, cursor.rest[0]);
      cursor.rest.remove_prefix(1);
      Node& node = nodes_[cursor.node];
      (cursor.rest.empty() ? node.matched : node.undecided) = depth;
    }
    std::erase_if(cursors, [](const Cursor& cursor) { return cursor.rest.empty(); });
  }
}

StopStrings::State StopStrings::Extend(State parent, char byte) {
  const State child = trie_.Extend(parent, byte);
  if (child < nodes_.size()) return child;
  const State fallback = parent == kStart ? kStart : Next(nodes_[parent].fallback, byte);
  nodes_.push_back({fallback, nodes_[fallback].matched, nodes_[fallback].undecided});
  return child;
}

StopStrings::State StopStrings::Next(State state, char byte) const {
  while (true) {
    const State child = trie_.Child(state, byte);
    if (child != kStart || state == kStart) return child;
    state = nodes_[state].fallback;
  }
}

std::string StopCutter::Push(std::string_view text, bool may_stop) {
  if (stops_ == nullptr) return std::string(text);
  for (size_t i = 0; i < text.size() && matched_.empty(); ++i) {
    held_ += text[i];
    state_ = stops_->Next(state_, text[i]);
    const size_t size = may_stop ? stops_->Matched(state_) : 0;
    matched_ = held_.substr(held_.size() - size);
    held_.resize(held_.size() - size);
  }
  const size_t keep = matched_.empty() ? stops_->Undecided(state_) : 0;
  std::string released = held_.substr(0, held_.size() - keep);
  held_.erase(0, released.size());
  return released;
}

std::string StopCutter::Finish() {
  state_ = StopStrings::kStart;
  return std::exchange(held_, {});
}

}  // namespace sardine::text
