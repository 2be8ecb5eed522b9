// The "added_tokens" of tokenizer.json: strings that are cut out of the text whole, before the
// pre-tokenizer and the model see it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/byte_trie.h"
#include "engine/text/encoding.h"
#include "engine/text/normalizer.h"
#include "engine/text/piece.h"
#include "engine/text/vocabulary.h"

namespace sardine::text {

struct AddedToken {
  // From a string, or an object with flags. It is special if either says so, and has no id or
  // spelling yet.
  static absl::StatusOr<AddedToken> FromJson(const Json& json, bool special);

  int32_t id = 0;
  std::string content;   // As the file gives it.
  std::string spelling;  // As it is found and decoded: the content, normalized if it asks to be.
  bool single_word = false;  // Not recognised next to a word character.
  bool lstrip = false;       // Takes in the white space before it.
  bool rstrip = false;       // Takes in the white space after it.
  bool normalized = false;   // Looked for after normalizing, not before.
  bool special = false;      // Decoding may skip it.
  bool control = false;      // Plain text cannot spell it.
};

// A token has the vocabulary's id for its content, or else the next free one. The reference
// renumbers a file that says otherwise, and we refuse it.
absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const Json& json,
                                                        const Vocabulary& vocabulary,
                                                        const Normalizer& normalizer);

// Gathers the tokens that the files around tokenizer.json add. The references must outlive it.
class AddedTokenList {
 public:
  AddedTokenList(std::vector<AddedToken> tokens, const Vocabulary& vocabulary,
                 const Normalizer& normalizer);

  // Null if there is none. Good until the next Put.
  AddedToken* Find(std::string_view content);
  // Replaces the flags of the token with that content. A new one gets the vocabulary's id or the
  // next free one, whatever id it has, and an empty one is passed over.
  absl::Status Put(AddedToken token);

  std::vector<AddedToken>& tokens() { return tokens_; }

 private:
  std::vector<AddedToken> tokens_;
  const Vocabulary& vocabulary_;
  const Normalizer& normalizer_;
  absl::flat_hash_map<std::string, size_t> index_;
  int32_t next_id_;
  size_t total_bytes_ = 0;
};

// Finds added tokens, leftmost first and then longest. Immutable and thread-safe.
class AddedTokenFinder {
 public:
  // Takes those whose `normalized` flag is as given.
  AddedTokenFinder(std::span<const AddedToken> tokens, bool normalized);

  // Reports the tokens and the text between them in order, until a callback fails. A control token
  // that overlaps one of the `plain` ranges of the piece is text.
  absl::Status Split(Piece piece, std::span<const ByteRange> plain,
                     absl::FunctionRef<absl::Status(int32_t id)> on_token, PieceSink on_text) const;

 private:
  // The longest token that starts at `pos`, or null.
  const AddedToken* Match(std::string_view text, size_t pos,
                          std::span<const ByteRange> plain) const;

  std::vector<AddedToken> tokens_;
  ByteTrie trie_;
  std::vector<int32_t> token_at_;  // For each node, an index into `tokens_` or -1.
};

}  // namespace sardine::text
