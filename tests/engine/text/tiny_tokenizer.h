// Small tokenizers for tests.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/tokenizer.h"
#include "tests/support/temp_dir.h"

namespace sardine::text {

// The parts of a tokenizer.json. The strings other than tokens are JSON.
struct TinyTokenizer {
  // Ids 0 to 255 are the bytes, and `words`, given as raw bytes, follow.
  static TinyTokenizer ByteLevel(const std::vector<std::string>& words = {});
  // In the shape of Llama 2. Ids 0 to 255 are the fallback bytes, and `words` follow.
  static TinyTokenizer SentencePiece(const std::vector<std::string>& words = {});

  // Appends an added token with the next id, and returns that. `flags` are members of its object.
  int32_t Add(std::string_view content, std::string_view flags = R"("special": true)");

  std::string ToJson() const;
  absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const TempDir& folder = TempDir()) const;
  // Aborts on an error.
  std::unique_ptr<Tokenizer> Build() const;

  std::vector<std::string> tokens;
  std::vector<std::string> added_tokens;
  std::string merges = "[]";
  std::string model_options = R"("type": "BPE")";
  std::string normalizer = "null";
  std::string pre_tokenizer = "null";
  std::string post_processor = "null";
  std::string decoder = "null";
};

}  // namespace sardine::text
