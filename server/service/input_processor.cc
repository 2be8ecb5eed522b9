#include "server/service/input_processor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/status.h"
#include "server/tools/render_chat.h"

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

absl::Status PromptTooLong(const Field& field, std::string_view count, int32_t context) {
  return TooLong("prompt is too long: ", field, " has ", count, " tokens, and max_model_len is ",
                 context, ", the output included");
}

Field InputField(const GenerateRequest::Input& input) {
  if (std::holds_alternative<chat::Chat>(input)) return Field("chat");
  return Field(std::holds_alternative<std::string>(input) ? "prompt" : "prompt_token_ids");
}

absl::StatusOr<EncodedInput> Plain(absl::StatusOr<std::vector<int32_t>> ids) {
  RETURN_IF_ERROR(ids.status());
  return EncodedInput{*std::move(ids)};
}

absl::StatusOr<EncodedInput> TokensOf(const GenerateRequest::Input& input, bool add_special_tokens,
                                      const ServedModel& model, const tools::ChatSyntax& syntax,
                                      const std::atomic<bool>& cancelled) {
  const Field field = InputField(input);
  const int32_t context = model.info.memory.context;
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input)) {
    if (std::ssize(*ids) > context) return PromptTooLong(field, Cat(ids->size()), context);
    return Plain(CheckTokenIds(field, *ids, kMaxInt, model.info.config.vocabulary));
  }
  const int64_t limit = CountingLimit(context);
  const auto* text = std::get_if<std::string>(&input);
  absl::StatusOr<EncodedInput> tokens =
      text != nullptr
          ? Plain(model.tokenizer.Encode(*text, {add_special_tokens, limit, &cancelled}))
          : EncodeChat(model, syntax, std::get<chat::Chat>(input), limit, cancelled);
  if (absl::IsOutOfRange(tokens.status())) {
    return PromptTooLong(field, Cat("more than ", limit), context);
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
  const int64_t fewest = request.echo ? 0 : 1;
  if (max_tokens >= fewest && max_tokens <= room) return static_cast<int32_t>(max_tokens);
  absl::Status status = InvalidField(Field("max_tokens"), " must be from ", fewest, " to ", room,
                                     ", not ", max_tokens, ": max_model_len is ", context,
                                     ", and the prompt has ", length, " tokens");
  if (max_tokens < fewest || max_tokens >= context) return status;
  // A shorter conversation would do. Some clients know that only by these words.
  return WithKind(ErrorKind::kContextLength, Annotate(status, "prompt is too long"));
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
  RETURN_IF_ERROR(ResolveSampling(request, model.config.vocabulary, params));
  RETURN_IF_ERROR(ResolveStops(request, model, params));

  engine::EngineRequest resolved = {
      .sampling = std::make_shared<kernels::SamplingParams>(std::move(params))};
  RETURN_IF_ERROR(SetInt(Field("n"), request.n, 1, engine::kMaxChoices, resolved.choices));
  RETURN_IF_ERROR(SetPriority(request.priority, resolved));
  if (request.echo && request.logprobs) resolved.first_scored = 1;
  return resolved;
}

absl::StatusOr<tools::ReplyStart> ResolveInput(const GenerateRequest& request,
                                               const GenerateRequest::Input& input,
                                               const ServedModel& model,
                                               const tools::ChatSyntax& syntax,
                                               const std::atomic<bool>& cancelled,
                                               engine::EngineRequest& resolved) {
  ASSIGN_OR_RETURN(EncodedInput encoded,
                   TokensOf(input, request.add_special_tokens, model, syntax, cancelled));
  resolved.prompt = std::move(encoded.ids);
  const int32_t context = model.info.memory.context;
  const int64_t length = std::ssize(resolved.prompt);

  if (length == 0) return NoTokens(InputField(input));
  if (length + (request.echo && request.max_tokens == 0 ? 0 : 1) > context) {
    return PromptTooLong(InputField(input), Cat(length), context);
  }
  ASSIGN_OR_RETURN(resolved.max_tokens, MaxTokensOf(request, model.info, length));
  RETURN_IF_ERROR(
      SetInt(Field("min_tokens"), request.min_tokens, 0, resolved.max_tokens, resolved.min_tokens));
  return encoded.start;
}

absl::StatusOr<EncodedInput> EncodeChat(const ServedModel& model, const tools::ChatSyntax& syntax,
                                        const chat::Chat& chat, int64_t max_tokens,
                                        const std::atomic<bool>& cancelled) {
  if (chat.messages.empty()) {
    return InvalidField(Field("messages"), " is empty; it needs at least 1 entry");
  }
  if (model.chat == nullptr) return absl::FailedPreconditionError("the model has no chat template");
  ASSIGN_OR_RETURN(const chat::Prompt prompt,
                   tools::RenderChat(*model.chat, syntax, chat, &cancelled));
  ASSIGN_OR_RETURN(std::vector<int32_t> ids, model.chat->Tokenize(prompt, max_tokens, &cancelled));
  return EncodedInput{std::move(ids), syntax.StartAfter(chat, prompt)};
}

}  // namespace sardine::service
