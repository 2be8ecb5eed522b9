#include "engine/text/tokenizer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/class_stages.h"
#include "engine/text/decoder.h"
#include "engine/text/normalizer.h"
#include "engine/text/post_processor.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/steps.h"
#include "engine/text/template_files.h"
#include "engine/text/text_encoder.h"
#include "engine/text/tokenizer_config.h"
#include "engine/text/unicode.h"
#include "engine/text/unigram.h"
#include "engine/text/word_piece.h"

namespace sardine::text {

struct Tokenizer::Stages {
  TextEncoder encoder;
  PostProcessor post_processor;
  DecodeTable decode_table;
  std::optional<int32_t> eos_id;
  std::optional<int32_t> fill_id;  // Around which Code Llama's class would rearrange a text.
  TokenizerConfig::Names named_tokens;
  bool truncate_left;
  bool token_types;
  bool clean_up_spaces;
};

namespace {

absl::StatusOr<std::unique_ptr<WordModel>> LoadWordModel(const TokenizerConfig& config,
                                                         const Json& settings) {
  const Json model = config.file["model"];
  ASSIGN_OR_RETURN(const std::string type, WordModelType(model));
  if (type == "BPE") return LoadBpe(model, settings, config.merge_scores);
  if (type == "WordPiece") return LoadWordPiece(model, settings);
  if (type != "Unigram") return UnsupportedValue(model["type"]);
  // A class reads the scores with Python's parser.
  return LoadUnigram(model, settings,
                     /*exact_scores=*/config.chosen.kind != TokenizerClass::Kind::kPlain);
}

std::optional<int32_t> FindToken(std::string_view content, const Vocabulary& vocabulary,
                                 std::span<const AddedToken> added) {
  const auto token = std::ranges::find(added, content, &AddedToken::content);
  return token != added.end() ? token->id : vocabulary.Find(content);
}

// In the order of transformers, which decides the ids of those that no file numbers.
absl::StatusOr<std::vector<AddedToken>> GatherAddedTokens(const TokenizerConfig& config,
                                                          const Vocabulary& vocabulary,
                                                          const Normalizer& normalizer) {
  ASSIGN_OR_RETURN(std::vector<AddedToken> in_file,
                   ReadAddedTokens(config.file["added_tokens"], vocabulary, normalizer));
  if (config.chosen.kind != TokenizerClass::Kind::kPlain) in_file.clear();
  AddedTokenList list(std::move(in_file), vocabulary, normalizer);
  for (const AddedToken& token : config.added_tokens) RETURN_IF_ERROR(list.Put(token));
  // The model could never write it, so replies would not end.
  if (const Json& eos = config.eos; !eos.IsNull()) {
    ASSIGN_OR_RETURN(const AddedToken token, AddedToken::FromJson(eos, /*special=*/true));
    if (!FindToken(token.content, vocabulary, list.tokens())) {
      return Invalid(eos.Where(), " ", Quote(token.content), " is not a token of the tokenizer");
    }
  }
  for (const AddedToken& token : config.special_tokens) {
    if (config.chosen.kind == TokenizerClass::Kind::kQwen2) {  // It takes their flags away.
      RETURN_IF_ERROR(list.Put({.content = token.content, .special = true}));
    } else if (AddedToken* known = list.Find(token.content)) {
      known->special = true;
    } else {
      RETURN_IF_ERROR(list.Put(token));
    }
  }
  return std::move(list.tokens());
}

// Control tokens are the special ones. A model may ask for more: those that it lists, or else those
// that its chat templates write.
absl::Status MarkControlTokens(absl::FunctionRef<TemplateSources()> templates, const Json& config,
                               std::vector<AddedToken>& added) {
  for (AddedToken& token : added) token.control = token.special;
  ASSIGN_OR_RETURN(const bool more, config["sanitize_control_tokens"].BoolOr(false));
  if (!more) return absl::OkStatus();
  std::set<std::string> wanted;
  const Json listed = config["chat_control_tokens"];
  RETURN_IF_ERROR(listed.ForEach([&](const Json& entry) {
    ASSIGN_OR_RETURN(std::string content, entry.String());
    wanted.insert(std::move(content));
    return absl::OkStatus();
  }));
  std::vector<AddedToken> by_index;
  for (size_t i = 0; i < added.size(); ++i) {
    added[i].control |= wanted.contains(added[i].content);
    if (StripLeadingSpace(added[i].content).empty()) continue;
    by_index.push_back({.id = static_cast<int32_t>(i), .spelling = added[i].content});
  }
  if (!listed.IsNull()) return absl::OkStatus();
  const TemplateSources sources = templates();
  const auto mark = [&](int32_t index) {
    added[index].control = true;
    return absl::OkStatus();
  };
  return AddedTokenFinder(by_index, /*normalized=*/false)
      .Split({Cat(sources.usual, sources.for_tools)}, {}, mark,
             [](Piece) { return absl::OkStatus(); });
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
  ASSIGN_OR_RETURN(const TokenizerConfig config, TokenizerConfig::Load(folder));
  return Build(config, [&] { return TemplateSources::Read(folder).value_or(TemplateSources()); });
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Build(
    const TokenizerConfig& config, absl::FunctionRef<TemplateSources()> templates) {
  ASSIGN_OR_RETURN(const ClassStages stages, ClassStages::Of(config));
  ASSIGN_OR_RETURN(std::unique_ptr<WordModel> model, LoadWordModel(config, stages.model));
  const Vocabulary& vocabulary = model->vocabulary();
  ASSIGN_OR_RETURN(Normalizer normalizer, Normalizer::FromJson(stages.normalizer));
  ASSIGN_OR_RETURN(PreTokenizer pre_tokenizer, PreTokenizer::FromJson(stages.pre_tokenizer));
  ASSIGN_OR_RETURN(std::vector<AddedToken> added,
                   GatherAddedTokens(config, vocabulary, normalizer));
  RETURN_IF_ERROR(MarkControlTokens(templates, config.json, added));
  const auto id_of = [&](std::string_view name) {
    const std::optional<std::string_view> content = config.Named(name);
    return content ? FindToken(*content, vocabulary, added) : std::nullopt;
  };

  ASSIGN_OR_RETURN(DecoderRules rules, DecoderRules::FromJson(stages.decoder));
  DecodeTable decode_table(std::move(rules), vocabulary, added);
  ASSIGN_OR_RETURN(PostProcessor post_processor,
                   PostProcessorOfClass(config, decode_table.size(), id_of));
  std::optional<int32_t> eos_id;
  if (const absl::StatusOr<AddedToken> eos = AddedToken::FromJson(config.eos, true); eos.ok()) {
    eos_id = FindToken(eos->content, vocabulary, added);
  }
  const bool infills = config.chosen.kind == TokenizerClass::Kind::kCodeLlama;
  const std::optional<int32_t> fill_id = infills ? id_of("fill_token") : std::nullopt;
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::make_unique<Stages>(Stages{
      .encoder =
          TextEncoder(added, std::move(normalizer), std::move(pre_tokenizer), std::move(model)),
      .post_processor = std::move(post_processor),
      .decode_table = std::move(decode_table),
      .eos_id = eos_id,
      .fill_id = fill_id,
      .named_tokens = config.named_tokens,
      .truncate_left = config.truncate_left,
      .token_types = config.token_types,
      .clean_up_spaces = config.clean_up_spaces,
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
  if (const auto fill = stages_->fill_id; fill && std::ranges::count(ids, *fill) > 0) {
    return Invalid("infilling with the fill_token ", Quote(TokenBytes(*fill)), " is not supported");
  }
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
  if (!cleans_up_spaces()) return text;
  for (const std::string_view gap :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = ReplaceAll(text, gap, ReplaceAll(gap, " ", ""));
  }
  return text;
}

bool Tokenizer::cleans_up_spaces() const { return stages_->clean_up_spaces; }

bool Tokenizer::gives_token_types() const { return stages_->token_types; }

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

}  // namespace sardine::text
