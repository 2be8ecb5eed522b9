#include "engine/text/stop_strings.h"

#include <string_view>

#include "base/counted_heap.h"
#include "base/utf8.h"

namespace sardine::text {

StopStrings::StopStrings(std::span<const std::string> stops) : nodes_(1) {
  const MustAllocate must_allocate;  // The trie is a hash table, which an exception would break.
  struct Cursor {
    std::string_view rest;
    State node = kStart;
  };
  std::vector<Cursor> cursors;
  for (const std::string& stop : stops) {
    if (!stop.empty() && IsValidUtf8(stop)) cursors.push_back({stop});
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

}  // namespace sardine::text
