#include "server/api/openai/embeddings.h"

#include <bit>

#include "absl/strings/escaping.h"
#include "server/api/pooling.h"
#include "server/service/embed_job.h"

namespace sardine::api::openai {
namespace {

std::string WriteEmbeddings(const service::EmbedReply& reply, const service::ModelChoice& model,
                            bool base64) {
  static_assert(std::endian::native == std::endian::little);
  JsonWriter json;
  json.BeginObject().Key("object").String("list").Key("model").String(model.name());
  json.Key("system_fingerprint").String(model.fingerprint());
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
  WritePromptUsage(reply.prompt_tokens, json.EndArray());
  return json.EndObject().Take();
}

}  // namespace

void Embeddings(FieldReader& fields, RequestContext& context) {
  const service::ModelChoice& model = *context.choice;
  service::EmbedRequest request;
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
  if (!context.Accept(fields)) return;

  context.field_names = {
      {"inputs", "input"}, {".ids", ""}, {"max_input_tokens", "the model's limit"}};
  const auto bytes = [base64](const service::EmbedReply& reply) {
    const size_t values =
        reply.vectors.empty() ? 0 : reply.vectors.size() * reply.vectors[0].size();
    return values * (base64 ? 6 : 12);
  };
  const auto write = [&model, base64](const service::EmbedReply& reply) {
    return WriteEmbeddings(reply, model, base64);
  };
  context.Run<service::EmbedJob>(std::move(request), bytes, write);
}

}  // namespace sardine::api::openai
