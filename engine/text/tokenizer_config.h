// What tokenizer_config.json and special_tokens_map.json add to tokenizer.json.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/files/json.h"

namespace sardine {

struct TokenizerConfig {
  // `file` is the folder's tokenizer.json.
  static absl::StatusOr<TokenizerConfig> Load(const std::filesystem::path& folder,
                                              const Json& file);

  std::vector<std::pair<std::string, std::string>> named_tokens;  // Sorted by name.
  bool truncate_left = false;
};

}  // namespace sardine
