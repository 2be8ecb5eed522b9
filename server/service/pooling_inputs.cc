#include "server/service/pooling_inputs.h"

#include <algorithm>

#include "base/utf8.h"
#include "engine/text/unicode.h"
#include "server/service/checks.h"

namespace sardine::service {
namespace {

// Of all inputs of one request together.
constexpr int64_t kMaxPooledTokens = 1 << 24;
constexpr int64_t kMaxPooledTextBytes = 1 << 26;

// Lowercasing is a step of the tokenizer's there, which special tokens in the text do not reach.
std::string Lowercase(std::string_view text, const text::Tokenizer& tokenizer) {
  std::string lower;
  size_t done = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    for (const auto& [name, token] : tokenizer.named_tokens()) {
      if (token.empty() || !text.substr(at).starts_with(token)) continue;
      lower += text::ToLowercase(text.substr(done, at - done));
      lower += token;
      done = at + token.size();
      at = done - 1;
      break;
    }
  }
  return lower + text::ToLowercase(text.substr(done));
}

}  // namespace

int32_t InputLimit(const engine::ModelInfo& model) {
  return std::min(model.vectors.max_tokens, model.memory.context);
}

absl::StatusOr<std::string_view> PromptOf(const model::VectorConfig& config,
                                          const std::optional<std::string>& name) {
  const auto found = config.prompts.find(name.value_or(config.default_prompt));
  if (found != config.prompts.end()) return std::string_view(found->second);
  if (!name) return std::string_view();
  std::string known;
  for (const auto& [other, prompt] : config.prompts) {
    known += Cat(known.empty() ? "" : ", ", Quote(other));
  }
  return InvalidField(Field("prompt_name"), " is ", Quote(*name), ", and the model has ",
                      known.empty() ? "no prompts" : Cat("only ", known));
}

absl::Status CheckTextBytes(const Field& at_fault, int64_t bytes) {
  if (bytes <= kMaxPooledTextBytes) return absl::OkStatus();
  return Blame(at_fault, Invalid("the request has ", bytes,
                                 " bytes of text, with a query or a prompt counted for ",
                                 "each input; the limit is ", kMaxPooledTextBytes));
}

absl::StatusOr<Demand> DemandOfInputs(std::string_view job, std::span<const Input> inputs,
                                      std::string_view prompt) {
  const Field field("inputs");
  RETURN_IF_ERROR(CheckInputCount(field, inputs.size()));
  Demand demand = {.job = job, .sequences = static_cast<int32_t>(inputs.size()), .places = 1};
  int64_t text_bytes = 0;
  for (const Input& input : inputs) {
    if (std::holds_alternative<std::string>(input))
      text_bytes += std::ssize(prompt) + BytesOf(input);
    demand.input_bytes += int64_t{sizeof(input)} + BytesOf(input);
  }
  RETURN_IF_ERROR(CheckTextBytes(field, text_bytes));
  return demand;
}

absl::StatusOr<std::optional<int32_t>> CutLength(std::optional<bool> truncate,
                                                 std::optional<int64_t> truncate_prompt_tokens,
                                                 const engine::ModelInfo& model) {
  const int32_t limit = InputLimit(model);
  if (!truncate_prompt_tokens) {
    return truncate.value_or(model.policy.auto_truncate) ? std::optional(limit) : std::nullopt;
  }
  const int64_t length = *truncate_prompt_tokens == -1 ? limit : *truncate_prompt_tokens;
  if (length >= 1 && length <= limit) return static_cast<int32_t>(length);
  return InvalidField(Field("truncate_prompt_tokens"),
                      " must be -1, or from 1 to the model's limit of ", limit, ", not ", length);
}

PoolingInputs::PoolingInputs(const Call& call, Field field, std::optional<int32_t> cut)
    : model_(call.context().model),
      cancelled_(call.ended()),
      field_(std::move(field)),
      limit_(cut.value_or(InputLimit(model_.info))),
      truncate_(cut.has_value()) {}

std::string PoolingInputs::TextOf(std::string_view prompt, std::string_view text) const {
  std::string whole = Cat(prompt, text);
  // What is not UTF-8 is for the tokenizer to refuse.
  const bool lower = model_.info.vectors.lowercase && IsValidUtf8(whole);
  return lower ? Lowercase(whole, model_.tokenizer) : whole;
}

absl::Status PoolingInputs::AddInput(std::string_view prompt, const Input& input) {
  const auto* text = std::get_if<std::string>(&input);
  if (text == nullptr) return AddIds(std::get<std::vector<int64_t>>(input));
  absl::StatusOr<std::vector<int32_t>> ids =
      model_.tokenizer.Encode(TextOf(prompt, *text), Options());
  return ids.ok() ? Add({*std::move(ids)}) : NotEncoded(ids.status());
}

// A cut keeps the template's own end, which is what asks for the verdict.
absl::Status PoolingInputs::AddAsChat(std::string_view prompt, std::string_view query,
                                      std::string_view document) {
  chat::Chat chat = {.add_generation_prompt = false};
  if (!prompt.empty()) chat.messages.push_back({"system", std::string(prompt)});
  chat.messages.push_back({"query", TextOf("", query)});
  chat.messages.push_back({"document", TextOf("", document)});
  const absl::StatusOr<chat::Prompt> text = model_.chat->Render(chat, &cancelled_);
  if (!text.ok()) return InField(Current(), text.status());
  const int64_t most = truncate_ ? kMaxPooledTokens : CountingLimit(limit_);
  absl::StatusOr<std::vector<int32_t>> ids = model_.chat->Tokenize(*text, most, &cancelled_);
  if (!ids.ok()) return NotEncoded(ids.status());
  if (truncate_ && std::ssize(*ids) > limit_) {
    const size_t typed = text->typed.empty() ? 0 : text->typed.back().end;
    const absl::StatusOr<std::vector<int32_t>> end =
        model_.chat->Tokenize({text->text.substr(typed)}, limit_ - 1, &cancelled_);
    if (!end.ok()) return NotEncoded(end.status());
    ids->resize(limit_ - end->size());
    ids->insert(ids->end(), end->begin(), end->end());
  }
  return Add({*std::move(ids)});
}

absl::Status PoolingInputs::AddPair(std::string_view prompt, std::string_view query,
                                    std::string_view document) {
  pairs_ = true;
  if (model_.info.vectors.pairs_by_template) return AddAsChat(prompt, query, document);
  absl::StatusOr<text::TokenPair> pair =
      model_.tokenizer.EncodePair(TextOf(prompt, query), TextOf("", document), Options());
  if (!pair.ok()) return NotEncoded(pair.status());
  const bool typed = model_.info.config.segments > 1 && model_.tokenizer.gives_token_types();
  return Add({std::move(pair->ids), typed ? pair->second_segment : scheduler::kNowhere});
}

absl::Status PoolingInputs::AddIds(std::span<const int64_t> ids) {
  if (std::ssize(ids) > limit_) {
    if (!truncate_) return PastLimit(Cat(ids.size()));
    ids = ids.first(limit_);
  }
  ASSIGN_OR_RETURN(std::vector<int32_t> checked, CheckTokenIds(Current().Member("ids"), ids, limit_,
                                                               model_.info.config.vocabulary));
  return Add({std::move(checked)});
}

text::EncodeOptions PoolingInputs::Options() const {
  return {.max_tokens = truncate_ ? limit_ : CountingLimit(limit_),
          .cancelled = &cancelled_,
          .truncate = truncate_};
}

absl::Status PoolingInputs::PastLimit(std::string_view count) const {
  return TooLong("input is too long: ", Current(), pairs_ ? " with the query" : "", " has ", count,
                 " tokens, and ", Field("max_input_tokens"), " is ", limit_, "; set ",
                 Field("truncate"), " to cut it, or serve with --auto-truncate");
}

absl::Status PoolingInputs::NotEncoded(const absl::Status& why) const {
  if (!absl::IsOutOfRange(why)) return InField(Current(), why);
  if (truncate_) return InvalidField(Current(), " cannot be cut to ", limit_, " tokens");
  return PastLimit(Cat("more than ", CountingLimit(limit_)));
}

absl::Status PoolingInputs::Add(engine::EngineInput input) {
  const int64_t length = std::ssize(input.tokens);
  if (length == 0) return NoTokens(Current());
  if (length > limit_) return PastLimit(Cat(length));
  RETURN_IF_ERROR(CheckEmbedded(Current(), input.tokens, model_));
  const int32_t padding = model_.info.vectors.padding_id;
  while (input.tokens.size() > 1 && input.tokens.back() == padding) input.tokens.pop_back();
  tokens_ += length;
  if (tokens_ > kMaxPooledTokens) {
    return InvalidField("with ", Current(), " the request has more tokens than the limit of ",
                        kMaxPooledTokens);
  }
  inputs_.push_back(std::move(input));
  return absl::OkStatus();
}

}  // namespace sardine::service
