// /v1/embeddings and /v1/rerank.

#include <bit>

#include "absl/strings/escaping.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "server/http/job.h"

namespace sardine::http {
namespace {

// TEI's switch, and vLLM's length.
template <typename Request>
void ReadTruncation(Fields& fields, Request& request) {
  request.truncate = fields.Bool(fields.Take("truncate")).value_or(false);
  request.truncate_to = fields.Int(fields.Take("truncate_prompt_tokens"));
}

void WriteUsage(int64_t tokens, JsonWriter& json) {
  json.Key("usage").BeginObject().Key("prompt_tokens").Int(tokens);
  json.Key("total_tokens").Int(tokens).EndObject();
}

std::string WriteEmbeddings(const service::EmbedReply& reply, const std::string& model,
                            bool base64) {
  static_assert(std::endian::native == std::endian::little);
  JsonWriter json;
  json.BeginObject().Key("object").String("list").Key("model").String(model);
  json.Key("data").BeginArray();
  for (size_t i = 0; i < reply.vectors.size(); ++i) {
    const std::vector<float>& vector = reply.vectors[i];
    json.BeginObject().Key("object").String("embedding").Key("index").Int(static_cast<int64_t>(i));
    json.Key("embedding");
    if (base64) {
      const auto* bytes = reinterpret_cast<const char*>(vector.data());
      json.Raw(Cat("\"", absl::Base64Escape({bytes, vector.size() * sizeof(float)}), "\""));
    } else {
      json.Floats(vector);
    }
    json.EndObject();
  }
  WriteUsage(reply.prompt_tokens, json.EndArray());
  return json.EndObject().Take();
}

std::vector<std::string> ReadDocuments(const Json& list, Fields& fields) {
  std::vector<std::string> documents;
  if (!list.IsArray()) fields.Expect(list, "an array");
  if (list.size() > Fields::kMaxInputs) {
    fields.Check(
        Invalid("documents has ", list.size(), " entries; the limit is ", Fields::kMaxInputs));
  }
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
std::string WriteRanking(const service::RerankReply& reply, const Job& job,
                         const std::vector<std::string>& documents) {
  JsonWriter json;
  json.BeginObject().Key("id").String("rerank-" + job.id);
  json.Key("model").String(job.service.model().name).Key("results").BeginArray();
  for (const service::RerankReply::Result& result : reply.results) {
    json.BeginObject().Key("index").Int(result.index).Key("relevance_score").Number(result.score);
    if (!documents.empty()) {
      json.Key("document").BeginObject().Key("text").String(documents[result.index]).EndObject();
    }
    json.EndObject();
  }
  WriteUsage(reply.prompt_tokens, json.EndArray());
  return json.EndObject().Take();
}

}  // namespace

void ServeEmbeddings(Fields& fields, Job& job) {
  const service::ServedModel& model = job.service.model();
  service::EmbedRequest request = {.caller = job.caller};
  request.inputs = fields.Inputs(fields.Required(fields.Take("input")));
  request.prompt_name = fields.String(fields.Take("prompt_name"));
  ReadTruncation(fields, request);
  request.normalize = fields.Bool(fields.Take("normalize"));
  request.dimensions = fields.Int(fields.Take("dimensions"));
  request.priority = fields.Int(fields.Take("priority")).value_or(0);
  const Json format_field = fields.Take("encoding_format");
  const std::string format = fields.String(format_field).value_or("float");
  const bool base64 = format == "base64";
  if (!base64 && format != "float") fields.Expect(format_field, R"("float" or "base64")");
  fields.RefuseUnless({{"add_special_tokens", "true"}, {"embed_dtype", R"("float32")"}});
  if (!job.Accept(fields)) return;

  job.spelling.renames = {
      {"inputs[", "input["}, {".tokens.ids", ""}, {"max_input_tokens", "the model's limit"}};
  const auto bytes = [base64](const service::EmbedReply& reply) {
    const size_t values =
        reply.vectors.empty() ? 0 : reply.vectors.size() * reply.vectors[0].size();
    return values * (base64 ? 6 : 12);
  };
  const auto write = [&model, base64](const service::EmbedReply& reply) {
    return WriteEmbeddings(reply, model.name, base64);
  };
  job.Await(
      job.service.Embed(std::move(request), job.ReplyWith<service::EmbedReply>(bytes, write)));
}

void ServeRerank(Fields& fields, Job& job) {
  service::RerankRequest request = {.caller = job.caller};
  request.query = fields.String(fields.Required(fields.Take("query"))).value_or("");
  request.documents = ReadDocuments(fields.Required(fields.Take("documents")), fields);
  request.top_n = fields.Int(fields.Take("top_n"));
  if (request.top_n == 0) request.top_n.reset();  // vLLM's way to ask for all.
  ReadTruncation(fields, request);
  request.priority = fields.Int(fields.Take("priority")).value_or(0);
  const bool return_documents = fields.Bool(fields.Take("return_documents")).value_or(true);
  if (!job.Accept(fields)) return;

  job.spelling.renames = {{"max_input_tokens", "the model's limit"}};
  const auto documents = std::make_shared<std::vector<std::string>>();
  if (return_documents) *documents = request.documents;
  size_t bytes = 0;
  for (const std::string& document : *documents) bytes += document.size();
  const auto done =
      job.ReplyWith<service::RerankReply>([bytes](const service::RerankReply&) { return bytes; },
                                          [&job, documents](const service::RerankReply& reply) {
                                            return WriteRanking(reply, job, *documents);
                                          });
  job.Await(job.service.Rerank(std::move(request), done));
}

}  // namespace sardine::http
