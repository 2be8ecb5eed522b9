// Finding the tokens of a vocabulary that a text starts with.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/text/byte_trie.h"
#include "engine/text/vocabulary.h"

namespace sardine::text {

// Immutable and thread-safe.
class TokenTrie {
 public:
  // It bounds the work of a search at each byte of text.
  static constexpr size_t kMaxTokenBytes = 1024;

  // Holds the tokens that start with `prefix`, without it. Of two that are alike, the later wins.
  explicit TokenTrie(const Vocabulary& vocabulary, std::string_view prefix = "") {
    for (int32_t id = 0; id < vocabulary.size(); ++id) {
      const std::string_view token = vocabulary.Token(id);
      if (!token.starts_with(prefix)) continue;
      int32_t node = ByteTrie::kRoot;
      for (const char byte : token.substr(prefix.size())) node = trie_.Extend(node, byte);
      id_at_.resize(trie_.size(), -1);
      id_at_[node] = id;
    }
  }

  // Calls visit(id, size in bytes) for each, shortest first.
  template <typename Visit>
  void ForEachPrefix(std::string_view text, Visit visit) const {
    int32_t node = ByteTrie::kRoot;
    for (size_t size = 1; size <= text.size(); ++size) {
      node = trie_.Child(node, text[size - 1]);
      if (node == ByteTrie::kRoot) return;
      if (id_at_[node] >= 0) visit(id_at_[node], size);
    }
  }

 private:
  ByteTrie trie_;
  std::vector<int32_t> id_at_;  // For each node, or -1.
};

}  // namespace sardine::text
