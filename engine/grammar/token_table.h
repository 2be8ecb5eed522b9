// A vocabulary, arranged to find the tokens that a grammar allows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/grammar/lexeme.h"
#include "engine/text/tokenizer.h"
#include "kernels/token_mask.h"

namespace sardine::grammar {

// Node 0 is the root, and a node's children lie together. Tokens with the same bytes are siblings.
struct VocabularyNode {
  int32_t token = -1;
  int32_t children = 0;  // The first of them.
  int32_t end = 0;
  uint8_t byte = 0;
};
using VocabularyTrie = std::vector<VocabularyNode>;

// By a number of characters, 0 to kMaxPlainChars: those of some tokens that have no more.
using MasksByLength = std::vector<kernels::TokenMask>;

// ASCII words in one style of capitals, after a space or not.
struct WordStyle {
  ByteRange At(size_t place) const {
    if (spaced && place == 0) return {' ', ' '};
    return place == (spaced ? 1 : 0) ? initial : rest;
  }

  bool spaced;
  ByteRange initial;
  ByteRange rest;
};

// The plain tokens of one style. Most patterns treat them all alike.
struct WordSlice {
  WordStyle style;
  VocabularyTrie trie;
  MasksByLength up_to;
};

struct LongToken {
  int32_t chars;
  int32_t id;
};

// The ordinary tokens as they read at some place in a text.
struct TokenIndex {
  MasksByLength plain_up_to;
  std::vector<WordSlice> words;
  VocabularyTrie other_plain;

  // Those of more plain characters than a plain token has, the shortest first.
  std::vector<LongToken> long_tokens;
  // Those, and the tokens that have a control character before any quote. At a character of a JSON
  // string that may hold anything, neither kind needs a walk.
  VocabularyTrie long_or_broken;
  VocabularyTrie rest;
  std::vector<int32_t> silent;  // Those that the decoder strips to nothing.
};

// A decoder treats the start of a text in its own way, so what a token adds depends on this.
using Lead = int32_t;
inline constexpr Lead kWithinText = 0;

struct MarkerPart {
  std::string_view text;
  int32_t token = -1;  // If a special token has that text.
};

// Immutable and thread-safe.
class TokenTable {
 public:
  struct Piece {
    std::string_view bytes;
    Lead next;
  };

  // Unimplemented for a vocabulary with which an output could get stuck. The tokenizer must outlive
  // the table.
  static absl::StatusOr<std::shared_ptr<const TokenTable>> Build(
      const text::Tokenizer& tokenizer, int32_t vocabulary, std::vector<int32_t> eos_ids,
      const std::vector<int32_t>& marker_tokens);

  Lead FirstLead(bool starts_text) const { return starts_text ? indices_.size() - 1 : kWithinText; }
  // What an ordinary token adds to the text.
  Piece Read(int32_t token, Lead lead) const;
  const TokenIndex& index(Lead lead) const { return indices_[lead]; }

  // Whether it is special or a marker token, and so no part of any text.
  bool IsSpecial(int32_t token) const { return is_special_[token]; }
  // Cuts out the texts of special tokens, marker tokens and EOS: the leftmost, then the longest.
  std::vector<MarkerPart> Split(std::string_view text) const;
  // Ordinary tokens for valid UTF-8 within a text, or for as much of it as they can write.
  std::vector<int32_t> Spell(std::string_view text) const;
  bool IsEos(int32_t token) const { return std::ranges::count(eos_ids_, token) > 0; }
  const std::vector<int32_t>& eos_ids() const { return eos_ids_; }
  const Alphabet& alphabet() const { return alphabet_; }
  // The most bytes in a token.
  int32_t longest() const { return longest_; }

 private:
  explicit TokenTable(const text::Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  absl::Status FindAlphabet(const std::vector<int32_t>& ordinary);
  TokenIndex MakeIndex(const std::vector<int32_t>& ordinary, int32_t vocabulary, Lead lead);

  const text::Tokenizer& tokenizer_;
  std::vector<int32_t> eos_ids_;
  std::vector<bool> is_special_;
  VocabularyTrie special_;
  Alphabet alphabet_;
  int32_t longest_ = 0;
  // Leads from 1 up say how many more bytes may be stripped. The last is that of a first token.
  Lead first_token_ = -1;
  std::vector<TokenIndex> indices_;
};

}  // namespace sardine::grammar
