#include "server/service/validate.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/status.h"
#include "server/tools/whole_prompt.h"

namespace sardine::service {
namespace {

constexpr int64_t kMaxListedTokens = 1024;  // In logit_bias, and in stop_token_ids.
constexpr int64_t kMaxStops = 64;
constexpr int64_t kMaxStopBytes = 1024;
constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();

absl::Status SetFloat(std::string_view field, std::optional<float> value, kernels::Bounds bounds,
                      float& out) {
  if (!value) return absl::OkStatus();
  if (std::isnan(*value) || *value < static_cast<float>(bounds.min) || *value > bounds.max) {
    return Invalid(field, " must be from ", bounds.min, " to ", bounds.max, ", not ", *value);
  }
  out = *value;
  return absl::OkStatus();
}

absl::Status ResolveSampling(const GenerateRequest& r, int32_t vocabulary,
                             kernels::SamplingParams& p) {
  RETURN_IF_ERROR(
      SetFloat("sampling.temperature", r.temperature, kernels::kTemperatureBounds, p.temperature));
  RETURN_IF_ERROR(SetFloat("sampling.top_p", r.top_p, kernels::kShareBounds, p.top_p));
  RETURN_IF_ERROR(SetInt("sampling.top_k", r.top_k, -1, kMaxInt, p.top_k));
  RETURN_IF_ERROR(SetFloat("sampling.min_p", r.min_p, kernels::kShareBounds, p.min_p));
  RETURN_IF_ERROR(SetFloat("sampling.repetition_penalty", r.repetition_penalty,
                           kernels::kRepetitionBounds, p.repetition_penalty));
  RETURN_IF_ERROR(SetFloat("sampling.frequency_penalty", r.frequency_penalty,
                           kernels::kPenaltyBounds, p.frequency_penalty));
  RETURN_IF_ERROR(SetFloat("sampling.presence_penalty", r.presence_penalty, kernels::kPenaltyBounds,
                           p.presence_penalty));
  RETURN_IF_ERROR(
      SetInt("output.logprobs", r.logprobs, 0, kernels::kMaxTopLogprobs, p.top_logprobs));
  RETURN_IF_ERROR(
      CheckCount("sampling.logit_bias", r.logit_bias.size(), kMaxListedTokens, "entries"));
  for (const auto& [id, bias] : r.logit_bias) {
    auto& entry = p.logit_bias.emplace_back();
    RETURN_IF_ERROR(SetInt("a key of sampling.logit_bias", id, 0, vocabulary - 1, entry.first));
    RETURN_IF_ERROR(
        SetFloat(Cat("sampling.logit_bias[", id, "]"), bias, kernels::kBiasBounds, entry.second));
  }
  return absl::OkStatus();
}

absl::Status ResolveStops(const GenerateRequest& request, const engine::ModelInfo& model,
                          kernels::SamplingParams& params) {
  RETURN_IF_ERROR(CheckCount("stopping.stop", request.stop.size(), kMaxStops, "strings"));
  for (size_t i = 0; i < request.stop.size(); ++i) {
    RETURN_IF_ERROR(
        CheckCount(Cat("stopping.stop[", i, "]"), request.stop[i].size(), kMaxStopBytes, "bytes"));
  }
  ASSIGN_OR_RETURN(params.stop_ids, CheckTokenIds("stopping.stop_token_ids", request.stop_token_ids,
                                                  kMaxListedTokens, model.config.vocabulary));
  if (!request.ignore_eos) {
    const std::vector<int32_t>& eos = model.generation.eos_ids;
    params.stop_ids.insert(params.stop_ids.end(), eos.begin(), eos.end());
  }
  return absl::OkStatus();
}

absl::Status TooLong(std::string_view field, std::string_view count, int32_t context) {
  return Invalid("prompt is too long: ", field, " has ", count, " tokens, and max_model_len is ",
                 context, ", the output included");
}

std::string_view FieldOf(const GenerateRequest& request) {
  if (std::holds_alternative<chat::Chat>(request.input)) return "chat";
  return std::holds_alternative<std::string>(request.input) ? "prompt" : "tokens.ids";
}

absl::StatusOr<EncodedInput> Unthinking(absl::StatusOr<std::vector<int32_t>> ids) {
  RETURN_IF_ERROR(ids.status());
  return EncodedInput{*std::move(ids)};
}

absl::StatusOr<EncodedInput> TokensOf(const GenerateRequest& request, const ServedModel& model,
                                      const tools::ChatSyntax& syntax,
                                      const std::atomic<bool>& cancelled) {
  const std::string_view field = FieldOf(request);
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&request.input)) {
    return Unthinking(CheckTokenIds(field, *ids, kMaxInt, model.facts.config.vocabulary));
  }
  const int32_t context = model.facts.memory.context;
  const int64_t limit = CountingLimit(context);
  const auto* text = std::get_if<std::string>(&request.input);
  absl::StatusOr<EncodedInput> tokens =
      text != nullptr
          ? Unthinking(
                model.tokenizer.Encode(*text, {request.add_special_tokens, limit, &cancelled}))
          : EncodeChat(model, syntax, std::get<chat::Chat>(request.input), limit, cancelled);
  if (absl::IsOutOfRange(tokens.status())) return TooLong(field, Cat("more than ", limit), context);
  RETURN_IF_ERROR(text != nullptr ? Annotate(tokens.status(), field) : tokens.status());
  RETURN_IF_ERROR(CheckEmbedded(field, tokens->ids, model.facts, model.tokenizer));
  return tokens;
}

}  // namespace

absl::StatusOr<engine::EngineRequest> ResolveSettings(const GenerateRequest& request,
                                                      const engine::ModelInfo& model,
                                                      uint64_t seed) {
  RETURN_IF_ERROR(CheckJob(model, "generate"));
  if (std::holds_alternative<std::monostate>(request.input)) {
    return Invalid("the request needs an input: prompt, tokens or chat");
  }
  kernels::SamplingParams params = model.generation.sampling;
  params.seed = request.seed.value_or(seed);
  RETURN_IF_ERROR(ResolveSampling(request, model.config.vocabulary, params));
  RETURN_IF_ERROR(ResolveStops(request, model, params));

  engine::EngineRequest resolved = {
      .sampling = std::make_shared<kernels::SamplingParams>(std::move(params))};
  RETURN_IF_ERROR(SetInt("n", request.n, 1, engine::kMaxChoices, resolved.choices));
  RETURN_IF_ERROR(SetPriority(request.priority, resolved));
  if (request.echo && request.logprobs) resolved.first_scored = 1;
  return resolved;
}

absl::StatusOr<tools::Thinking> ResolveInput(const GenerateRequest& request,
                                             const ServedModel& model,
                                             const tools::ChatSyntax& syntax,
                                             const std::atomic<bool>& cancelled,
                                             engine::EngineRequest& resolved) {
  ASSIGN_OR_RETURN(EncodedInput input, TokensOf(request, model, syntax, cancelled));
  resolved.prompt = std::move(input.ids);
  const int32_t context = model.facts.memory.context;
  const int64_t length = std::ssize(resolved.prompt);
  const int64_t room = context - length;
  const int64_t fewest = request.echo && request.max_tokens ? 0 : 1;
  if (length == 0) return Invalid(FieldOf(request), " has no tokens; it needs at least 1");
  if (room < (request.max_tokens == 0 ? fewest : 1)) {
    return TooLong(FieldOf(request), Cat(length), context);
  }
  const int64_t usual = std::max<int64_t>(
      model.facts.generation.MaxTokensAfter(length).value_or(room), request.min_tokens);
  const int64_t max_tokens = request.max_tokens.value_or(std::min(room, usual));
  if (max_tokens < fewest || max_tokens > room) {
    // Clients know by these words that a shorter conversation would do.
    const bool fits_alone = max_tokens > room && max_tokens < context;
    return Invalid(fits_alone ? "prompt is too long: " : "", "stopping.max_tokens must be from ",
                   fewest, " to ", room, ", not ", max_tokens, ": max_model_len is ", context,
                   ", and the prompt has ", length, " tokens");
  }
  resolved.max_tokens = static_cast<int32_t>(max_tokens);
  RETURN_IF_ERROR(
      SetInt("stopping.min_tokens", request.min_tokens, 0, max_tokens, resolved.min_tokens));
  return input.thinking;
}

absl::StatusOr<EncodedInput> EncodeChat(const ServedModel& model, const tools::ChatSyntax& syntax,
                                        const chat::Chat& chat, int64_t max_tokens,
                                        const std::atomic<bool>& cancelled) {
  if (chat.messages.empty()) return Invalid("messages is empty; it needs at least 1 entry");
  if (model.chat == nullptr) return absl::FailedPreconditionError("the model has no chat template");
  ASSIGN_OR_RETURN(const chat::Prompt prompt,
                   tools::RenderWholeChat(*model.chat, syntax, chat, &cancelled));
  ASSIGN_OR_RETURN(std::vector<int32_t> ids, model.chat->Tokenize(prompt, max_tokens, &cancelled));
  return EncodedInput{std::move(ids), syntax.ThinkingAfter(chat, prompt.text)};
}

}  // namespace sardine::service
