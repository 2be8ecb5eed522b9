#include "server/api/jina/rerank.h"

#include "server/api/pooling.h"
#include "server/service/rerank_job.h"

namespace sardine::api::jina {
namespace {

std::vector<std::string> ReadDocuments(const Json& list, FieldReader& fields) {
  std::vector<std::string> documents;
  if (!list.IsArray()) fields.Expect(list, "an array");
  fields.Limit(list, engine::kMaxInputs);
  if (!fields.ok()) return documents;
  fields.Check(list.ForEach([&](const Json& document) {
    if (document.IsObject()) fields.RefuseOthers(document, {"text"});
    const Json text = fields.Required(document.IsObject() ? document["text"] : document);
    documents.push_back(fields.String(text).value_or(""));
    return absl::OkStatus();
  }));
  return documents;
}

// `documents` is empty if they are not to be given back.
std::string WriteRanking(const service::RerankReply& reply, const RequestContext& context,
                         const std::vector<std::string>& documents) {
  JsonWriter json;
  json.BeginObject().Key("id").String("rerank-" + context.id);
  json.Key("model").String(context.choice->name());
  json.Key("system_fingerprint").String(context.choice->fingerprint());
  json.Key("results").BeginArray();
  for (const service::RerankReply::Result& result : reply.results) {
    json.BeginObject().Key("index").Int(result.index).Key("relevance_score").Number(result.score);
    if (!documents.empty()) {
      json.Key("document").BeginObject().Key("text").String(documents[result.index]).EndObject();
    }
    json.EndObject();
  }
  WritePromptUsage(reply.prompt_tokens, json.EndArray());
  return json.EndObject().Take();
}

}  // namespace

void Rerank(FieldReader& fields, RequestContext& context) {
  service::RerankRequest request;
  request.query = fields.String(fields.Required(fields.Take("query"))).value_or("");
  request.documents = ReadDocuments(fields.Required(fields.Take("documents")), fields);
  request.top_n = fields.Int(fields.Take("top_n"));
  if (request.top_n == 0) request.top_n.reset();  // vLLM's way to ask for all.
  ReadTruncation(fields, request);
  request.priority = fields.Int(fields.Take("priority")).value_or(0);
  const bool return_documents = fields.Bool(fields.Take("return_documents")).value_or(true);
  if (!context.Accept(fields)) return;

  context.field_names = {{"max_input_tokens", "the model's limit"}};
  const auto documents = std::make_shared<std::vector<std::string>>();
  if (return_documents) *documents = request.documents;
  size_t bytes = 0;
  for (const std::string& document : *documents) bytes += document.size();
  context.Run<service::RerankJob>(
      std::move(request), [bytes](const service::RerankReply&) { return bytes; },
      [&context, documents](const service::RerankReply& reply) {
        return WriteRanking(reply, context, *documents);
      });
}

}  // namespace sardine::api::jina
