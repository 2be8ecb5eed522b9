#include "server/service/checks.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::service {
namespace {

constexpr int64_t kMaxPriority = 1000;
// What a scored token counts for beyond its alternatives.
constexpr int64_t kNodeBytes = 64;

}  // namespace

absl::Status NoTokens(const Field& field) {
  return InvalidField(field, " has no tokens; it needs at least 1");
}

std::vector<std::string_view> JobsOf(const engine::ModelInfo& model) {
  std::vector<std::string_view> jobs;
  if (model.config.generates()) jobs = {"generate", "score"};
  if (!model.vectors.status.ok()) return jobs;
  if (model.vectors.use == model::VectorConfig::Use::kEmbedding) jobs.emplace_back("embed");
  if (model.vectors.use == model::VectorConfig::Use::kReranking) jobs.emplace_back("rerank");
  if (model.config.head == model::Head::kClassifier) jobs.emplace_back("classify");
  if (model.config.head == model::Head::kTokenClassifier) jobs.emplace_back("token_classify");
  return jobs;
}

absl::Status CheckJob(const engine::ModelInfo& model, std::string_view job) {
  const std::vector<std::string_view> jobs = JobsOf(model);
  if (std::ranges::count(jobs, job) > 0) return absl::OkStatus();
  std::string message = Cat("this model cannot ", job, "; it can ");
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (i > 0) message += i + 1 == jobs.size() ? " and " : ", ";
    message += jobs[i];
  }
  if ((job == "embed" || job == "rerank") && !model.vectors.status.ok()) {
    message += Cat(" (", model.vectors.status.message(), ")");
  }
  return absl::FailedPreconditionError(message);
}

absl::Status SetInt(const Field& field, std::optional<int64_t> value, int64_t min, int64_t max,
                    int32_t& out) {
  if (!value) return absl::OkStatus();
  if (*value < min || *value > max) {
    return InvalidField(field, " must be from ", min, " to ", max, ", not ", *value);
  }
  out = static_cast<int32_t>(*value);
  return absl::OkStatus();
}

absl::Status SetPriority(int64_t priority, engine::EngineRequest& request) {
  return SetInt(Field("priority"), priority, -kMaxPriority, kMaxPriority, request.priority);
}

absl::Status CheckCount(const Field& field, size_t count, int64_t limit, const char* unit) {
  if (static_cast<int64_t>(count) <= limit) return absl::OkStatus();
  return InvalidField(field, " has ", count, " ", unit, "; the limit is ", limit);
}

absl::Status CheckInputCount(const Field& field, size_t count) {
  if (count == 0) return InvalidField(field, " is empty; it needs at least 1 entry");
  return CheckCount(field, count, engine::kMaxInputs, "entries");
}

absl::StatusOr<std::vector<int32_t>> CheckTokenIds(const Field& field, std::span<const int64_t> ids,
                                                   int64_t max_count, int32_t vocabulary) {
  RETURN_IF_ERROR(CheckCount(field, ids.size(), max_count, "entries"));
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= vocabulary) {
      return InvalidField(field[static_cast<int64_t>(i)], " must be from 0 to ", vocabulary - 1,
                          ", not ", ids[i]);
    }
  }
  return std::vector<int32_t>(ids.begin(), ids.end());
}

absl::Status CheckEmbedded(const Field& field, std::span<const int32_t> tokens,
                           const ServedModel& model) {
  for (const int32_t token : tokens) {
    const int32_t vocabulary = model.info.config.vocabulary;
    if (token < vocabulary) continue;
    return InvalidField(field, " holds token ", token, ", ",
                        Quote(model.tokenizer.TokenBytes(token)), ", and the model has only ",
                        vocabulary, " embeddings");
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ScoredBytes(int64_t tokens, int32_t top_logprobs) {
  if (tokens * (1 + top_logprobs) > kMaxScoredLogprobs) {
    return Invalid("the reply would hold too many logprobs: ", 1 + top_logprobs, " for each of ",
                   tokens, " tokens, and the limit is ", kMaxScoredLogprobs, " in all");
  }
  return tokens * (kNodeBytes + top_logprobs * int64_t{sizeof(kernels::TokenLogprob)});
}

absl::StatusOr<grammar::ResponseFormat> ChoiceOfTexts(const Field& field,
                                                      std::vector<std::string> texts) {
  if (texts.empty()) return InvalidField(field, " is empty; it needs at least 1 entry");
  RETURN_IF_ERROR(CheckCount(field, texts.size(), kMaxChoiceTexts, "entries"));
  std::vector<grammar::ResponseFormat> formats;
  formats.reserve(texts.size());
  for (std::string& text : texts) formats.push_back(grammar::ResponseFormat::Text(std::move(text)));
  return grammar::ResponseFormat::Choice(std::move(formats));
}

int64_t BytesOf(const Input& input) {
  if (const auto* text = std::get_if<std::string>(&input)) return std::ssize(*text);
  return std::ssize(std::get<std::vector<int64_t>>(input)) * int64_t{sizeof(int64_t)};
}

int64_t BytesOf(const chat::Chat& chat) {
  int64_t bytes = chat.arguments.DocumentBytes();
  for (const chat::ChatMessage& message : chat.messages) {
    bytes += int64_t{sizeof(message)} + std::ssize(message.role) + message.fields.DocumentBytes();
    if (message.content) bytes += std::ssize(*message.content);
    for (const chat::ToolCall& call : message.tool_calls) {
      bytes += int64_t{sizeof(call)} + std::ssize(call.id) + std::ssize(call.name) +
               std::ssize(call.arguments);
    }
  }
  for (const chat::Tool& tool : chat.tools) {
    bytes += int64_t{sizeof(tool)} + std::ssize(tool.name) +
             (tool.description ? std::ssize(*tool.description) : 0) +
             tool.parameters.DocumentBytes();
  }
  return bytes;
}

}  // namespace sardine::service
