// WordPiece, the model of BERT: the longest token that fits, again and again.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/files/json.h"
#include "engine/text/word_model.h"

namespace sardine {

absl::StatusOr<std::unique_ptr<WordModel>> LoadWordPiece(const Json& model);

}  // namespace sardine
