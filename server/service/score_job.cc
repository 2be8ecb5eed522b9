#include "server/service/score_job.h"

#include <algorithm>

#include "server/service/checks.h"

namespace sardine::service {
namespace {

// `before` is the length of the context that it continues, or 0.
absl::StatusOr<std::vector<int32_t>> ScoredTokensOf(const Field& field, const Input& input,
                                                    int64_t before, const Call& call) {
  const ServedModel& model = call.context().model;
  const int32_t limit = model.info.memory.context;
  const auto too_long = [&](std::string_view count) {
    return TooLong("prompt is too long: ", field, " has ", count, " tokens",
                   before > 0 ? Cat(" after the context's ", before) : "",
                   ", and max_model_len is ", limit);
  };
  absl::StatusOr<std::vector<int32_t>> tokens;
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input)) {
    if (before + std::ssize(*ids) > limit) return too_long(Cat(ids->size()));
    tokens = CheckTokenIds(field.Member("ids"), *ids, limit, model.info.config.vocabulary);
    RETURN_IF_ERROR(tokens.status());
  } else {
    tokens =
        model.tokenizer.Encode(std::get<std::string>(input), {.add_special_tokens = before == 0,
                                                              .max_tokens = CountingLimit(limit),
                                                              .cancelled = &call.ended()});
    if (absl::IsOutOfRange(tokens.status())) {
      return too_long(Cat("more than ", CountingLimit(limit)));
    }
    RETURN_IF_ERROR(InField(field, tokens.status()));
    if (before + std::ssize(*tokens) > limit) return too_long(Cat(tokens->size()));
    RETURN_IF_ERROR(CheckEmbedded(field, *tokens, model));
  }
  if (tokens->empty()) return NoTokens(field);
  return tokens;
}

}  // namespace

absl::StatusOr<Demand> ScoreJob::Check(const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, kName));
  const std::vector<Input>& inputs = request().inputs;
  RETURN_IF_ERROR(CheckInputCount(Field("inputs"), inputs.size()));
  const std::optional<Input>& context = request().context;
  int64_t bytes = context ? BytesOf(*context) : 0;
  for (const Input& input : inputs) bytes += int64_t{sizeof(input)} + BytesOf(input);
  return Demand{bytes, kName, static_cast<int32_t>(inputs.size()), /*places=*/1};
}

absl::Status ScoreJob::Start(Call& call) {
  const ScoreRequest request = TakeRequest();
  engine::EngineRequest work;
  RETURN_IF_ERROR(SetInt(Field("top_logprobs"), request.top_logprobs, 0, kernels::kMaxTopLogprobs,
                         top_logprobs_));
  RETURN_IF_ERROR(SetPriority(request.priority, work));
  // The likeliest token is always needed, to tell whether the scored one is that.
  work.sampling = std::make_shared<kernels::SamplingParams>(
      kernels::SamplingParams{.top_logprobs = std::max(1, top_logprobs_)});
  if (request.context) {
    ASSIGN_OR_RETURN(work.prompt, ScoredTokensOf(Field("context"), *request.context, 0, call));
  }
  const auto before = static_cast<int32_t>(work.prompt.size());
  work.first_scored = std::max(1, before);
  int64_t scored = 0;
  int64_t reply_bytes = 0;
  for (const Input& input : request.inputs) {
    const Field field = Field("inputs")[std::ssize(work.inputs)];
    ASSIGN_OR_RETURN(std::vector<int32_t> tokens, ScoredTokensOf(field, input, before, call));
    scored += before + std::ssize(tokens) - work.first_scored;
    const absl::StatusOr<int64_t> bytes = ScoredBytes(scored, top_logprobs_);
    if (!bytes.ok()) return Prepend(ErrorDetails::Of("with ", field, ": "), bytes.status());
    reply_bytes = *bytes;
    work.inputs.push_back({std::move(tokens)});
  }
  return inputs_.Submit(call, std::move(work), reply_bytes);
}

void ScoreJob::OnEvent(Call& call, engine::Event event) {
  std::optional<std::vector<engine::Event>> results = inputs_.Add(call, std::move(event));
  if (!results) return;
  ScoreReply reply = {.prompt_tokens = inputs_.tokens(),
                      .cached_tokens = results->front().cached_tokens};
  for (engine::Event& result : *results) {
    ScoreReply::Score& score = reply.scores.emplace_back();
    score.tokens = std::move(result.scored);
    for (kernels::SampledToken& token : score.tokens) {
      score.logprob += token.logprob;
      score.greedy = score.greedy && token.top.front().token == token.token;
      if (top_logprobs_ == 0) token.top.clear();
    }
  }
  Send(std::move(reply));
}

}  // namespace sardine::service
