// WordPiece, the model of BERT: the longest token that fits, again and again.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/word_model.h"

namespace sardine::text {

// The tokens come from `model`, and all else from `settings`, which may be the same object.
absl::StatusOr<std::unique_ptr<WordModel>> LoadWordPiece(const Json& model, const Json& settings);

}  // namespace sardine::text
