#include "engine/text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "engine/files/json.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/decoder.h"
#include "engine/text/normalizer.h"
#include "engine/text/post_processor.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/steps.h"
#include "engine/text/utf8.h"
#include "kernels/base/status.h"

namespace sardine {

// In the order in which text goes through them.
struct Tokenizer::Stages {
  AddedTokenFinder raw_tokens;
  Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<WordModel> model;
  PostProcessor post_processor;
  DecodeTable decode_table;
  std::optional<int32_t> eos_id;
};

namespace {

absl::StatusOr<std::unique_ptr<WordModel>> LoadModel(const Json& model) {
  // The oldest files give no type, and only BPE has merges.
  if (!model.Has("type") && model.Has("merges")) return LoadBpe(model);
  ASSIGN_OR_RETURN(const std::string type, model["type"].String());
  if (type == "BPE") return LoadBpe(model);
  return UnsupportedValue(model["type"]);
}

absl::StatusOr<std::optional<int32_t>> LoadEos(const std::filesystem::path& folder,
                                               const Vocabulary& vocabulary,
                                               std::span<const AddedToken> added) {
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    ASSIGN_OR_RETURN(const Json file, Json::LoadIfPresent(folder / name));
    const Json eos = file["eos_token"];
    if (eos.IsNull()) continue;
    ASSIGN_OR_RETURN(const std::string content, (eos.IsObject() ? eos["content"] : eos).String());
    const auto token = std::ranges::find(added, content, &AddedToken::content);
    if (token != added.end()) return token->id;
    if (const std::optional<int32_t> id = vocabulary.Find(content)) return id;
    return Invalid(eos.Where(), " ", Quote(content), " is not a token in tokenizer.json");
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const Json file, Json::Load(folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(std::unique_ptr<WordModel> model, LoadModel(file["model"]));
  const Vocabulary& vocabulary = model->vocabulary();
  ASSIGN_OR_RETURN(Normalizer normalizer, Normalizer::FromJson(file["normalizer"]));
  ASSIGN_OR_RETURN(PreTokenizer pre_tokenizer, PreTokenizer::FromJson(file["pre_tokenizer"]));
  ASSIGN_OR_RETURN(const std::vector<AddedToken> added,
                   ReadAddedTokens(file["added_tokens"], vocabulary, normalizer));
  ASSIGN_OR_RETURN(DecoderRules rules, DecoderRules::FromJson(file["decoder"]));
  DecodeTable decode_table(std::move(rules), vocabulary, added);
  ASSIGN_OR_RETURN(PostProcessor post_processor,
                   PostProcessor::FromJson(file["post_processor"], decode_table.size()));
  ASSIGN_OR_RETURN(const std::optional<int32_t> eos_id, LoadEos(folder, vocabulary, added));
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::make_unique<Stages>(Stages{
      .raw_tokens = AddedTokenFinder(added, /*normalized=*/false),
      .normalizer = std::move(normalizer),
      .normalized_tokens = AddedTokenFinder(added, /*normalized=*/true),
      .pre_tokenizer = std::move(pre_tokenizer),
      .model = std::move(model),
      .post_processor = std::move(post_processor),
      .decode_table = std::move(decode_table),
      .eos_id = eos_id,
  })));
}

Tokenizer::Tokenizer(std::unique_ptr<const Stages> stages) : stages_(std::move(stages)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       const EncodeOptions& options) const {
  if (const size_t valid = ValidUtf8Prefix(text); valid < text.size()) {
    return Invalid("the text is not valid UTF-8 at byte ", valid);
  }
  const Stages& stages = *stages_;
  Encoding encoding{options};
  const auto add_special = [&](const std::vector<int32_t>& ids) {
    if (options.add_special_tokens) encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    return encoding.Check();
  };
  const auto on_token = [&](int32_t id) {
    encoding.ids.push_back(id);
    return encoding.Check();
  };
  const auto on_word = [&](Piece word) { return stages.model->Encode(word.text, encoding); };
  const auto on_normalized = [&](Piece piece) {
    return stages.pre_tokenizer.Split(piece, on_word);
  };
  const auto on_raw = [&](Piece piece) {
    std::string storage;
    ASSIGN_OR_RETURN(const Piece normalized, stages.normalizer.Apply(piece, storage));
    return stages.normalized_tokens.Split(normalized, on_token, on_normalized);
  };
  RETURN_IF_ERROR(add_special(stages.post_processor.before));
  RETURN_IF_ERROR(stages.raw_tokens.Split({.text = text, .at_start = true}, on_token, on_raw));
  RETURN_IF_ERROR(add_special(stages.post_processor.after));
  return std::move(encoding.ids);
}

std::string Tokenizer::Decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  DecodeStream stream(decode_table(), skip_special_tokens, DecodeStream::Release::kWhenCertain);
  std::string text;
  for (const int32_t id : ids) stream.Push(id, text);
  stream.Finish(text);
  return text;
}

int32_t Tokenizer::size() const { return decode_table().size(); }

std::optional<int32_t> Tokenizer::eos_id() const { return stages_->eos_id; }

std::string_view Tokenizer::TokenBytes(int32_t id) const { return decode_table().Bytes(id); }

const DecodeTable& Tokenizer::decode_table() const { return stages_->decode_table; }

}  // namespace sardine
