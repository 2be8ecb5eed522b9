// Unigram, SentencePiece's model: of all ways to cut a word, the one with the highest total score.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/word_model.h"

namespace sardine::text {

// The `tokenizers` package reads some scores one bit off, and that bit settles ties such as that of
// "00 0" with "0 00". We read them as it does, unless `exact_scores`. The tokens come from
// `model`, and all else from `settings`, which may be the same object.
absl::StatusOr<std::unique_ptr<WordModel>> LoadUnigram(const Json& model, const Json& settings,
                                                       bool exact_scores);

}  // namespace sardine::text
