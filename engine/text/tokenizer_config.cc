#include "engine/text/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/text/steps.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

using Names = std::map<std::string, std::string>;

constexpr std::array<std::string_view, 7> kStandardNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

absl::Status ReadName(const std::string& name, const Json& token, Names& names) {
  if (token.IsNull()) {
    names.erase(name);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(names[name], (token.IsObject() ? token["content"] : token).String());
  return absl::OkStatus();
}

absl::Status ReadNames(const Json& file, Names& names) {
  RETURN_IF_ERROR(file.ForEachMember([&](const std::string& key, const Json& value) {
    // Switches such as add_bos_token end in the same way.
    const bool is_token = std::ranges::count(kStandardNames, key) > 0 ||
                          (key.ends_with("_token") && (value.IsString() || value.Has("content")));
    return is_token ? ReadName(key, value, names) : absl::OkStatus();
  }));
  for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (!file[key].IsObject()) continue;
    RETURN_IF_ERROR(file[key].ForEachMember(
        [&](const std::string& name, const Json& token) { return ReadName(name, token, names); }));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> TruncatesLeft(const Json& config, const Json& file) {
  const Json side = config["truncation_side"].IsNull() ? file["truncation"]["direction"]
                                                       : config["truncation_side"];
  ASSIGN_OR_RETURN(std::string name, side.StringOr("right"));
  absl::AsciiStrToLower(&name);
  if (name != "left" && name != "right") return UnsupportedValue(side);
  return name == "left";
}

}  // namespace

absl::StatusOr<TokenizerConfig> TokenizerConfig::Load(const std::filesystem::path& folder,
                                                      const Json& file) {
  ASSIGN_OR_RETURN(const Json config, Json::LoadIfPresent(folder / "tokenizer_config.json"));
  Names names;
  RETURN_IF_ERROR(ReadNames(config, names));
  // The map is the older file. It has the last word, unless the config is of the newer kind.
  if (!config.Has("added_tokens_decoder")) {
    ASSIGN_OR_RETURN(const Json map, Json::LoadIfPresent(folder / "special_tokens_map.json"));
    RETURN_IF_ERROR(ReadNames(map, names));
  }
  TokenizerConfig result;
  result.named_tokens.assign(names.begin(), names.end());
  ASSIGN_OR_RETURN(result.truncate_left, TruncatesLeft(config, file));
  return result;
}

}  // namespace sardine
