// What tokenizer_config.json and special_tokens_map.json add to tokenizer.json.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/files/json.h"

namespace sardine {

struct TokenizerConfig {
  using Names = std::vector<std::pair<std::string, std::string>>;

  // The classes of transformers whose stages we take in place of tokenizer.json's.
  enum class Class { kOther, kBert, kRoberta, kXlmRoberta };

  // `file` is the folder's tokenizer.json, and `model_type` is the type of its model.
  static absl::StatusOr<TokenizerConfig> Load(const std::filesystem::path& folder, const Json& file,
                                              std::string_view model_type);

  Json json;  // tokenizer_config.json, or null.
  Class rebuilt_as = Class::kOther;
  Names named_tokens;    // Those that the files set.
  Names default_tokens;  // Those that the files leave to the class. They need not exist.
  std::vector<std::string> listed_tokens;  // Special ones that have no name.
  bool truncate_left = false;
};

}  // namespace sardine
