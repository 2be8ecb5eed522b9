#include "engine/text/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/text/steps.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

using Class = TokenizerConfig::Class;
using Settings = std::map<std::string, std::optional<std::string>>;  // Null is a setting too.

constexpr std::array<std::string_view, 7> kStandardNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

struct KnownClass {
  std::string_view name;
  std::array<std::string_view, 4> architectures;  // Those that get it if no class is named.
  Class rebuilt_as;
  std::string_view model_type;
  std::array<std::string_view, 7> tokens;  // In the order of kStandardNames.
};

constexpr KnownClass kClasses[] = {
    {"BertTokenizer",
     {"bert"},
     Class::kBert,
     "WordPiece",
     {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    {"RobertaTokenizer",
     {"roberta"},
     Class::kRoberta,
     "BPE",
     {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"}},
    {"XLMRobertaTokenizer",
     {"xlm-roberta"},
     Class::kXlmRoberta,
     "Unigram",
     {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"}},
    {"GPT2Tokenizer",
     {"gpt2"},
     Class::kOther,
     "BPE",
     {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"}},
    {"GemmaTokenizer",
     {"gemma2", "gemma3", "gemma3_text"},
     Class::kOther,
     "BPE",
     {"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"}},
    {"LlamaTokenizer", {}, Class::kOther, "BPE", {"<s>", "</s>", "<unk>"}},
    {"Qwen2Tokenizer",
     {"qwen2", "qwen3", "qwen3_moe"},
     Class::kOther,
     "BPE",
     {"", "<|endoftext|>", "<|endoftext|>", "", "<|endoftext|>"}},
};

// The class that AutoTokenizer would choose, or null if it is none of ours.
absl::StatusOr<const KnownClass*> FindClass(const std::filesystem::path& folder, const Json& config,
                                            std::string_view model_type) {
  ASSIGN_OR_RETURN(const Json model, Json::LoadIfPresent(folder / "config.json"));
  ASSIGN_OR_RETURN(const std::string architecture, model["model_type"].StringOr(""));
  ASSIGN_OR_RETURN(const std::string fallback, model["tokenizer_class"].StringOr(""));
  ASSIGN_OR_RETURN(const std::string name, config["tokenizer_class"].StringOr(fallback));
  // It distrusts the class that these name.
  if (architecture == "modernbert" || architecture == "phi3") return nullptr;
  for (const KnownClass& known : kClasses) {
    const bool chosen = name.empty() ? !architecture.empty() &&
                                           std::ranges::count(known.architectures, architecture) > 0
                                     : name == known.name || name == Cat(known.name, "Fast");
    if (chosen && known.model_type == model_type) return &known;
  }
  return nullptr;
}

absl::Status ReadName(const std::string& name, const Json& token, Settings& names) {
  if (token.IsNull()) {
    names[name] = std::nullopt;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(names[name], (token.IsObject() ? token["content"] : token).String());
  return absl::OkStatus();
}

absl::Status ReadNames(const Json& file, Settings& names) {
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

absl::Status ReadListed(const Json& file, std::vector<std::string>& listed) {
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (!file[key].IsArray()) continue;
    RETURN_IF_ERROR(file[key].ForEach([&](const Json& token) -> absl::Status {
      ASSIGN_OR_RETURN(listed.emplace_back(),
                       (token.IsObject() ? token["content"] : token).String());
      return absl::OkStatus();
    }));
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
                                                      const Json& file,
                                                      std::string_view model_type) {
  ASSIGN_OR_RETURN(const Json config, Json::LoadIfPresent(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(const bool split_special, config["split_special_tokens"].BoolOr(false));
  if (split_special) return UnsupportedValue(config["split_special_tokens"]);
  TokenizerConfig result;
  Settings names;
  RETURN_IF_ERROR(ReadNames(config, names));
  RETURN_IF_ERROR(ReadListed(config, result.listed_tokens));
  // The map is the older file. It has the last word, unless the config is of the newer kind.
  if (!config.Has("added_tokens_decoder")) {
    ASSIGN_OR_RETURN(const Json map, Json::LoadIfPresent(folder / "special_tokens_map.json"));
    RETURN_IF_ERROR(ReadNames(map, names));
    RETURN_IF_ERROR(ReadListed(map, result.listed_tokens));
  }
  result.json = config;
  for (const auto& [name, content] : names) {
    if (content) result.named_tokens.emplace_back(name, *content);
  }
  ASSIGN_OR_RETURN(const KnownClass* known, FindClass(folder, config, model_type));
  if (known != nullptr) {
    result.rebuilt_as = known->rebuilt_as;
    for (size_t i = 0; i < kStandardNames.size(); ++i) {
      const std::string name(kStandardNames[i]);
      if (known->tokens[i].empty() || names.contains(name)) continue;
      result.default_tokens.emplace_back(name, known->tokens[i]);
    }
  }
  ASSIGN_OR_RETURN(result.truncate_left, TruncatesLeft(config, file));
  return result;
}

}  // namespace sardine
