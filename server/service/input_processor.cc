#include "server/service/input_processor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/json_writer.h"
#include "base/status.h"
#include "server/tools/render_chat.h"
#include "server/tools/thinking_switch.h"

namespace sardine::service {
namespace {

constexpr int64_t kMaxStopBytes = 1024;
constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();

absl::Status SetFloat(const Field& field, std::optional<float> value, kernels::Bounds bounds,
                      float& out) {
  if (!value) return absl::OkStatus();
  if (std::isnan(*value) || *value < static_cast<float>(bounds.min) || *value > bounds.max) {
    return InvalidField(field, " must be from ", bounds.min, " to ", bounds.max, ", not ", *value);
  }
  out = *value;
  return absl::OkStatus();
}

absl::Status ResolveSampling(const GenerateRequest& r, int32_t vocabulary,
                             kernels::SamplingParams& p) {
  RETURN_IF_ERROR(
      SetFloat(Field("temperature"), r.temperature, kernels::kTemperatureBounds, p.temperature));
  RETURN_IF_ERROR(SetFloat(Field("top_p"), r.top_p, kernels::kShareBounds, p.top_p));
  RETURN_IF_ERROR(SetInt(Field("top_k"), r.top_k, -1, kMaxInt, p.top_k));
  RETURN_IF_ERROR(SetFloat(Field("min_p"), r.min_p, kernels::kShareBounds, p.min_p));
  RETURN_IF_ERROR(SetFloat(Field("repetition_penalty"), r.repetition_penalty,
                           kernels::kRepetitionBounds, p.repetition_penalty));
  RETURN_IF_ERROR(SetFloat(Field("frequency_penalty"), r.frequency_penalty, kernels::kPenaltyBounds,
                           p.frequency_penalty));
  RETURN_IF_ERROR(SetFloat(Field("presence_penalty"), r.presence_penalty, kernels::kPenaltyBounds,
                           p.presence_penalty));
  RETURN_IF_ERROR(
      SetInt(Field("logprobs"), r.logprobs, 0, kernels::kMaxTopLogprobs, p.top_logprobs));
  RETURN_IF_ERROR(
      CheckCount(Field("logit_bias"), r.logit_bias.size(), kMaxListedTokens, "entries"));
  for (const auto& [id, bias] : r.logit_bias) {
    auto& entry = p.logit_bias.emplace_back();
    if (id < 0 || id >= vocabulary) {
      return InvalidField("a key of ", Field("logit_bias"), " must be from 0 to ", vocabulary - 1,
                          ", not ", id);
    }
    entry.first = static_cast<int32_t>(id);
    RETURN_IF_ERROR(SetFloat(Field("logit_bias")[id], bias, kernels::kBiasBounds, entry.second));
  }
  return absl::OkStatus();
}

absl::Status ResolveStops(const GenerateRequest& request, const engine::ModelInfo& model,
                          kernels::SamplingParams& params) {
  RETURN_IF_ERROR(CheckCount(Field("stop"), request.stop.size(), kMaxStops, "strings"));
  for (int64_t i = 0; i < std::ssize(request.stop); ++i) {
    RETURN_IF_ERROR(CheckCount(Field("stop")[i], request.stop[i].size(), kMaxStopBytes, "bytes"));
  }
  ASSIGN_OR_RETURN(params.stop_ids, CheckTokenIds(Field("stop_token_ids"), request.stop_token_ids,
                                                  kMaxListedTokens, model.config.vocabulary));
  if (!request.ignore_eos) {
    const std::vector<int32_t>& eos = model.generation.eos_ids;
    params.stop_ids.insert(params.stop_ids.end(), eos.begin(), eos.end());
  }
  return absl::OkStatus();
}

absl::Status WithOverflow(Overflow overflow, const absl::Status& status) {
  ErrorDetails details = DetailsOf(status);
  details.kind = ErrorKind::kContextLength;
  details.overflow = overflow;
  return details.ToStatus(status.code());
}

// Without `exact`, counting stopped at `tokens`.
absl::Status PromptTooLong(const Field& field, int64_t tokens, int32_t context, bool exact = true) {
  return WithOverflow(
      {tokens, context - 1},
      InvalidField("prompt is too long: ", field, " has ",
                   exact ? Cat(tokens) : Cat("more than ", tokens - 1),
                   " tokens, and max_model_len is ", context, ", the output included"));
}

int64_t FewestTokens(const GenerateRequest& request) {
  return request.echo || request.prompt_logprobs ? 0 : 1;
}

// How many of a prompt's last tokens are kept. None if it is not to be cut.
absl::StatusOr<std::optional<int64_t>> KeptTokens(const GenerateRequest& request, int32_t context) {
  const std::optional<int64_t> kept = request.truncate_prompt_tokens;
  if (!kept || (*kept >= 1 && *kept <= context)) return kept;
  if (*kept != -1) {
    return InvalidField(Field("truncate_prompt_tokens"),
                        " must be -1, or from 1 to the max_model_len of ", context, ", not ",
                        *kept);
  }
  const int64_t usual = request.default_max_tokens.value_or(request.min_tokens);
  const int64_t output = request.max_tokens.value_or(std::max<int64_t>(usual, 1));
  return context - std::clamp<int64_t>(output, 0, context - 1);
}

// The chat's own arguments win, and so does any other way in which it says how to think.
absl::StatusOr<chat::Chat> WithDefaultArguments(chat::Chat chat, const Json& defaults) {
  JsonWriter json;
  json.BeginObject();
  RETURN_IF_ERROR(defaults.ForEachMember([&](const std::string& name, const Json& value) {
    const bool is_switch = name == "enable_thinking" || name == "thinking";
    const bool overruled =
        (is_switch && (chat.thinks || chat.reasoning_effort)) ||
        (name == "reasoning_effort" && (chat.reasoning_effort || chat.thinks == false));
    if (!overruled) json.Key(name).Value(value);
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(chat.arguments,
                   Json::Parse(json.MembersOf(chat.arguments).EndObject().Take(), "arguments"));
  return chat;
}

Field InputField(const GenerateRequest::Input& input) {
  if (std::holds_alternative<chat::Chat>(input)) return Field("chat");
  return Field(std::holds_alternative<std::string>(input) ? "prompt" : "prompt_token_ids");
}

absl::StatusOr<EncodedInput> Plain(absl::StatusOr<std::vector<int32_t>> ids) {
  RETURN_IF_ERROR(ids.status());
  return EncodedInput{*std::move(ids)};
}

absl::StatusOr<EncodedInput> TokensOf(const GenerateRequest& request,
                                      const GenerateRequest::Input& input, const ServedModel& model,
                                      const tools::ChatSyntax& syntax,
                                      const std::atomic<bool>& cancelled) {
  const Field field = InputField(input);
  const int32_t context = model.info.memory.context;
  const bool cuts = request.truncate_prompt_tokens.has_value();
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input)) {
    if (!cuts && std::ssize(*ids) > context) return PromptTooLong(field, std::ssize(*ids), context);
    return Plain(CheckTokenIds(field, *ids, kMaxInt, model.info.config.vocabulary));
  }
  const int64_t limit = std::max(CountingLimit(context), cuts ? kMaxTokenizeTokens : 0);
  const auto* text = std::get_if<std::string>(&input);
  absl::StatusOr<EncodedInput> tokens =
      text != nullptr
          ? Plain(model.tokenizer.Encode(*text, {request.add_special_tokens, limit, &cancelled}))
          : EncodeChat(model, syntax, std::get<chat::Chat>(input), limit, cancelled);
  if (absl::IsOutOfRange(tokens.status())) {
    return PromptTooLong(field, limit + 1, context, /*exact=*/false);
  }
  RETURN_IF_ERROR(text != nullptr ? InField(field, tokens.status()) : tokens.status());
  RETURN_IF_ERROR(CheckEmbedded(field, tokens->ids, model));
  return tokens;
}

// After a prompt of `length` tokens, which fits the context.
absl::StatusOr<int32_t> MaxTokensOf(const GenerateRequest& request, const engine::ModelInfo& model,
                                    int64_t length) {
  const int32_t context = model.memory.context;
  const int64_t room = context - length;
  if (!request.max_tokens) {
    int64_t usual = model.generation.MaxTokensAfter(length).value_or(room);
    if (request.default_max_tokens && *request.default_max_tokens <= room)
      usual = *request.default_max_tokens;
    return static_cast<int32_t>(std::min(room, std::max(usual, request.min_tokens)));
  }
  const int64_t max_tokens = *request.max_tokens;
  const int64_t fewest = FewestTokens(request);
  if (request.clamp_max_tokens && max_tokens > room) return static_cast<int32_t>(room);
  if (max_tokens >= fewest && max_tokens <= room) return static_cast<int32_t>(max_tokens);
  absl::Status status = InvalidField(Field("max_tokens"), " must be from ", fewest, " to ", room,
                                     ", not ", max_tokens, ": max_model_len is ", context,
                                     ", and the prompt has ", length, " tokens");
  if (max_tokens < fewest || max_tokens >= context) return status;
  // A shorter conversation would do. Some clients know that only by these words.
  return WithOverflow({length, context - max_tokens}, Annotate(status, "prompt is too long"));
}

}  // namespace

absl::StatusOr<engine::EngineRequest> ResolveSettings(const GenerateRequest& request,
                                                      const engine::ModelInfo& model,
                                                      uint64_t seed) {
  if (std::holds_alternative<std::monostate>(request.input)) {
    return Invalid("the request needs an input: prompt, tokens or chat");
  }
  kernels::SamplingParams params = model.generation.sampling;
  params.seed = request.seed.value_or(seed);
  params.processed_logprobs = model.policy.processed_logprobs;
  RETURN_IF_ERROR(ResolveSampling(request, model.config.vocabulary, params));
  RETURN_IF_ERROR(ResolveStops(request, model, params));

  engine::EngineRequest resolved = {
      .sampling = std::make_shared<kernels::SamplingParams>(std::move(params))};
  RETURN_IF_ERROR(SetInt(Field("n"), request.n, 1, engine::kMaxChoices, resolved.choices));
  RETURN_IF_ERROR(SetPriority(request.priority, resolved));
  RETURN_IF_ERROR(KeptTokens(request, model.memory.context).status());
  if (const int64_t budget = request.max_thinking_tokens.value_or(0); budget < 0) {
    return InvalidField(Field("max_thinking_tokens"), " must be at least 0, not ", budget);
  }
  kernels::SamplingParams scoring = {.temperature = 0,
                                     .ranks = request.prompt_logprobs.has_value()};
  RETURN_IF_ERROR(SetInt(Field("prompt_logprobs"), request.prompt_logprobs, 0,
                         kernels::kMaxTopLogprobs, scoring.top_logprobs));
  if (request.echo) {
    scoring.top_logprobs = std::max(scoring.top_logprobs, resolved.sampling->top_logprobs);
  }
  if (scoring.top_logprobs < 0) return resolved;
  resolved.first_scored = 1;
  resolved.scoring = std::make_shared<kernels::SamplingParams>(std::move(scoring));
  return resolved;
}

absl::StatusOr<std::shared_ptr<const kernels::TokenMask>> ResolveAllowedTokens(
    const GenerateRequest& request, const kernels::SamplingParams& sampling, int32_t vocabulary) {
  if (!request.allowed_token_ids) return nullptr;
  const Field field("allowed_token_ids");
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids,
                   CheckTokenIds(field, *request.allowed_token_ids, kMaxAllowedTokens, vocabulary));
  if (ids.empty()) return InvalidField(field, " is empty; it needs at least 1 entry");
  kernels::TokenMask mask(std::ranges::max(ids) / 32 + 1);
  for (const int32_t id : ids) mask[id / 32] |= 1U << (id % 32);
  if (request.min_tokens > 0) {
    kernels::TokenMask others = mask;
    for (const int32_t id : sampling.stop_ids) {
      if (kernels::Allows(others, id)) others[id / 32] ^= 1U << (id % 32);
    }
    if (std::ranges::max(others) == 0) {
      return InvalidField(field, " has only tokens that end a choice, and ", Field("min_tokens"),
                          " is ", request.min_tokens);
    }
  }
  return std::make_shared<const kernels::TokenMask>(std::move(mask));
}

absl::StatusOr<ResolvedInput> ResolveInput(const GenerateRequest& request,
                                           const GenerateRequest::Input& input,
                                           const ServedModel& model,
                                           const tools::ChatSyntax& syntax,
                                           const std::atomic<bool>& cancelled,
                                           engine::EngineRequest& resolved) {
  ASSIGN_OR_RETURN(EncodedInput encoded, TokensOf(request, input, model, syntax, cancelled));
  const int32_t context = model.info.memory.context;
  ASSIGN_OR_RETURN(const std::optional<int64_t> kept, KeptTokens(request, context));
  const bool cut = kept && std::ssize(encoded.ids) > *kept;
  const int64_t dropped = cut ? encoded.pictures.DropStart(std::ssize(encoded.ids) - *kept) : 0;
  resolved.prompt =
      cut ? std::vector(encoded.ids.begin() + dropped, encoded.ids.end()) : std::move(encoded.ids);
  const int64_t length = std::ssize(resolved.prompt);

  if (length == 0) return NoTokens(InputField(input));
  if (length + (request.max_tokens == 0 ? FewestTokens(request) : 1) > context) {
    return PromptTooLong(InputField(input), length, context);
  }
  ASSIGN_OR_RETURN(resolved.max_tokens, MaxTokensOf(request, model.info, length));
  RETURN_IF_ERROR(
      SetInt(Field("min_tokens"), request.min_tokens, 0, resolved.max_tokens, resolved.min_tokens));
  return ResolvedInput{std::move(encoded.start), cut, std::move(encoded.pictures)};
}

absl::StatusOr<EncodedInput> EncodeChat(const ServedModel& model, const tools::ChatSyntax& usual,
                                        const chat::Chat& chat, int64_t max_tokens,
                                        const std::atomic<bool>& cancelled) {
  if (chat.messages.empty()) {
    return InvalidField(Field("messages"), " is empty; it needs at least 1 entry");
  }
  if (model.chat == nullptr) return absl::FailedPreconditionError("the model has no chat template");
  const tools::ChatSyntax& syntax = usual.For(chat);
  const chat::ChatTemplate& chat_template =
      &syntax == &usual ? *model.chat : *model.chat->for_images();
  chat::Chat whole = chat;
  // What the request says of thinking goes before the operator's defaults.
  RETURN_IF_ERROR(tools::SetThinkingSwitch(syntax.traits, whole));
  if (const Json& defaults = model.info.policy.template_arguments; defaults.size() > 0) {
    ASSIGN_OR_RETURN(whole, WithDefaultArguments(whole, defaults));
  }
  const vision::Processor* processor = model.info.pictures;
  const std::string placeholder = processor != nullptr ? processor->placeholder() : "";
  ASSIGN_OR_RETURN(chat::Prompt prompt, tools::RenderChat(chat_template, syntax, std::move(whole),
                                                          &cancelled, placeholder));
  EncodedInput encoded = {.start = syntax.StartAfter(chat, prompt)};
  if (processor == nullptr || prompt.images.empty()) {
    ASSIGN_OR_RETURN(encoded.ids, model.chat->Tokenize(prompt, max_tokens, &cancelled));
    return encoded;
  }
  ASSIGN_OR_RETURN(std::vector<vision::Picture> pictures,
                   images::Expand(*processor, model.images, max_tokens, prompt));
  ASSIGN_OR_RETURN(encoded.ids, model.chat->Tokenize(prompt, max_tokens, &cancelled));
  ASSIGN_OR_RETURN(encoded.pictures,
                   images::Locate(std::move(pictures), encoded.ids, processor->token()));
  return encoded;
}

}  // namespace sardine::service
