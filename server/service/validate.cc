#include "server/service/validate.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/base/status.h"

namespace sardine {
namespace {

constexpr int64_t kMaxPriority = 1000;
constexpr int64_t kMaxListedTokens = 1024;  // In logit_bias, and in stop_token_ids.
constexpr int64_t kMaxStops = 64;
constexpr int64_t kMaxStopBytes = 1024;
constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();

template <typename Bound, typename Value>
absl::Status OutOfRange(std::string_view field, Bound min, Bound max, Value value) {
  return Invalid(field, " must be from ", min, " to ", max, ", not ", value);
}

absl::Status SetInt(std::string_view field, std::optional<int64_t> value, int64_t min, int64_t max,
                    int32_t& out) {
  if (!value) return absl::OkStatus();
  if (*value < min || *value > max) return OutOfRange(field, min, max, *value);
  out = static_cast<int32_t>(*value);
  return absl::OkStatus();
}

absl::Status SetFloat(std::string_view field, std::optional<float> value, Bounds bounds,
                      float& out) {
  if (!value) return absl::OkStatus();
  if (std::isnan(*value) || *value < static_cast<float>(bounds.min) || *value > bounds.max) {
    return OutOfRange(field, bounds.min, bounds.max, *value);
  }
  out = *value;
  return absl::OkStatus();
}

absl::Status CheckCount(std::string_view field, size_t count, int64_t limit, const char* unit) {
  if (static_cast<int64_t>(count) <= limit) return absl::OkStatus();
  return Invalid(field, " has ", count, " ", unit, "; the limit is ", limit);
}

absl::Status ResolveSampling(const GenerateRequest& r, int32_t vocabulary, SamplingParams& p) {
  RETURN_IF_ERROR(
      SetFloat("sampling.temperature", r.temperature, kTemperatureBounds, p.temperature));
  RETURN_IF_ERROR(SetFloat("sampling.top_p", r.top_p, kShareBounds, p.top_p));
  RETURN_IF_ERROR(SetInt("sampling.top_k", r.top_k, -1, kMaxInt, p.top_k));
  RETURN_IF_ERROR(SetFloat("sampling.min_p", r.min_p, kShareBounds, p.min_p));
  RETURN_IF_ERROR(SetFloat("sampling.repetition_penalty", r.repetition_penalty, kRepetitionBounds,
                           p.repetition_penalty));
  RETURN_IF_ERROR(SetFloat("sampling.frequency_penalty", r.frequency_penalty, kPenaltyBounds,
                           p.frequency_penalty));
  RETURN_IF_ERROR(SetFloat("sampling.presence_penalty", r.presence_penalty, kPenaltyBounds,
                           p.presence_penalty));
  RETURN_IF_ERROR(SetInt("output.logprobs", r.logprobs, 0, kMaxTopLogprobs, p.top_logprobs));
  RETURN_IF_ERROR(
      CheckCount("sampling.logit_bias", r.logit_bias.size(), kMaxListedTokens, "entries"));
  for (const auto& [id, bias] : r.logit_bias) {
    auto& entry = p.logit_bias.emplace_back();
    RETURN_IF_ERROR(SetInt("a key of sampling.logit_bias", id, 0, vocabulary - 1, entry.first));
    RETURN_IF_ERROR(
        SetFloat(Cat("sampling.logit_bias[", id, "]"), bias, kBiasBounds, entry.second));
  }
  return absl::OkStatus();
}

absl::Status ResolveStops(const GenerateRequest& request, const ModelFacts& model,
                          SamplingParams& params) {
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

absl::StatusOr<std::vector<int32_t>> TokensOf(const std::string& prompt, const ModelFacts& model,
                                              const Tokenizer& tokenizer,
                                              const std::atomic<bool>& cancelled) {
  // A prompt that is only somewhat too long is counted in full, so that the error can say by how
  // much.
  const int64_t limit = int64_t{model.memory.context} * 2 + 4096;
  absl::StatusOr<std::vector<int32_t>> tokens =
      tokenizer.Encode(prompt, {.max_tokens = limit, .cancelled = &cancelled});
  if (absl::IsOutOfRange(tokens.status())) {
    return TooLong("prompt", Cat("more than ", limit), model.memory.context);
  }
  RETURN_IF_ERROR(Annotate(tokens.status(), "prompt"));
  for (const int32_t token : *tokens) {
    if (token < model.config.vocabulary) continue;
    return Invalid("prompt holds token ", token, ", ", Quote(tokenizer.TokenBytes(token)),
                   ", and the model has only ", model.config.vocabulary, " embeddings");
  }
  return tokens;
}

}  // namespace

absl::StatusOr<EngineRequest> ResolveSettings(const GenerateRequest& request,
                                              const ModelFacts& model, uint64_t seed) {
  if (std::holds_alternative<std::monostate>(request.input)) {
    return Invalid("the request needs an input: prompt or tokens");
  }
  SamplingParams params = model.generation.sampling;
  params.seed = request.seed.value_or(seed);
  RETURN_IF_ERROR(ResolveSampling(request, model.config.vocabulary, params));
  RETURN_IF_ERROR(ResolveStops(request, model, params));

  EngineRequest resolved = {.sampling = std::make_shared<SamplingParams>(std::move(params))};
  RETURN_IF_ERROR(SetInt("n", request.n, 1, kMaxChoices, resolved.choices));
  RETURN_IF_ERROR(
      SetInt("priority", request.priority, -kMaxPriority, kMaxPriority, resolved.priority));
  return resolved;
}

absl::Status ResolveInput(const GenerateRequest& request, const ModelFacts& model,
                          const Tokenizer& tokenizer, const std::atomic<bool>& cancelled,
                          EngineRequest& resolved) {
  const auto* text = std::get_if<std::string>(&request.input);
  const std::string_view field = text != nullptr ? "prompt" : "tokens.ids";
  ASSIGN_OR_RETURN(resolved.prompt,
                   text != nullptr
                       ? TokensOf(*text, model, tokenizer, cancelled)
                       : CheckTokenIds(field, std::get<std::vector<int64_t>>(request.input),
                                       kMaxInt, model.config.vocabulary));
  const int32_t context = model.memory.context;
  const int64_t length = std::ssize(resolved.prompt);
  if (length == 0) return Invalid(field, " has no tokens; it needs at least 1");
  if (length >= context) return TooLong(field, Cat(length), context);

  const int64_t room = context - length;
  const int64_t usual =
      std::max<int64_t>(model.generation.max_tokens.value_or(room), request.min_tokens);
  const int64_t max_tokens = request.max_tokens.value_or(std::min(room, usual));
  if (max_tokens < 1 || max_tokens > room) {
    return Invalid("stopping.max_tokens must be from 1 to ", room, ", not ", max_tokens,
                   ": max_model_len is ", context, ", and the prompt has ", length, " tokens");
  }
  resolved.max_tokens = static_cast<int32_t>(max_tokens);
  return SetInt("stopping.min_tokens", request.min_tokens, 0, max_tokens, resolved.min_tokens);
}

absl::StatusOr<std::vector<int32_t>> CheckTokenIds(std::string_view field,
                                                   std::span<const int64_t> ids, int64_t max_count,
                                                   int32_t vocabulary) {
  RETURN_IF_ERROR(CheckCount(field, ids.size(), max_count, "entries"));
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= vocabulary) {
      return OutOfRange(Cat(field, "[", i, "]"), 0, vocabulary - 1, ids[i]);
    }
  }
  return std::vector<int32_t>(ids.begin(), ids.end());
}

}  // namespace sardine
