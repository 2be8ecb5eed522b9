// Embed and Rerank. Texts are prepared as sentence-transformers prepares them.
#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/unicode.h"
#include "server/service/checks.h"
#include "server/service/job.h"

namespace sardine::service {
namespace {

absl::StatusOr<std::string_view> PromptOf(const model::VectorConfig& config,
                                          const std::optional<std::string>& name) {
  const auto found = config.prompts.find(name.value_or(config.default_prompt));
  if (found != config.prompts.end()) return std::string_view(found->second);
  if (!name) return std::string_view();
  std::string known;
  for (const auto& [other, prompt] : config.prompts) {
    known += Cat(known.empty() ? "" : ", ", Quote(other));
  }
  return Invalid("prompt_name is ", Quote(*name), ", and the model has ",
                 known.empty() ? "no prompts" : Cat("only ", known));
}

absl::Status CheckTextBytes(int64_t bytes) {
  if (bytes <= kMaxJobTextBytes) return absl::OkStatus();
  return Invalid("the request has ", bytes, " bytes of text, with a query or a prompt counted for ",
                 "each input; the limit is ", kMaxJobTextBytes);
}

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

// The length that inputs are cut to. None if they are not to be cut.
template <typename Request>
absl::StatusOr<std::optional<int32_t>> CutLength(const Request& request,
                                                 const engine::ModelInfo& model) {
  const int32_t limit = InputLimit(model);
  if (!request.truncate_to) return request.truncate ? std::optional(limit) : std::nullopt;
  const int64_t length = *request.truncate_to == -1 ? limit : *request.truncate_to;
  if (length >= 1 && length <= limit) return static_cast<int32_t>(length);
  return Invalid("truncate_prompt_tokens must be -1, or from 1 to the model's limit of ", limit,
                 ", not ", length);
}

// Gathers the inputs of one request.
class Inputs {
 public:
  Inputs(const JobContext& job, const char* field, std::optional<int32_t> cut)
      : job_(job),
        field_(field),
        limit_(cut.value_or(InputLimit(job.model))),
        truncate_(cut.has_value()) {}

  std::string TextOf(std::string_view prompt, std::string_view text) const {
    std::string whole = Cat(prompt, text);
    // What is not UTF-8 is for the tokenizer to refuse.
    return job_.model.vectors.lowercase && IsValidUtf8(whole) ? Lowercase(whole, job_.tokenizer)
                                                              : whole;
  }

  absl::Status AddText(std::string_view text) {
    absl::StatusOr<std::vector<int32_t>> ids = job_.tokenizer.Encode(text, Options());
    return ids.ok() ? Add({*std::move(ids)}) : NotEncoded(ids.status());
  }

  absl::Status AddPair(std::string_view first, std::string_view second) {
    absl::StatusOr<text::TokenPair> pair = job_.tokenizer.EncodePair(first, second, Options());
    if (!pair.ok()) return NotEncoded(pair.status());
    const bool typed = job_.model.config.segments > 1 && job_.tokenizer.gives_token_types();
    return Add({std::move(pair->ids), typed ? pair->second_segment : scheduler::kNowhere});
  }

  absl::Status AddIds(std::span<const int64_t> ids) {
    if (std::ssize(ids) > limit_) {
      if (!truncate_) return TooLong(Cat(ids.size()));
      ids = ids.first(limit_);
    }
    ASSIGN_OR_RETURN(
        std::vector<int32_t> checked,
        CheckTokenIds(Cat(Name(), ".tokens.ids"), ids, limit_, job_.model.config.vocabulary));
    return Add({std::move(checked)});
  }

  std::vector<engine::EngineInput> Take() { return std::move(inputs_); }

 private:
  std::string Name() const { return Cat(field_, "[", inputs_.size(), "]"); }

  text::EncodeOptions Options() const {
    return {.max_tokens = truncate_ ? limit_ : CountingLimit(limit_),
            .cancelled = &job_.cancelled,
            .truncate = truncate_};
  }

  absl::Status TooLong(std::string_view count) const {
    const bool pair = job_.model.vectors.use == model::VectorConfig::Use::kReranking;
    return Invalid("input is too long: ", Name(), pair ? " with the query" : "", " has ", count,
                   " tokens, and max_input_tokens is ", limit_, "; set truncate to cut it");
  }

  absl::Status NotEncoded(const absl::Status& why) const {
    if (!absl::IsOutOfRange(why)) return Annotate(why, Name());
    if (truncate_) return Invalid(Name(), " cannot be cut to ", limit_, " tokens");
    return TooLong(Cat("more than ", CountingLimit(limit_)));
  }

  absl::Status Add(engine::EngineInput input) {
    const int64_t length = std::ssize(input.tokens);
    if (length == 0) return Invalid(Name(), " has no tokens; it needs at least 1");
    if (length > limit_) return TooLong(Cat(length));
    RETURN_IF_ERROR(CheckEmbedded(Name(), input.tokens, job_.model, job_.tokenizer));
    tokens_ += length;
    if (tokens_ > kMaxJobTokens) {
      return Invalid("with ", Name(), " the request has more tokens than the limit of ",
                     kMaxJobTokens);
    }
    inputs_.push_back(std::move(input));
    return absl::OkStatus();
  }

  const JobContext& job_;
  const char* field_;
  int32_t limit_;
  bool truncate_;
  std::vector<engine::EngineInput> inputs_;
  int64_t tokens_ = 0;
};

// A vector of zeros stays as it is.
void Normalize(std::span<float> vector) {
  double squares = 0;
  for (const double x : vector) squares += x * x;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& x : vector) x = static_cast<float>(x / length);
}

RerankReply Rank(const std::vector<engine::Event>& results, bool sigmoid, int32_t top_n) {
  RerankReply reply;
  for (const engine::Event& result : results) {
    const double logit = result.vector.front();
    reply.results.push_back(
        {result.choice, static_cast<float>(sigmoid ? 1 / (1 + std::exp(-logit)) : logit)});
  }
  std::ranges::stable_sort(reply.results, std::greater(), &RerankReply::Result::score);
  reply.results.resize(std::min<size_t>(top_n, results.size()));
  return reply;
}

}  // namespace

int32_t InputLimit(const engine::ModelInfo& model) {
  return std::min(model.vectors.max_tokens, model.memory.context);
}

absl::StatusOr<JobSize> Check(const EmbedRequest& request, const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, "embed"));
  RETURN_IF_ERROR(CheckInputCount("inputs", request.inputs.size()));
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(model.vectors, request.prompt_name));
  JobSize size;
  int64_t text_bytes = 0;
  for (const Input& input : request.inputs) {
    if (std::holds_alternative<std::string>(input)) {
      text_bytes += std::ssize(prompt) + BytesOf(input);
    } else if (request.prompt_name) {
      return Invalid("prompt_name is for texts, and inputs[", size.inputs, "] is token ids");
    }
    ++size.inputs;
    size.bytes += int64_t{sizeof(input)} + BytesOf(input);
  }
  RETURN_IF_ERROR(CheckTextBytes(text_bytes));
  return size;
}

absl::StatusOr<Job<EmbedReply>> Prepare(const EmbedRequest& request, const JobContext& context) {
  const model::VectorConfig& config = context.model.vectors;
  Job<EmbedReply> job = {.work = {.pooled = true}};
  int32_t dimensions = config.dimensions;
  RETURN_IF_ERROR(SetInt("dimensions", request.dimensions, 1, config.dimensions, dimensions));
  RETURN_IF_ERROR(SetPriority(request.priority, job.work));
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(config, request.prompt_name));
  ASSIGN_OR_RETURN(const std::optional<int32_t> cut, CutLength(request, context.model));
  Inputs inputs(context, "inputs", cut);
  for (const Input& input : request.inputs) {
    const auto* text = std::get_if<std::string>(&input);
    RETURN_IF_ERROR(text != nullptr ? inputs.AddText(inputs.TextOf(prompt, *text))
                                    : inputs.AddIds(std::get<std::vector<int64_t>>(input)));
  }
  job.work.inputs = inputs.Take();
  job.reply_bytes = std::ssize(request.inputs) * config.dimensions * int64_t{sizeof(float)};
  const bool normalize = request.normalize.value_or(config.normalize);
  job.finish = [dimensions, normalize](std::vector<engine::Event> results) {
    EmbedReply reply;
    for (engine::Event& result : results) {
      result.vector.resize(dimensions);
      if (normalize) Normalize(result.vector);
      reply.vectors.push_back(std::move(result.vector));
    }
    return reply;
  };
  return job;
}

absl::StatusOr<JobSize> Check(const RerankRequest& request, const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, "rerank"));
  RETURN_IF_ERROR(CheckInputCount("documents", request.documents.size()));
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(model.vectors, std::nullopt));
  JobSize size = {static_cast<int32_t>(request.documents.size()), std::ssize(request.query)};
  int64_t text_bytes = 0;
  for (const std::string& document : request.documents) {
    size.bytes += int64_t{sizeof(std::string)} + std::ssize(document);
    text_bytes += std::ssize(prompt) + std::ssize(request.query) + std::ssize(document);
  }
  RETURN_IF_ERROR(CheckTextBytes(text_bytes));
  return size;
}

absl::StatusOr<Job<RerankReply>> Prepare(const RerankRequest& request, const JobContext& context) {
  const model::VectorConfig& config = context.model.vectors;
  Job<RerankReply> job = {.work = {.pooled = true}};
  int32_t top_n = engine::kMaxInputs;
  RETURN_IF_ERROR(SetInt("top_n", request.top_n, 1, INT32_MAX, top_n));
  RETURN_IF_ERROR(SetPriority(request.priority, job.work));
  if (!IsValidUtf8(request.query)) return Invalid("query is not valid UTF-8");
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(config, std::nullopt));
  ASSIGN_OR_RETURN(const std::optional<int32_t> cut, CutLength(request, context.model));
  Inputs inputs(context, "documents", cut);
  const std::string query = inputs.TextOf(prompt, request.query);
  for (const std::string& document : request.documents) {
    RETURN_IF_ERROR(inputs.AddPair(query, inputs.TextOf("", document)));
  }
  job.work.inputs = inputs.Take();
  job.finish = [sigmoid = config.sigmoid, top_n](const std::vector<engine::Event>& results) {
    return Rank(results, sigmoid, top_n);
  };
  return job;
}

}  // namespace sardine::service
