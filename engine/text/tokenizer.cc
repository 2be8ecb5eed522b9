#include "engine/text/tokenizer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/files/json.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/decoder.h"
#include "engine/text/normalizer.h"
#include "engine/text/post_processor.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/steps.h"
#include "engine/text/text_encoder.h"
#include "engine/text/tokenizer_class.h"
#include "engine/text/tokenizer_config.h"
#include "engine/text/unigram.h"
#include "engine/text/word_piece.h"
#include "kernels/base/status.h"

namespace sardine {

struct Tokenizer::Stages {
  TextEncoder encoder;
  PostProcessor post_processor;
  DecodeTable decode_table;
  std::optional<int32_t> eos_id;
  TokenizerConfig::Names named_tokens;
  bool truncate_left;
};

namespace {

// The oldest files give no type, and are known by their fields.
absl::StatusOr<std::string> ModelType(const Json& model) {
  if (!model.Has("type")) {
    if (model.Has("merges")) return "BPE";
    if (model.Has("max_input_chars_per_word")) return "WordPiece";
    if (model["vocab"].IsArray()) return "Unigram";
  }
  return model["type"].String();
}

absl::StatusOr<std::unique_ptr<WordModel>> LoadModel(const Json& model, const std::string& type,
                                                     const TokenizerConfig& config) {
  if (type == "BPE") return LoadBpe(model);
  if (type == "WordPiece") return LoadWordPiece(model);
  if (type != "Unigram") return UnsupportedValue(model["type"]);
  // A class reads the scores with Python's parser.
  return LoadUnigram(model, /*exact_scores=*/config.rebuilt_as != TokenizerConfig::Class::kOther);
}

std::optional<int32_t> FindToken(std::string_view content, const Vocabulary& vocabulary,
                                 std::span<const AddedToken> added) {
  const auto token = std::ranges::find(added, content, &AddedToken::content);
  return token != added.end() ? token->id : vocabulary.Find(content);
}

// The named tokens, in order of name. As in transformers, these and the listed ones are special
// whatever their own flag says, and one that is only in the vocabulary becomes an added token.
TokenizerConfig::Names AdoptNames(const TokenizerConfig& config, const Vocabulary& vocabulary,
                                  std::vector<AddedToken>& added) {
  TokenizerConfig::Names names = config.named_tokens;
  for (const auto& name : config.default_tokens) {
    if (FindToken(name.second, vocabulary, added)) names.push_back(name);
  }
  std::ranges::sort(names);
  std::set<std::string> special(config.listed_tokens.begin(), config.listed_tokens.end());
  for (const auto& [name, content] : names) special.insert(content);
  for (AddedToken& token : added) token.special |= special.erase(token.content) > 0;
  for (const std::string& content : special) {
    const std::optional<int32_t> id = vocabulary.Find(content);
    if (!id) continue;
    added.push_back({.id = *id, .content = content, .spelling = content, .special = true});
  }
  return names;
}

absl::StatusOr<std::optional<int32_t>> LoadEos(const std::filesystem::path& folder,
                                               const Vocabulary& vocabulary,
                                               std::span<const AddedToken> added) {
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    ASSIGN_OR_RETURN(const Json file, Json::LoadIfPresent(folder / name));
    const Json eos = file["eos_token"];
    if (eos.IsNull()) continue;
    ASSIGN_OR_RETURN(const std::string content, (eos.IsObject() ? eos["content"] : eos).String());
    if (const std::optional<int32_t> id = FindToken(content, vocabulary, added)) return id;
    return Invalid(eos.Where(), " ", Quote(content), " is not a token in tokenizer.json");
  }
  return std::nullopt;
}

using Ids = std::vector<int32_t>;

absl::Status TooLong(const EncodeOptions& options) {
  return absl::OutOfRangeError(Cat("the text has more than ", options.max_tokens, " tokens"));
}

// How many tokens the template leaves for the texts.
absl::StatusOr<int64_t> Room(const PostProcessor::Template& layout, const EncodeOptions& options) {
  const int64_t added =
      options.add_special_tokens
          ? std::ranges::count_if(layout.items, [](int32_t id) { return id >= 0; })
          : 0;
  if (added > options.max_tokens) return TooLong(options);
  return options.max_tokens - added;
}

// The ids of `text`. If there are more than `limit` it is refused, or with `options.truncate` the
// result is some start of them that is longer than `limit`.
absl::StatusOr<Ids> EncodeUpTo(const TextEncoder& encoder, std::string_view text, int64_t limit,
                               const EncodeOptions& options) {
  Encoding encoding{options};
  encoding.options.max_tokens = limit;
  const absl::Status status = encoder.Encode(text, encoding);
  if (!absl::IsOutOfRange(status)) {
    RETURN_IF_ERROR(status);
  } else if (!options.truncate || std::ssize(encoding.ids) <= limit) {
    return TooLong(options);
  }
  return std::move(encoding.ids);
}

void Truncate(Ids& ids, int64_t size, bool left) {
  if (size >= std::ssize(ids)) return;
  if (left) ids.erase(ids.begin(), ids.end() - size);
  ids.resize(size);
}

TokenPair Fill(const PostProcessor::Template& layout, const Ids& first, const Ids& second,
               const EncodeOptions& options) {
  TokenPair result;
  Ids& ids = result.ids;
  ids.reserve(layout.items.size() + first.size() + second.size());
  for (size_t i = 0; i < layout.items.size(); ++i) {
    if (const int32_t item = layout.items[i]; item < 0) {
      const Ids& text = item == PostProcessor::Template::kFirst ? first : second;
      ids.insert(ids.end(), text.begin(), text.end());
    } else if (options.add_special_tokens) {
      ids.push_back(item);
    }
    if (i < layout.type_zero_items) result.second_segment = static_cast<int32_t>(ids.size());
  }
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const Json file, Json::Load(folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(const std::string type, ModelType(file["model"]));
  ASSIGN_OR_RETURN(const TokenizerConfig config, TokenizerConfig::Load(folder, file, type));
  ASSIGN_OR_RETURN(std::unique_ptr<WordModel> model, LoadModel(file["model"], type, config));
  const Vocabulary& vocabulary = model->vocabulary();
  ASSIGN_OR_RETURN(const Json normalizer_json, NormalizerOfClass(config, file));
  ASSIGN_OR_RETURN(Normalizer normalizer, Normalizer::FromJson(normalizer_json));
  ASSIGN_OR_RETURN(const Json pre_tokenizer_json, PreTokenizerOfClass(config, file));
  ASSIGN_OR_RETURN(PreTokenizer pre_tokenizer, PreTokenizer::FromJson(pre_tokenizer_json));

  ASSIGN_OR_RETURN(std::vector<AddedToken> added,
                   ReadAddedTokens(file["added_tokens"], vocabulary, normalizer));
  RETURN_IF_ERROR(
      UpdateAddedTokens(config.json["added_tokens_decoder"], vocabulary, normalizer, added));
  TokenizerConfig::Names names = AdoptNames(config, vocabulary, added);
  const auto id_of = [&](std::string_view name) {
    const auto found = std::ranges::find(names, name, &TokenizerConfig::Names::value_type::first);
    return found == names.end() ? std::nullopt : FindToken(found->second, vocabulary, added);
  };

  ASSIGN_OR_RETURN(DecoderRules rules, DecoderRules::FromJson(file["decoder"]));
  DecodeTable decode_table(std::move(rules), vocabulary, added);
  ASSIGN_OR_RETURN(PostProcessor post_processor,
                   PostProcessor::FromJson(file["post_processor"], decode_table.size()));
  post_processor = PostProcessorOfClass(config, std::move(post_processor), id_of);
  ASSIGN_OR_RETURN(const std::optional<int32_t> eos_id, LoadEos(folder, vocabulary, added));
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::make_unique<Stages>(Stages{
      .encoder =
          TextEncoder(added, std::move(normalizer), std::move(pre_tokenizer), std::move(model)),
      .post_processor = std::move(post_processor),
      .decode_table = std::move(decode_table),
      .eos_id = eos_id,
      .named_tokens = std::move(names),
      .truncate_left = config.truncate_left,
  })));
}

Tokenizer::Tokenizer(std::unique_ptr<const Stages> stages) : stages_(std::move(stages)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       const EncodeOptions& options) const {
  const PostProcessor::Template& layout = stages_->post_processor.single;
  ASSIGN_OR_RETURN(const int64_t room, Room(layout, options));
  const bool left = options.truncate && stages_->truncate_left;
  ASSIGN_OR_RETURN(Ids ids, EncodeUpTo(stages_->encoder, text, left ? INT64_MAX : room, options));
  Truncate(ids, room, left);
  return Fill(layout, ids, {}, options).ids;
}

absl::StatusOr<TokenPair> Tokenizer::EncodePair(std::string_view first, std::string_view second,
                                                const EncodeOptions& options) const {
  if (!options.plain.empty()) return Invalid("a pair of texts cannot have plain ranges");
  const TextEncoder& encoder = stages_->encoder;
  const PostProcessor::Template& layout = stages_->post_processor.pair;
  ASSIGN_OR_RETURN(const int64_t room, Room(layout, options));
  const bool left = options.truncate && stages_->truncate_left;
  const int64_t limit = left ? INT64_MAX : room;
  ASSIGN_OR_RETURN(Ids a, EncodeUpTo(encoder, first, limit, options));
  ASSIGN_OR_RETURN(
      Ids b, EncodeUpTo(encoder, second, options.truncate ? limit : room - std::ssize(a), options));
  if (std::ssize(a) > limit && std::ssize(b) > limit && room % 2 == 1) {
    // The odd token goes to the longer text, so it takes more reading to know which.
    ASSIGN_OR_RETURN(a, EncodeUpTo(encoder, first, INT64_MAX, options));
    ASSIGN_OR_RETURN(b, EncodeUpTo(encoder, second, std::ssize(a), options));
  }
  if (std::ssize(a) + std::ssize(b) > room) {
    Ids& shorter = a.size() > b.size() ? b : a;
    Ids& longer = a.size() > b.size() ? a : b;
    Truncate(shorter, room / 2, left);
    Truncate(longer, room - std::ssize(shorter), left);
  }
  return Fill(layout, a, b, options);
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

const std::vector<std::pair<std::string, std::string>>& Tokenizer::named_tokens() const {
  return stages_->named_tokens;
}

std::string_view Tokenizer::TokenBytes(int32_t id) const { return decode_table().Bytes(id); }

std::string_view Tokenizer::FirstTokenBytes(int32_t id) const {
  return decode_table().FirstBytes(id);
}

std::pair<std::string_view, int64_t> Tokenizer::StrippedStart() const {
  const DecoderRules& rules = decode_table().rules();
  return {rules.strip, rules.strip_count};
}

bool Tokenizer::IsSpecial(int32_t id) const { return decode_table().IsSpecial(id); }

const DecodeTable& Tokenizer::decode_table() const { return stages_->decode_table; }

}  // namespace sardine
