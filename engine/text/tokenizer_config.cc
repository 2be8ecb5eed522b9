#include "engine/text/tokenizer_config.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "engine/text/steps.h"
#include "engine/text/vocabulary_files.h"

namespace sardine::text {
namespace {

using ConfigKind = TokenizerClass::Kind;

// transformers acts on these, and we do not.
absl::Status RefuseSettings(const Json& config) {
  for (const char* key : {"split_special_tokens", "fast_tokenizer_files", "init_inputs", "vocab",
                          "merges", "post_processor", "gguf_file"}) {
    const Json value = config[key];
    const bool unset = value.IsNull() || (value.IsBool() && !*value.Bool()) ||
                       (value.IsArray() && value.size() == 0);
    if (!unset) return UnsupportedValue(value);
  }
  return absl::OkStatus();
}

// Tokens by name, each as a string or an object. A name keeps its first place and its last token,
// which may be null.
class NamedSettings {
 public:
  void Set(const std::string& name, Json token) {
    if (tokens_.insert_or_assign(name, std::move(token)).second) order_.push_back(name);
  }

  absl::Status Read(const Json& file) {
    RETURN_IF_ERROR(file.ForEachMember([&](const std::string& key, const Json& value) {
      // Switches such as add_bos_token end in the same way.
      if (std::ranges::count(kStandardTokenNames, key) > 0 ||
          (key.ends_with("_token") && (value.IsString() || value.Has("content")))) {
        Set(key, value);
      }
      return absl::OkStatus();
    }));
    for (const char* key : {"model_specific_special_tokens", "extra_special_tokens"}) {
      if (!file[key].IsObject()) continue;
      RETURN_IF_ERROR(file[key].ForEachMember([&](const std::string& name, const Json& token) {
        Set(name, token);
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  }

  const std::vector<std::string>& order() const { return order_; }
  const Json& operator[](const std::string& name) const { return tokens_.at(name); }

 private:
  std::vector<std::string> order_;
  std::map<std::string, Json> tokens_;
};

Json DefaultToken(std::string_view content) {
  return Json::Parse(JsonText(content), "the tokenizer's class").value();
}

NamedSettings DefaultNames(const TokenizerConfig& config) {
  const TokenizerClass& chosen = config.chosen;
  NamedSettings names;
  for (size_t i = 0; i < kStandardTokenNames.size(); ++i) {
    const std::string name(kStandardTokenNames[i]);
    // A class that has no word on this one leaves it to tokenizer.json's padding.
    const bool padding = name == "pad_token" && chosen.kind != ConfigKind::kGpt2;
    names.Set(name, !chosen.tokens[i].empty() ? DefaultToken(chosen.tokens[i])
                    : padding                 ? config.file["padding"]["pad_token"]
                                              : Json());
  }
  if (chosen.kind != ConfigKind::kCodeLlama) return names;
  for (const auto& [name, content] : {std::pair{"prefix_token", "\u2581<PRE>"},
                                      {"middle_token", "\u2581<MID>"},
                                      {"suffix_token", "\u2581<SUF>"},
                                      {"eot_token", "\u2581<EOT>"},
                                      {"fill_token", "<FILL_ME>"}}) {
    names.Set(name, DefaultToken(content));
  }
  return names;
}

absl::Status AppendListed(const Json& list, std::vector<AddedToken>& tokens) {
  if (!list.IsArray()) return absl::OkStatus();
  return list.ForEach([&](const Json& entry) {
    ASSIGN_OR_RETURN(tokens.emplace_back(), AddedToken::FromJson(entry, /*special=*/true));
    return absl::OkStatus();
  });
}

// Fills `named_tokens` and `special_tokens`, but for those under the older key of `map`. Gives
// that list if it counts: transformers takes it only if there is no other.
absl::StatusOr<Json> ReadSpecialTokens(const Json& map, TokenizerConfig& config) {
  NamedSettings names = DefaultNames(config);
  RETURN_IF_ERROR(names.Read(config.json));
  RETURN_IF_ERROR(names.Read(map));
  for (const std::string& name : names.order()) {
    if (names[name].IsNull()) continue;
    ASSIGN_OR_RETURN(AddedToken token, AddedToken::FromJson(names[name], /*special=*/true));
    config.named_tokens.emplace_back(name, token.content);
    config.special_tokens.push_back(std::move(token));
  }
  std::ranges::sort(config.named_tokens);

  constexpr char kNewer[] = "extra_special_tokens";
  constexpr char kOlder[] = "additional_special_tokens";
  const Json& json = config.json;
  const bool renamed = json.Has(kOlder) && json[kNewer].size() == 0;
  RETURN_IF_ERROR(AppendListed(json[renamed ? kOlder : kNewer], config.special_tokens));
  RETURN_IF_ERROR(AppendListed(map[kNewer], config.special_tokens));
  if (renamed || json[kNewer].IsArray() || map[kNewer].IsArray()) return Json();
  return map.Has(kOlder) ? map[kOlder] : json[kOlder];
}

// The config's "added_tokens_decoder", or else added_tokens.json and tokenizer.json's own.
absl::Status ReadAddedTokenFiles(const std::filesystem::path& folder, TokenizerConfig& config) {
  std::set<std::string_view> special;
  for (const AddedToken& token : config.special_tokens) special.insert(token.content);
  std::map<int64_t, AddedToken> by_id;
  const auto put = [&](int64_t id, const Json& entry) {
    ASSIGN_OR_RETURN(const std::string content, entry["content"].String());
    ASSIGN_OR_RETURN(by_id[id], AddedToken::FromJson(entry, special.contains(content)));
    return absl::OkStatus();
  };
  if (config.json.Has("added_tokens_decoder")) {
    RETURN_IF_ERROR(config.json["added_tokens_decoder"].ForEachMember(
        [&](const std::string& key, const Json& entry) {
          int64_t id = 0;
          if (!absl::SimpleAtoi(key, &id)) return Invalid(entry.Where(), " is not under an id");
          return put(id, entry);
        }));
  } else {
    ASSIGN_OR_RETURN(const Json ids, Json::LoadIfPresent(folder / "added_tokens.json"));
    RETURN_IF_ERROR(ids.ForEachMember([&](const std::string& content, const Json& value) {
      ASSIGN_OR_RETURN(const int64_t id, value.Int(0, INT32_MAX));
      by_id[id] = {.content = content, .normalized = !special.contains(content)};
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(config.file["added_tokens"].ForEach([&](const Json& entry) {
      ASSIGN_OR_RETURN(const int64_t id, entry["id"].Int(0, INT32_MAX));
      return put(id, entry);
    }));
  }
  for (auto& [id, token] : by_id) config.added_tokens.push_back(std::move(token));
  return absl::OkStatus();
}

absl::Status ReadTokens(const std::filesystem::path& folder, TokenizerConfig& config) {
  // The map is the older file. It has the last word, unless the config is of the newer kind.
  const bool newer = config.json.Has("added_tokens_decoder");
  config.eos = config.json["eos_token"];
  Json map;
  if (!newer || config.eos.IsNull()) {
    ASSIGN_OR_RETURN(map, Json::LoadIfPresent(folder / "special_tokens_map.json"));
    if (!map["eos_token"].IsNull()) config.eos = map["eos_token"];
  }
  ASSIGN_OR_RETURN(const Json late, ReadSpecialTokens(newer ? Json() : map, config));
  RETURN_IF_ERROR(ReadAddedTokenFiles(folder, config));
  return AppendListed(late, config.special_tokens);
}

absl::StatusOr<bool> TruncatesLeft(const Json& config, const Json& file) {
  const Json side = config["truncation_side"].IsNull() ? file["truncation"]["direction"]
                                                       : config["truncation_side"];
  ASSIGN_OR_RETURN(std::string name, side.StringOr("right"));
  absl::AsciiStrToLower(&name);
  if (name != "left" && name != "right") return UnsupportedValue(side);
  return name == "left";
}

absl::StatusOr<bool> GivesTokenTypes(const TokenizerConfig& config) {
  const Json inputs = config.json["model_input_names"];
  bool given = inputs.IsNull() && config.chosen.token_types;
  RETURN_IF_ERROR(inputs.ForEach([&](const Json& input) {
    ASSIGN_OR_RETURN(const std::string name, input.String());
    given |= name == "token_type_ids";
    return absl::OkStatus();
  }));
  return given;
}

// transformers spares BPE, unless it is told twice.
absl::StatusOr<bool> CleansUpSpaces(const TokenizerConfig& config) {
  ASSIGN_OR_RETURN(const bool asked, config.json["clean_up_tokenization_spaces"].BoolOr(false));
  ASSIGN_OR_RETURN(const std::string type, WordModelType(config.file["model"]));
  if (!asked || type != "BPE") return asked;
  const Json forced =
      config.json["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"];
  ASSIGN_OR_RETURN(const bool insists, forced.BoolOr(false));
  if (insists) return UnsupportedValue(forced);
  return false;
}

// The switch acts only on a large vocabulary of a Mistral that was saved before transformers 5.
absl::StatusOr<bool> FixesMistralRegex(const TokenizerConfig& config, const Json& model_config) {
  constexpr size_t kSmallVocabulary = 100'000;
  ASSIGN_OR_RETURN(const bool asked, config.json["fix_mistral_regex"].BoolOr(false));
  if (!asked || config.file["model"]["vocab"].size() <= kSmallVocabulary) return false;
  ASSIGN_OR_RETURN(const std::string family, model_config["model_type"].StringOr(""));
  ASSIGN_OR_RETURN(const std::string version, model_config["transformers_version"].StringOr("0"));
  int major = 0;
  return family == "mistral" && absl::SimpleAtoi(version.substr(0, version.find('.')), &major) &&
         major < 5;
}

}  // namespace

absl::StatusOr<TokenizerConfig> TokenizerConfig::Load(const std::filesystem::path& folder) {
  TokenizerConfig config;
  ASSIGN_OR_RETURN(config.file, Json::LoadIfPresent(folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(config.json, Json::LoadIfPresent(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(const Json model_config, Json::LoadIfPresent(folder / "config.json"));
  RETURN_IF_ERROR(RefuseSettings(config.json));
  ASSIGN_OR_RETURN(config.chosen, TokenizerClass::Choose(model_config, config.json, config.file));
  config.has_tokenizer_json = !config.file.IsNull();
  if (!config.has_tokenizer_json) {
    ASSIGN_OR_RETURN(config.file, ReadVocabularyFiles(folder, config.chosen));
  }
  RETURN_IF_ERROR(ReadTokens(folder, config));
  ASSIGN_OR_RETURN(config.truncate_left, TruncatesLeft(config.json, config.file));
  ASSIGN_OR_RETURN(config.token_types, GivesTokenTypes(config));
  ASSIGN_OR_RETURN(config.clean_up_spaces, CleansUpSpaces(config));
  ASSIGN_OR_RETURN(config.fix_mistral_regex, FixesMistralRegex(config, model_config));
  return config;
}

std::optional<std::string_view> TokenizerConfig::Named(std::string_view name) const {
  const auto found = std::ranges::find(named_tokens, name, &Names::value_type::first);
  if (found == named_tokens.end()) return std::nullopt;
  return found->second;
}

}  // namespace sardine::text
