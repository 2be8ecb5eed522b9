#include "engine/text/tokenizer_class.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "engine/text/steps.h"

namespace sardine::text {
namespace {

using ClassKind = TokenizerClass::Kind;
using DefaultTokens = std::array<std::string_view, 7>;

constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr DefaultTokens kBertTokens = {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
constexpr DefaultTokens kRobertaTokens = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
constexpr DefaultTokens kLlamaTokens = {"<s>", "</s>", "<unk>"};

// The lists are words with spaces between them.
struct KnownClass {
  const char* names;     // Without "Tokenizer" and "Fast".
  const char* families;  // The values of `model_type` in config.json that transformers gives it.
  TokenizerClass value;
};

constexpr KnownClass kKnownClasses[] = {
    {"TokenizersBackend PythonBackend PreTrained Bloom", "mistral modernbert phi3", {}},
    {"Bert ConvBert DPRContextEncoder DPRQuestionEncoder Electra Lxmert MobileBert SqueezeBert",
     "bert nomic_bert",
     {ClassKind::kBert, "WordPiece", false, kBertTokens, true}},
    {"DistilBert", "distilbert", {ClassKind::kBert, "WordPiece", false, kBertTokens}},
    {"MPNet",
     "mpnet",
     {ClassKind::kMpNet,
      "WordPiece",
      false,
      {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"}}},
    {"Roberta Bart Longformer", "roberta", {ClassKind::kRoberta, "BPE", true, kRobertaTokens}},
    {"XLMRoberta", "xlm-roberta", {ClassKind::kXlmRoberta, "Unigram", false, kRobertaTokens}},
    {"GPT2", "gpt2", {ClassKind::kGpt2, "BPE", true, {kEndOfText, kEndOfText, kEndOfText}}},
    {"GPTNeoX",
     "",
     {ClassKind::kGptNeoX, "BPE", true, {kEndOfText, kEndOfText, kEndOfText, "", "<|padding|>"}}},
    {"Qwen2",
     "qwen2 qwen3 qwen3_moe",
     {ClassKind::kQwen2, "BPE", true, {"", kEndOfText, kEndOfText, "", kEndOfText}}},
    {"Gemma",
     "gemma2 gemma3 gemma3_text gemma4 gemma4_text",
     {ClassKind::kGemma, "BPE", false, {"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"}}},
    {"Llama", "", {ClassKind::kLlama, "BPE", false, kLlamaTokens}},
    {"CodeLlama", "", {ClassKind::kCodeLlama, "BPE", false, kLlamaTokens}},
};

const TokenizerClass* FindClass(const char* KnownClass::* list, const std::string& word) {
  for (const KnownClass& known : kKnownClasses) {
    const std::vector<std::string> words = absl::StrSplit(known.*list, ' ', absl::SkipEmpty());
    if (std::ranges::count(words, word) > 0) return &known.value;
  }
  return nullptr;
}

const TokenizerClass* ClassNamed(std::string name) {
  for (const std::string_view suffix : {"Fast", "Tokenizer"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  return FindClass(&KnownClass::names, name);
}

bool HasByteLevelStep(const Json& stage) {
  return stage.Compact().find(R"("ByteLevel")") != std::string::npos;
}

bool IsByteLevel(const Json& file) {
  return HasByteLevelStep(file["pre_tokenizer"]) || HasByteLevelStep(file["decoder"]);
}

// Whether the class's stages can spell text as the file's vocabulary does.
absl::StatusOr<bool> FitsFile(const TokenizerClass& chosen, const Json& file) {
  if (file.IsNull() || chosen.kind == ClassKind::kPlain) return true;
  ASSIGN_OR_RETURN(const std::string type, WordModelType(file["model"]));
  return type == chosen.model_type && (type != "BPE" || IsByteLevel(file) == chosen.byte_level);
}

}  // namespace

// The oldest files give no type, and are known by their fields.
absl::StatusOr<std::string> WordModelType(const Json& model) {
  if (!model.Has("type")) {
    if (model.Has("merges")) return "BPE";
    if (model.Has("max_input_chars_per_word")) return "WordPiece";
    if (model["vocab"].IsArray()) return "Unigram";
  }
  return model["type"].String();
}

absl::StatusOr<TokenizerClass> TokenizerClass::Choose(const Json& model_config, const Json& config,
                                                      const Json& file) {
  ASSIGN_OR_RETURN(const std::string family, model_config["model_type"].StringOr(""));
  const Json field =
      (config["tokenizer_class"].IsNull() ? model_config : config)["tokenizer_class"];
  ASSIGN_OR_RETURN(const std::string name, field.StringOr(""));
  const Json code =
      config["auto_map"].IsArray() ? config["auto_map"] : config["auto_map"]["AutoTokenizer"];
  const TokenizerClass* usual = FindClass(&KnownClass::families, family);
  const TokenizerClass* named = ClassNamed(name);

  // For some families transformers distrusts the name, unless the model brings code of its own.
  const bool distrusted = usual != nullptr && (usual->kind == Kind::kPlain || family == "qwen2");
  if (usual != nullptr && (name.empty() || (distrusted && code.IsNull()))) {
    ASSIGN_OR_RETURN(const bool fits, FitsFile(*usual, file));
    return fits ? *usual : TokenizerClass{.token_types = usual->token_types};
  }
  if (named == nullptr && !code.IsNull()) {
    return Unsupported(code.Where(), " names a tokenizer in Python, which is not supported");
  }
  if (name.empty()) return TokenizerClass();
  if (named == nullptr) {
    return Unsupported(UnsupportedValue(field).message(),
                       R"(; "TokenizersBackend" takes tokenizer.json as it is)");
  }
  // Many models with the tokenizer of Llama 3 name the class of Llama 2.
  if (named->kind == Kind::kLlama &&
      (IsByteLevel(file) || HasByteLevelStep(file["post_processor"]))) {
    return TokenizerClass();
  }
  ASSIGN_OR_RETURN(const bool fits, FitsFile(*named, file));
  if (fits) return *named;
  return Invalid(field.Where(), " ", field.Brief(), " does not fit the kind of vocabulary in ",
                 R"(tokenizer.json; "TokenizersBackend" takes that file as it is)");
}

}  // namespace sardine::text
