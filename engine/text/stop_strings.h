// Finding a request's stop strings in text that arrives a little at a time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/text/byte_trie.h"

namespace sardine::text {

// An Aho-Corasick automaton: building it is linear in the strings, and matching in the text.
// Immutable and thread-safe; each reader keeps its own State.
class StopStrings {
 public:
  using State = int32_t;
  static constexpr State kStart = ByteTrie::kRoot;

  // Strings that are empty, or not valid UTF-8, are ignored.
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

}  // namespace sardine::text
