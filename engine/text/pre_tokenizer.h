// The "pre_tokenizer" of tokenizer.json: it cuts text into words, which no token spans.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/piece.h"

namespace sardine::text {

// Immutable and thread-safe.
class PreTokenizer {
 public:
  // A step is never given an empty piece, and may give some.
  using Step = std::function<absl::Status(Piece, PieceSink)>;

  static absl::StatusOr<PreTokenizer> FromJson(const Json& json);

  // Hands the words to `sink` in order, until it fails. None is empty.
  absl::Status Split(Piece piece, PieceSink sink) const { return SplitFrom(0, piece, sink); }

 private:
  absl::Status SplitFrom(size_t step, Piece piece, PieceSink sink) const;

  std::vector<Step> steps_;
};

}  // namespace sardine::text
