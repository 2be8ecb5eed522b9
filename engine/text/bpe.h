// Byte-pair encoding, for byte-level and SentencePiece-style vocabularies alike.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/word_model.h"

namespace sardine::text {

// The tokens come from `model`, and all else from `settings`, which may be the same object. Given
// `scores`, the merges follow from those.
absl::StatusOr<std::unique_ptr<WordModel>> LoadBpe(const Json& model, const Json& settings,
                                                   std::span<const std::optional<float>> scores);

}  // namespace sardine::text
