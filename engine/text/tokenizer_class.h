// The class that AutoTokenizer picks for a folder. Most classes keep only the vocabulary of
// tokenizer.json, and build the stages around it anew: see class_stages.h.
#pragma once

#include <array>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

inline constexpr std::array<std::string_view, 7> kStandardTokenNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

struct TokenizerClass {
  enum class Kind {
    kPlain,  // Takes tokenizer.json as it is.
    kBert,
    kMpNet,
    kRoberta,
    kXlmRoberta,
    kGpt2,
    kGptNeoX,
    kQwen2,
    kGemma,
    kLlama,
    kCodeLlama,
  };

  // From config.json, tokenizer_config.json and tokenizer.json, each of which may be null. A class
  // that we do not implement is an error.
  static absl::StatusOr<TokenizerClass> Choose(const Json& model_config, const Json& config,
                                               const Json& file);

  Kind kind = Kind::kPlain;
  std::string_view model_type;  // As in tokenizer.json. Empty for kPlain.
  bool byte_level = false;
  std::array<std::string_view, 7> tokens = {};  // The defaults for kStandardTokenNames, or empty.
  bool token_types = false;                     // Whether the model gets them by default.
};

// The type of tokenizer.json's `model`.
absl::StatusOr<std::string> WordModelType(const Json& model);

}  // namespace sardine::text
