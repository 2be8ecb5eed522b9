// A folder's tokenizer files, put together as AutoTokenizer does it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/added_tokens.h"
#include "engine/text/tokenizer_class.h"

namespace sardine::text {

struct TokenizerConfig {
  using Names = std::vector<std::pair<std::string, std::string>>;

  // A setting that we do not implement is an error.
  static absl::StatusOr<TokenizerConfig> Load(const std::filesystem::path& folder);

  // The content of a token such as "cls_token".
  std::optional<std::string_view> Named(std::string_view name) const;

  Json json;  // tokenizer_config.json, or null.
  Json file;  // tokenizer.json, or what the files of the vocabulary give of one.
  bool has_tokenizer_json = false;
  TokenizerClass chosen;

  // In the order in which they are added. Neither kind has its spelling or its final id yet.
  std::vector<AddedToken> added_tokens;
  std::vector<AddedToken> special_tokens;  // Those with a name, and then those that are listed.
  Names named_tokens;                      // In order of name.
  Json eos;                                // As a file sets it, or null.

  bool truncate_left = false;
  bool token_types = false;
  bool clean_up_spaces = false;
  bool fix_mistral_regex = false;

  // For a BPE that has no merges, as Merges::FromScores takes them.
  std::vector<std::optional<float>> merge_scores;
};

}  // namespace sardine::text
