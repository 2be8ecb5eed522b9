// Byte-pair encoding, for byte-level and SentencePiece-style vocabularies alike.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/files/json.h"
#include "engine/text/word_model.h"

namespace sardine {

absl::StatusOr<std::unique_ptr<WordModel>> LoadBpe(const Json& model);

}  // namespace sardine
