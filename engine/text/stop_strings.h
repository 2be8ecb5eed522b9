// Finding a request's stop strings in text that arrives a little at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/byte_trie.h"

namespace sardine::text {

// An Aho-Corasick automaton: building it is linear in the strings, and matching in the text.
// Immutable and thread-safe; each reader keeps its own State.
class StopStrings {
 public:
  using State = int32_t;
  static constexpr State kStart = ByteTrie::kRoot;

  // Empty strings are ignored.
  explicit StopStrings(std::span<const std::string> stops);

  // The state after one more byte of text.
  State Next(State state, char byte) const;

  // The length of the longest stop string that the text ends with, or 0.
  size_t Matched(State state) const { return nodes_[state].matched; }

  // The length of the longest ending of the text that more text could make a stop string.
  size_t Undecided(State state) const { return nodes_[state].undecided; }

 private:
  struct Node {
    State fallback = kStart;  // The longest proper suffix that is also a node.
    uint32_t matched = 0;
    uint32_t undecided = 0;
  };

  State Extend(State parent, char byte);

  ByteTrie trie_;
  std::vector<Node> nodes_;
};

// Passes one text on, up to the first stop string.
class StopCutter {
 public:
  // `stops` may be null.
  explicit StopCutter(std::shared_ptr<const StopStrings> stops) : stops_(std::move(stops)) {}

  // The text that can now be released, which never ends with what may start a stop string. Without
  // `may_stop`, a stop string that `text` completes is ordinary text.
  std::string Push(std::string_view text, bool may_stop = true);
  // What was held back.
  std::string Finish();

  // The stop string that has matched, or empty. It and all that follows are dropped.
  const std::string& matched() const { return matched_; }

 private:
  std::shared_ptr<const StopStrings> stops_;
  StopStrings::State state_ = StopStrings::kStart;
  std::string held_;
  std::string matched_;
};

}  // namespace sardine::text
