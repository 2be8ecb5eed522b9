#include "server/api/cohere/rerank.h"

#include "base/json_writer.h"
#include "server/api/errors.h"
#include "server/service/rerank_job.h"

namespace sardine::api::cohere {
namespace {

constexpr int64_t kUsualDocumentTokens = 4096;

std::string WriteResults(const service::RerankReply& reply, const RequestContext& context) {
  JsonWriter json;
  json.BeginObject().Key("id").String("rerank-" + context.id).Key("results").BeginArray();
  for (const service::RerankReply::Result& result : reply.results) {
    json.BeginObject().Key("index").Int(result.index);
    json.Key("relevance_score").Number(result.score).EndObject();
  }
  json.EndArray().Key("system_fingerprint").String(context.choice->fingerprint());
  json.Key("meta").BeginObject().Key("api_version").BeginObject().Key("version").String("2");
  json.EndObject().Key("tokens").BeginObject().Key("input_tokens").Int(reply.prompt_tokens);
  return json.EndObject().EndObject().EndObject().Take();
}

std::string ErrorBody(const http::HttpError& error) {
  return JsonWriter().BeginObject().Key("message").String(error.message).EndObject().Take();
}

}  // namespace

void Rerank(FieldReader& fields, RequestContext& context) {
  service::RerankRequest request = {.truncate = true, .sigmoid = true};
  request.query = fields.RequiredString(fields.Take("query"));
  request.documents = fields.Strings(fields.Required(fields.Take("documents")), engine::kMaxInputs);
  request.top_n = fields.Int(fields.Take("top_n"));
  request.max_document_tokens =
      fields.Int(fields.Take("max_tokens_per_doc")).value_or(kUsualDocumentTokens);
  request.priority = fields.Int(fields.Take("priority")).value_or(0);
  if (!context.Accept(fields)) return;

  context.field_names = {{"max_document_tokens", "max_tokens_per_doc"},
                         {"max_input_tokens", "the model's limit"}};
  context.Run<service::RerankJob>(
      std::move(request),
      [](const service::RerankReply& reply) { return 64 * reply.results.size(); },
      [&context](const service::RerankReply& reply) { return WriteResults(reply, context); });
}

http::ErrorFormat Errors() {
  return {ErrorBody, [](const http::HttpError& error) { return DataEvent(ErrorBody(error)); }};
}

}  // namespace sardine::api::cohere
