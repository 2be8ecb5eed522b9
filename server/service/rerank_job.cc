#include "server/service/rerank_job.h"

#include <algorithm>

#include "base/portable_math.h"
#include "base/utf8.h"
#include "server/service/checks.h"
#include "server/service/pooling_inputs.h"

namespace sardine::service {
namespace {

// The text of a document's first `limit` tokens. What the tokenizer refuses is left for the pair.
std::string CutDocument(const std::string& document, int32_t limit, const Call& call) {
  const ServedModel& model = call.context().model;
  if (limit >= InputLimit(model.info)) return document;
  text::EncodeOptions options = {
      .add_special_tokens = false, .max_tokens = limit, .cancelled = &call.ended()};
  if (!absl::IsOutOfRange(model.tokenizer.Encode(document, options).status())) return document;
  options.truncate = true;
  const absl::StatusOr<std::vector<int32_t>> kept = model.tokenizer.Encode(document, options);
  return kept.ok() ? model.tokenizer.Decode(*kept, /*skip_special_tokens=*/false) : document;
}

}  // namespace

absl::StatusOr<Demand> RerankJob::Check(const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, kName));
  const std::vector<std::string>& documents = request().documents;
  RETURN_IF_ERROR(CheckInputCount(Field("documents"), documents.size()));
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(model.vectors, std::nullopt));
  const int64_t query_bytes = std::ssize(request().query);
  int64_t bytes = query_bytes;
  int64_t text_bytes = 0;
  for (const std::string& document : documents) {
    bytes += int64_t{sizeof(std::string)} + std::ssize(document);
    text_bytes += std::ssize(prompt) + query_bytes + std::ssize(document);
  }
  RETURN_IF_ERROR(CheckTextBytes(Field("query"), text_bytes));
  return Demand{bytes, kName, static_cast<int32_t>(documents.size()),
                /*places=*/1};
}

absl::Status RerankJob::Start(Call& call) {
  const RerankRequest request = TakeRequest();
  const engine::ModelInfo& model = call.context().model.info;
  engine::EngineRequest work = {.pooled = true};
  RETURN_IF_ERROR(SetInt(Field("top_n"), request.top_n, 1, INT32_MAX, top_n_));
  int32_t document_tokens = INT32_MAX;
  RETURN_IF_ERROR(SetInt(Field("max_document_tokens"), request.max_document_tokens, 1, INT32_MAX,
                         document_tokens));
  sigmoid_ = request.sigmoid.value_or(model.vectors.sigmoid);
  RETURN_IF_ERROR(SetPriority(request.priority, work));
  if (!IsValidUtf8(request.query)) return InvalidField(Field("query"), " is not valid UTF-8");
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(model.vectors, std::nullopt));
  ASSIGN_OR_RETURN(const std::optional<int32_t> cut,
                   CutLength(request.truncate, request.truncate_prompt_tokens, model));
  PoolingInputs inputs(call, Field("documents"), cut);
  for (const std::string& document : request.documents) {
    RETURN_IF_ERROR(
        inputs.AddPair(prompt, request.query, CutDocument(document, document_tokens, call)));
  }
  work.inputs = inputs.Take();
  return inputs_.Submit(call, std::move(work), /*reply_bytes=*/0);
}

void RerankJob::OnEvent(Call& call, engine::Event event) {
  const std::optional<std::vector<engine::Event>> results = inputs_.Add(call, std::move(event));
  if (!results) return;
  const bool yes_less_no = call.context().model.info.vectors.logits_of.size() > 1;
  RerankReply reply = {.prompt_tokens = inputs_.tokens()};
  for (const engine::Event& result : *results) {
    const double logit = result.vector[0] - (yes_less_no ? result.vector[1] : 0);
    reply.results.push_back(
        {result.choice, static_cast<float>(sigmoid_ ? 1 / (1 + PortableExp(-logit)) : logit)});
  }
  std::ranges::stable_sort(reply.results, std::greater(), &RerankReply::Result::score);
  reply.results.resize(std::min<size_t>(top_n_, results->size()));
  Send(std::move(reply));
}

}  // namespace sardine::service
