#include <algorithm>

#include "base/status.h"
#include "server/service/checks.h"
#include "server/service/job.h"

namespace sardine::service {
namespace {

// `before` is the length of the context that it continues, or 0.
absl::StatusOr<std::vector<int32_t>> TokensOf(const std::string& field, const Input& input,
                                              int64_t before, const JobContext& job) {
  const int32_t limit = job.model.memory.context;
  const auto too_long = [&](std::string_view count) {
    return Invalid("prompt is too long: ", field, " has ", count, " tokens",
                   before > 0 ? Cat(" after the context's ", before) : "",
                   ", and max_model_len is ", limit);
  };
  absl::StatusOr<std::vector<int32_t>> tokens;
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input)) {
    if (before + std::ssize(*ids) > limit) return too_long(Cat(ids->size()));
    tokens = CheckTokenIds(Cat(field, ".tokens.ids"), *ids, limit, job.model.config.vocabulary);
    RETURN_IF_ERROR(tokens.status());
  } else {
    tokens = job.tokenizer.Encode(std::get<std::string>(input), {.add_special_tokens = before == 0,
                                                                 .max_tokens = CountingLimit(limit),
                                                                 .cancelled = &job.cancelled});
    if (absl::IsOutOfRange(tokens.status())) {
      return too_long(Cat("more than ", CountingLimit(limit)));
    }
    RETURN_IF_ERROR(Annotate(tokens.status(), field));
    if (before + std::ssize(*tokens) > limit) return too_long(Cat(tokens->size()));
    RETURN_IF_ERROR(CheckEmbedded(field, *tokens, job.model, job.tokenizer));
  }
  if (tokens->empty()) return Invalid(field, " has no tokens; it needs at least 1");
  return tokens;
}

ScoreReply Sum(std::vector<engine::Event> results, int32_t top_logprobs) {
  ScoreReply reply = {.cached_tokens = results.front().cached_tokens};
  for (engine::Event& result : results) {
    ScoreReply::Score& score = reply.scores.emplace_back();
    score.tokens = std::move(result.scored);
    for (kernels::SampledToken& token : score.tokens) {
      score.logprob += token.logprob;
      score.greedy = score.greedy && token.top.front().token == token.token;
      if (top_logprobs == 0) token.top.clear();
    }
  }
  return reply;
}

}  // namespace

absl::StatusOr<JobSize> Check(const ScoreRequest& request, const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, "score"));
  RETURN_IF_ERROR(CheckInputCount("inputs", request.inputs.size()));
  JobSize size = {static_cast<int32_t>(request.inputs.size()),
                  request.context ? BytesOf(*request.context) : 0};
  for (const Input& input : request.inputs) size.bytes += int64_t{sizeof(input)} + BytesOf(input);
  return size;
}

absl::StatusOr<Job<ScoreReply>> Prepare(const ScoreRequest& request, const JobContext& context) {
  Job<ScoreReply> job;
  engine::EngineRequest& work = job.work;
  int32_t top = 0;
  RETURN_IF_ERROR(SetInt("top_logprobs", request.top_logprobs, 0, kernels::kMaxTopLogprobs, top));
  RETURN_IF_ERROR(SetPriority(request.priority, work));
  // The likeliest token is always needed, to tell whether the scored one is that.
  work.sampling = std::make_shared<kernels::SamplingParams>(
      kernels::SamplingParams{.top_logprobs = std::max(1, top)});
  if (request.context) {
    ASSIGN_OR_RETURN(work.prompt, TokensOf("context", *request.context, 0, context));
  }
  const auto before = static_cast<int32_t>(work.prompt.size());
  work.first_scored = std::max(1, before);
  int64_t scored = 0;
  for (const Input& input : request.inputs) {
    const std::string field = Cat("inputs[", work.inputs.size(), "]");
    ASSIGN_OR_RETURN(std::vector<int32_t> tokens, TokensOf(field, input, before, context));
    scored += before + std::ssize(tokens) - work.first_scored;
    const absl::StatusOr<int64_t> bytes = ScoredBytes(scored, top);
    if (!bytes.ok()) return Annotate(bytes.status(), Cat("with ", field));
    job.reply_bytes = *bytes;
    work.inputs.push_back({std::move(tokens)});
  }
  job.finish = [top](std::vector<engine::Event> results) { return Sum(std::move(results), top); };
  return job;
}

}  // namespace sardine::service
