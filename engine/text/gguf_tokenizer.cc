// The metadata is put into the format of tokenizer.json, so that one tokenizer serves both.
#include "engine/text/gguf_tokenizer.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "engine/text/gguf_splits.h"
#include "engine/text/stage_texts.h"
#include "engine/text/steps.h"
#include "engine/text/tokenizer_config.h"

namespace sardine::text {
namespace {

enum class GgufTokenType : uint8_t {
  kUndefined,
  kNormal,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte
};
enum class GgufModelType : uint8_t { kByteLevel, kSentencePiece, kWordPiece, kUnigram };

constexpr std::string_view kSpaceMark = "\u2581";

// Files name one or two stop tokens, and leave the others to be known by their text.
constexpr auto kStopTexts = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>",
     "<|return|>", "<|call|>", "[e~[", "<end_of_turn>", "<turn|>", "<eos>", "<EOT>",
     "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"});

struct GgufToken {
  std::string text;  // Empty for an id that no text can give.
  GgufTokenType type = GgufTokenType::kNormal;
  float score = 0;

  bool is_added() const {
    return !text.empty() && type >= GgufTokenType::kUnknown && type <= GgufTokenType::kUserDefined;
  }
};

class GgufVocabulary {
 public:
  explicit GgufVocabulary(Json metadata) : metadata_(std::move(metadata)) {}

  absl::StatusOr<GgufTokenizer> Build(bool strip_right) {
    RETURN_IF_ERROR(ReadModelType());
    RETURN_IF_ERROR(ReadTokens());
    RETURN_IF_ERROR(ReadNamedIds());
    ASSIGN_OR_RETURN(const StageTexts stages, ReadStages());
    JsonWriter json;
    json.BeginObject().Key("normalizer").Raw(stages.normalizer);
    json.Key("pre_tokenizer").Raw(stages.pre_tokenizer).Key("decoder").Raw(stages.decoder);
    RETURN_IF_ERROR(WriteModel(stages.model, json.Key("model")));
    WriteAddedTokens(strip_right, json.Key("added_tokens"));
    RETURN_IF_ERROR(WritePostProcessor(json.Key("post_processor")));

    TokenizerConfig config = {.has_tokenizer_json = true,
                              .token_types = type_ == GgufModelType::kWordPiece};
    const std::string name = Cat(metadata_.Where(), ", in its tokenizer");
    ASSIGN_OR_RETURN(config.file, Json::Parse(json.EndObject().Take(), name));
    ASSIGN_OR_RETURN(config.clean_up_spaces, Key("clean_spaces").BoolOr(true));
    config.clean_up_spaces = config.clean_up_spaces && type_ == GgufModelType::kWordPiece;
    for (const auto& [token, id] : named_)
      config.named_tokens.emplace_back(token, tokens_[id].text);
    if (const std::optional<std::string_view> eos = config.Named("eos_token")) {
      ASSIGN_OR_RETURN(config.eos, Json::Parse(JsonText(*eos), name));
    }
    for (size_t id = 0;
         type_ == GgufModelType::kSentencePiece && !has_merges_ && id < tokens_.size(); ++id) {
      const bool merged = tokens_[id].type == GgufTokenType::kNormal;
      config.merge_scores.push_back(merged ? std::optional(tokens_[id].score) : std::nullopt);
    }
    GgufTokenizer result;
    ASSIGN_OR_RETURN(result.tokenizer, Tokenizer::Build(config, [] { return TemplateSources(); }));
    ASSIGN_OR_RETURN(result.stop_ids, ReadStopIds());
    return result;
  }

 private:
  Json Key(std::string_view key) const { return metadata_[Cat("tokenizer.ggml.", key)]; }

  absl::Status ReadModelType() {
    constexpr std::array<std::string_view, 4> kNames = {"gpt2", "llama", "bert", "t5"};
    ASSIGN_OR_RETURN(const std::string name, Key("model").String());
    has_merges_ = name == "gpt2" || name == "gemma4";
    const auto* found = std::ranges::find(kNames, name == "gemma4" ? "llama" : name);
    if (found == kNames.end()) {
      return Unsupported(UnsupportedValue(Key("model")).message(),
                         "; the tokenizers are gpt2, llama, gemma4, bert and t5");
    }
    type_ = static_cast<GgufModelType>(found - kNames.begin());
    return Key("suppress_tokens").size() > 0 ? UnsupportedValue(Key("suppress_tokens"))
                                             : absl::OkStatus();
  }

  // An array with an element for each token, if the file has it.
  absl::Status ForEachToken(std::string_view key,
                            absl::FunctionRef<absl::Status(GgufToken&, const Json&)> visit) {
    const Json list = Key(key);
    if (!list.IsNull() && (!list.IsArray() || list.size() != tokens_.size())) {
      return Invalid(list.Where(), " must be an array with an entry for each of the ",
                     tokens_.size(), " tokens");
    }
    auto token = tokens_.begin();
    return list.ForEach([&](const Json& entry) { return visit(*token++, entry); });
  }

  absl::Status ReadTokens() {
    tokens_.resize(Key("tokens").size());
    RETURN_IF_ERROR(ForEachToken("tokens", [](GgufToken& token, const Json& entry) {
      ASSIGN_OR_RETURN(token.text, entry.String());
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(ForEachToken("token_type", [](GgufToken& token, const Json& entry) {
      ASSIGN_OR_RETURN(const int64_t type, entry.Int(0, static_cast<int>(GgufTokenType::kByte)));
      token.type = static_cast<GgufTokenType>(type);
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(ForEachToken("scores", [](GgufToken& token, const Json& entry) {
      ASSIGN_OR_RETURN(const double score, entry.Number());
      token.score = static_cast<float>(std::clamp(score, -1e38, 1e38));
      return absl::OkStatus();
    }));
    absl::flat_hash_set<std::string> seen;
    for (GgufToken& token : tokens_) {
      // The converter fills the vocabulary up to the embedding's size with these.
      if (token.type == GgufTokenType::kUnused && token.text.find("[PAD") != std::string::npos)
        token.text.clear();
      // As in llama.cpp, since some published files give these the type of ordinary text.
      if (std::ranges::count(kStopTexts, token.text) > 0) token.type = GgufTokenType::kControl;
      // It marks where a word starts, and WordPiece where one goes on.
      if (type_ == GgufModelType::kWordPiece && token.text.starts_with(kSpaceMark)) {
        token.text.erase(0, kSpaceMark.size());
      } else if (type_ == GgufModelType::kWordPiece && !token.text.empty() && !token.is_added()) {
        token.text.insert(0, "##");
      }
      if (!seen.insert(token.text).second) token.text.clear();
    }
    while (!tokens_.empty() && tokens_.back().text.empty()) tokens_.pop_back();
    return tokens_.empty() ? Invalid(Key("tokens").Where(), " has no tokens") : absl::OkStatus();
  }

  // -1 where the file has none, or says so with the largest number of the key's type.
  absl::StatusOr<int32_t> ReadId(std::string_view name, int64_t usual = -1) const {
    const Json key = Key(Cat(name, "_token_id"));
    ASSIGN_OR_RETURN(const int64_t id, key.IntOr(usual, -1, UINT32_MAX));
    if (id >= 0 && id < std::ssize(tokens_) && !tokens_[id].text.empty()) return id;
    if (key.IsNull() || id < 0 || id == UINT32_MAX) return -1;
    // Nothing needs these, and the converter leaves XLM-RoBERTa's mask without its text.
    if (name == "padding" || name == "mask") return -1;
    return Invalid(key.Where(), " is ", id, ", which is no token");
  }

  absl::Status ReadNamedIds() {
    struct Named {
      const char* name;
      const char* key;
      std::array<int, 4> usual;  // By model type.
    };
    for (const auto& [name, key, usual] : {Named{"bos_token", "bos", {-1, 1, -1, -1}},
                                           {"eos_token", "eos", {-1, 2, -1, 1}},
                                           {"unk_token", "unknown", {-1, 0, 100, 2}},
                                           {"sep_token", "seperator", {-1, -1, 102, -1}},
                                           {"cls_token", "cls", {-1, -1, 101, -1}},
                                           {"pad_token", "padding", {-1, -1, -1, -1}},
                                           {"mask_token", "mask", {-1, -1, -1, -1}}}) {
      ASSIGN_OR_RETURN(const int32_t id, ReadId(key, usual[static_cast<int>(type_)]));
      if (id >= 0) named_[name] = id;
    }
    return absl::OkStatus();
  }

  int32_t IdOf(const std::string& name) const {
    return named_.contains(name) ? named_.at(name) : -1;
  }

  std::string UnknownText() const {
    return IdOf("unk_token") < 0 ? "null" : JsonText(tokens_[IdOf("unk_token")].text);
  }

  absl::StatusOr<StageTexts> ByteLevelStages() {
    ASSIGN_OR_RETURN(const NamedSplit split, FindNamedSplit(Key("pre")));
    ASSIGN_OR_RETURN(const bool prefix, Key("add_space_prefix").BoolOr(false));
    if (prefix) return UnsupportedValue(Key("add_space_prefix"));
    adds_bos_ = split.adds_bos;
    return StageTexts{
        .model = Cat(R"({"type": "BPE", "ignore_merges": )", JsonBool(split.whole_words), "}"),
        .pre_tokenizer = split.pre_tokenizer,
        .decoder = ByteLevelText(false, false)};
  }

  // Unless the file says otherwise, each run of text gets a space before it, even one that has one.
  absl::StatusOr<StageTexts> SentencePieceStages(std::vector<std::string>& normalizers) {
    ASSIGN_OR_RETURN(const bool prefix, Key("add_space_prefix").BoolOr(true));
    const Json setting = Key("metaspace.prepend_scheme");
    ASSIGN_OR_RETURN(const std::string scheme, setting.StringOr("always"));
    if (scheme != "always" && scheme != "first" && scheme != "never")
      return UnsupportedValue(setting);
    adds_bos_ = true;
    StageTexts texts = {.model = Cat(R"({"type": "BPE", "fuse_unk": true, "byte_fallback": true, )",
                                     R"("unk_token": )", UnknownText(), "}"),
                        .decoder = SentencePieceDecoderText(prefix && scheme != "never")};
    if (prefix && scheme == "first") texts.pre_tokenizer = MetaspaceText(scheme, /*split=*/false);
    if (prefix && scheme == "always")
      normalizers.emplace_back(R"({"type": "Prepend", "prepend": "\u2581"})");
    normalizers.emplace_back(kMarkSpaces);
    return texts;
  }

  absl::StatusOr<StageTexts> UnigramStages(std::vector<std::string>& normalizers) {
    std::string char_map;
    RETURN_IF_ERROR(Key("precompiled_charsmap").ForEach([&](const Json& entry) -> absl::Status {
      ASSIGN_OR_RETURN(const int64_t byte, entry.Int(-128, 255));
      char_map += static_cast<char>(byte);
      return absl::OkStatus();
    }));
    if (!char_map.empty()) {
      normalizers.push_back(Cat(R"({"type": "Precompiled", "precompiled_charsmap": ")",
                                absl::Base64Escape(char_map), "\"}"));
    }
    ASSIGN_OR_RETURN(const bool prefix, Key("add_space_prefix").BoolOr(false));
    ASSIGN_OR_RETURN(const bool squeezes, Key("remove_extra_whitespaces").BoolOr(false));
    if (squeezes) {
      normalizers.emplace_back(
          R"({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})");
      normalizers.emplace_back(R"({"type": "Strip", "strip_left": true, "strip_right": true})");
    }
    adds_eos_ = true;
    const std::string metaspace = MetaspaceText(prefix ? "always" : "never", /*split=*/true);
    const std::string unknown = IdOf("unk_token") < 0 ? "null" : Cat(IdOf("unk_token"));
    return StageTexts{.model = Cat(R"({"type": "Unigram", "unk_id": )", unknown, "}"),
                      .pre_tokenizer = metaspace,
                      .decoder = metaspace};
  }

  absl::StatusOr<StageTexts> ReadStages() {
    const bool pieces = type_ == GgufModelType::kWordPiece;
    ASSIGN_OR_RETURN(const bool nfc, Key("normalizer.nfc").BoolOr(false));
    ASSIGN_OR_RETURN(const bool lowercase, Key("normalizer.lowercase").BoolOr(pieces));
    ASSIGN_OR_RETURN(const bool accents,
                     Key("normalizer.strip_accents").BoolOr(pieces && lowercase));
    std::vector<std::string> normalizers;
    if (nfc) normalizers.emplace_back(R"({"type": "NFC"})");
    StageTexts texts;
    if (pieces) {
      texts = WordPieceTexts(UnknownText(), lowercase, accents, /*chinese=*/true);
      texts.model.insert(1, R"("type": "WordPiece", )");
      normalizers.push_back(texts.normalizer);
    } else {
      if (accents) normalizers.emplace_back(R"({"type": "NFD"}, {"type": "StripAccents"})");
      if (lowercase) normalizers.emplace_back(R"({"type": "Lowercase"})");
      ASSIGN_OR_RETURN(texts, type_ == GgufModelType::kByteLevel ? ByteLevelStages()
                              : type_ == GgufModelType::kUnigram
                                  ? UnigramStages(normalizers)
                                  : SentencePieceStages(normalizers));
    }
    texts.normalizer = normalizers.empty() ? "null"
                                           : Cat(R"({"type": "Sequence", "normalizers": [)",
                                                 absl::StrJoin(normalizers, ", "), "]}");
    return texts;
  }

  absl::Status WriteModel(const std::string& settings, JsonWriter& json) const {
    ASSIGN_OR_RETURN(const Json members, Json::Parse(settings, metadata_.Where()));
    json.BeginObject().MembersOf(members).Key("vocab");
    if (type_ == GgufModelType::kUnigram) {
      json.BeginArray();
      for (const GgufToken& token : tokens_)
        json.BeginArray().String(token.text).Number(token.score).EndArray();
      json.EndArray();
    } else {
      json.BeginObject();
      for (int64_t id = 0; id < std::ssize(tokens_); ++id) {
        if (!tokens_[id].text.empty()) json.Key(tokens_[id].text).Int(id);
      }
      json.EndObject();
    }
    if (has_merges_) {
      if (!Key("merges").IsArray()) return Invalid(Key("merges").Where(), " must be an array");
      json.Key("merges").Value(Key("merges"));
    }
    json.EndObject();
    return absl::OkStatus();
  }

  void WriteAddedTokens(bool strip_right, JsonWriter& json) const {
    json.BeginArray();
    for (int32_t id = 0; id < std::ssize(tokens_); ++id) {
      const GgufToken& token = tokens_[id];
      if (!token.is_added()) continue;
      const bool keeps_space =
          token.text == "<s>" || token.text == "<unk>" || token.text == "<|endoftext|>";
      const bool is_mask = id == IdOf("mask_token") && type_ != GgufModelType::kSentencePiece;
      json.BeginObject().Key("id").Int(id).Key("content").String(token.text);
      json.Key("special").Raw(JsonBool(token.type != GgufTokenType::kUserDefined));
      json.Key("normalized").Raw("false").Key("lstrip").Raw(JsonBool(is_mask));
      json.Key("rstrip").Raw(
          JsonBool(strip_right && type_ == GgufModelType::kSentencePiece && !keeps_space));
      json.EndObject();
    }
    json.EndArray();
  }

  // The token that a switch adds, or -1. BERT's texts have both their marks, whatever it says.
  absl::StatusOr<int32_t> Added(std::string_view name, bool usual, int32_t id) const {
    const Json key = Key(Cat("add_", name, "_token"));
    ASSIGN_OR_RETURN(const bool given, key.BoolOr(usual));
    const bool adds = given || type_ == GgufModelType::kWordPiece;
    if (!adds || id >= 0) return adds ? id : -1;
    return Invalid(key.Where(), " needs a token that the file does not name");
  }

  // `first A last` for a text, and `first A last between B last` for a pair. Only BERT's second
  // text has a token type of its own.
  absl::Status WritePostProcessor(JsonWriter& json) const {
    const bool bert = type_ == GgufModelType::kWordPiece;
    const int32_t bos = bert && IdOf("bos_token") < 0 ? IdOf("cls_token") : IdOf("bos_token");
    ASSIGN_OR_RETURN(const int32_t first, Added("bos", adds_bos_, bos));
    ASSIGN_OR_RETURN(const int32_t last,
                     Added("eos", adds_eos_, IdOf(bert ? "sep_token" : "eos_token")));
    // RoBERTa's kind doubles the separator. The converter says so of ModernBERT too, which does
    // not.
    const std::string split = Key("pre").String().value_or("");
    const bool doubles = type_ == GgufModelType::kUnigram || split == "roberta-bpe";
    ASSIGN_OR_RETURN(const int32_t between,
                     bert || split == "modern-bert" || last < 0 ? -1 : Added("sep", doubles, last));
    const auto put = [&](int32_t id, const char* name, int type) {
      if (id < 0) return;
      const bool text = name[1] == '\0';
      json.BeginObject().Key(text ? "Sequence" : "SpecialToken").BeginObject();
      json.Key("id").String(name).Key("type_id").Int(type).EndObject().EndObject();
    };
    json.BeginObject().Key("type").String("TemplateProcessing");
    for (const bool pair : {false, true}) {
      json.Key(pair ? "pair" : "single").BeginArray();
      put(first, "first", 0);
      put(0, "A", 0);
      put(last, "last", 0);
      put(pair ? between : -1, "last", 0);
      put(pair ? 0 : -1, "B", bert ? 1 : 0);
      put(pair ? last : -1, "last", bert ? 1 : 0);
      json.EndArray();
    }
    json.Key("special_tokens")
        .Raw(Cat(R"({"first": {"ids": [)", first, R"(]}, "last": {"ids": [)", last, "]}}"));
    json.EndObject();
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<int32_t>> ReadStopIds() const {
    ASSIGN_OR_RETURN(const int32_t turn, ReadId("eot"));
    ASSIGN_OR_RETURN(const int32_t message, ReadId("eom"));
    // In gpt-oss, <|end|> ends one message of a reply.
    const bool goes_on = std::ranges::count(tokens_, "<|return|>", &GgufToken::text) > 0;
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < std::ssize(tokens_); ++id) {
      const std::string& text = tokens_[id].text;
      const bool known =
          std::ranges::count(kStopTexts, text) > 0 && !(goes_on && text == "<|end|>");
      if (known || id == IdOf("eos_token") || id == turn || id == message) ids.push_back(id);
    }
    return ids;
  }

  const Json metadata_;
  GgufModelType type_ = GgufModelType::kByteLevel;
  bool has_merges_ = false;  // Or else SentencePiece merges by score.
  std::vector<GgufToken> tokens_;
  std::map<std::string, int32_t> named_;  // By transformers' names, such as "bos_token".
  bool adds_bos_ = false;                 // These two hold unless the file says.
  bool adds_eos_ = false;
};

}  // namespace

absl::StatusOr<GgufTokenizer> GgufTokenizer::Read(const Json& metadata, bool strip_right) {
  return GgufVocabulary(metadata).Build(strip_right);
}

absl::StatusOr<TemplateSources> ReadGgufTemplates(const Json& metadata) {
  TemplateSources sources;
  ASSIGN_OR_RETURN(sources.usual, metadata["tokenizer.chat_template"].StringOr(""));
  ASSIGN_OR_RETURN(sources.for_tools, metadata["tokenizer.chat_template.tool_use"].StringOr(""));
  return sources;
}

}  // namespace sardine::text
