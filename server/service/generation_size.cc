#include "server/service/generation_size.h"

#include <algorithm>

#include "server/images/picture_prompt.h"
#include "server/service/checks.h"

namespace sardine::service {
namespace {

// The automaton that finds stop strings has a node for each of their bytes.
constexpr int64_t kStopNodeBytes = 32;
// The text of a token that is not known yet.
constexpr int64_t kUsualTextBytes = 8;
// What the engine keeps for a part, beyond its request.
constexpr int64_t kPartBytes = 256;

template <typename T>
int64_t ElementBytes(const std::vector<T>& elements) {
  return std::ssize(elements) * int64_t{sizeof(T)};
}

int64_t StopBytes(const GenerateRequest& request) {
  int64_t bytes = 0;
  for (const std::string& stop : request.stop) bytes += std::ssize(stop);
  return bytes;
}

int64_t PromptBytes(const GenerateRequest::Input& input) {
  if (const auto* text = std::get_if<std::string>(&input)) return std::ssize(*text);
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input)) return ElementBytes(*ids);
  const auto& chat = std::get<chat::Chat>(input);
  return BytesOf(chat) + images::ImageBytes(chat);
}

int64_t SamplingBytes(const kernels::SamplingParams& sampling) {
  return int64_t{sizeof(sampling)} + ElementBytes(sampling.logit_bias) +
         ElementBytes(sampling.stop_ids);
}

}  // namespace

int64_t InputBytes(const GenerateRequest& request) {
  int64_t bytes = ElementBytes(request.more_inputs) + StopBytes(request);
  for (size_t i = 0; i < request.prompts(); ++i) bytes += PromptBytes(request.prompt(i));
  if (request.allowed_token_ids) bytes += ElementBytes(*request.allowed_token_ids);
  return bytes + (request.format ? request.format->Bytes() : 0);
}

GenerationSize::GenerationSize(const GenerateRequest& request, const engine::EngineOptions& engine,
                               const OutputProcessor& output)
    : request_(request),
      engine_(engine),
      output_(output),
      waiting_(StopBytes(request) * kStopNodeBytes) {}

int64_t GenerationSize::LeastTokens(const engine::EngineRequest& part) const {
  if (!part.may_be_cut && part.sampling->stop_ids.empty()) return part.max_tokens;
  // min_tokens does not hold back the end of a call.
  return std::min(part.max_tokens, output_.cuts_at_calls() ? 1 : std::max(1, part.min_tokens));
}

absl::Status GenerationSize::AddReport(const engine::EngineRequest& part) {
  int64_t bytes = ElementBytes(part.prompt);
  if (request_.prompt_logprobs) {
    const int64_t length = std::ssize(part.prompt);
    const auto alternatives = static_cast<int32_t>(*request_.prompt_logprobs);
    RETURN_IF_ERROR(Blame(Field("prompt_logprobs"), ScoredBytes(length, alternatives).status()));
    bytes += (length - 1) * TokenBytes(std::min(alternatives, engine_.vocabulary));
  }
  waiting_ += bytes;
  echoed_ += bytes * (request_.report_with_each_choice ? part.choices : 1);
  return absl::OkStatus();
}

absl::Status GenerationSize::Add(const engine::EngineRequest& part, const Echo* echo) {
  const int64_t length = std::ssize(part.prompt);
  const bool own_sampling = choices_ == 0 || !request_.seed;
  waiting_ += int64_t{sizeof(part)} + kPartBytes + OutputProcessor::PromptBytes() +
              ElementBytes(part.prompt) + (own_sampling ? SamplingBytes(*part.sampling) : 0);
  if (choices_ == 0 && part.allowed != nullptr) waiting_ += ElementBytes(*part.allowed);
  if (request_.reports_prompts()) RETURN_IF_ERROR(AddReport(part));
  choices_ += part.choices;
  const int64_t copies = length * (part.max_tokens > 0 ? part.choices : 1);
  copies_ += copies;
  most_copies_ = std::max(most_copies_, copies);

  const int32_t top_logprobs = part.sampling->top_logprobs;
  const int64_t token_bytes = TokenBytes(std::clamp(top_logprobs, 0, engine_.vocabulary));
  if (echo != nullptr) {
    const int64_t unscored = std::ssize(echo->tokens);
    const int64_t bytes = echo->Bytes() + (length - unscored) * token_bytes;
    const absl::StatusOr<int64_t> scored =
        request_.logprobs ? ScoredBytes(length, top_logprobs) : 0;
    if (!scored.ok()) return Blame(Field("logprobs"), scored.status());
    waiting_ += std::max(bytes, *scored + std::ssize(echo->text));
    echoed_ += bytes * part.choices;
  }
  const ReplyLimit& limit = request_.reply_limit;
  if (limit.gathered) {
    least_output_ += part.choices * LeastTokens(part) * token_bytes;
    most_output_ += int64_t{part.choices} * part.max_tokens * (token_bytes + kUsualTextBytes);
  }
  if (echoed_ + least_output_ <= limit.bytes) return absl::OkStatus();
  const std::string advice =
      echoed_ > limit.bytes
          ? Cat(request_.echo ? "echo" : "ask for", " fewer prompts, choices or logprobs")
          : "stream it, or ask for fewer choices, tokens or logprobs";
  return WithKind(ErrorKind::kReplyTooLarge,
                  Exhausted("the reply would hold more than the limit of ", limit.bytes,
                            " bytes of text and tokens; ", advice));
}

int64_t GenerationSize::HeldBytes() const {
  // The engine opens another part while less than two steps' worth of choices is open.
  const int64_t at_once = engine_.scheduler.max_sequences;
  const int64_t open = std::min(choices_, 2 * at_once + request_.n);
  const int64_t copies = std::min(copies_, engine::kMaxCopiedTokens + most_copies_);
  const int64_t bytes =
      waiting_ + copies * int64_t{sizeof(int32_t)} + open * OutputProcessor::ChoiceBytes();
  const ReplyLimit& limit = request_.reply_limit;
  if (!limit.gathered) return bytes;
  // Choices that all run at once are bounded by the KV cache, and most end long before max_tokens.
  const int64_t output = choices_ <= at_once ? least_output_ : std::min(most_output_, limit.bytes);
  return bytes + choices_ * int64_t{sizeof(ChoiceDelta)} + output;
}

}  // namespace sardine::service
