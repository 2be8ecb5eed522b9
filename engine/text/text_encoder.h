// The stages that turn a text into ids, short of the special tokens that go around it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/text/added_tokens.h"
#include "engine/text/encoding.h"
#include "engine/text/normalizer.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/word_model.h"

namespace sardine::text {

// Immutable and thread-safe.
class TextEncoder {
 public:
  TextEncoder(std::span<const AddedToken> added, Normalizer normalizer, PreTokenizer pre_tokenizer,
              std::unique_ptr<WordModel> model);

  // Appends the ids of `text`, until `encoding.Check` fails.
  absl::Status Encode(std::string_view text, Encoding& encoding) const;

 private:
  // `piece` lies between added tokens that are matched before normalizing.
  absl::Status EncodePiece(Piece piece, std::vector<ByteRange> plain, Encoding& encoding) const;

  // In the order in which text goes through them.
  AddedTokenFinder raw_tokens_;
  Normalizer normalizer_;
  AddedTokenFinder normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<WordModel> model_;

  std::vector<bool> control_;  // For each id of the model.
  bool has_normalized_control_ = false;
};

}  // namespace sardine::text
