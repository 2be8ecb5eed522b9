// The files that older models have in place of tokenizer.json.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/tokenizer_class.h"

namespace sardine::text {

// What a tokenizer.json would hold of vocab.txt, or of vocab.json and merges.txt, whichever the
// class reads: a `model` with its type, vocabulary and merges. An error if the class reads neither.
absl::StatusOr<Json> ReadVocabularyFiles(const std::filesystem::path& folder,
                                         const TokenizerClass& chosen);

}  // namespace sardine::text
