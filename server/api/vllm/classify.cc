#include "server/api/vllm/classify.h"

#include <ctime>

#include "server/api/pooling.h"
#include "server/service/classify_job.h"

namespace sardine::api::vllm {
namespace {

using Labels = std::vector<std::string>;
using WriteResult = void (*)(const service::ClassifyReply::Result& result, const Labels& labels,
                             JsonWriter& json);

void WriteClasses(const service::ClassifyReply::Result& result, const Labels& labels,
                  JsonWriter& json) {
  json.Key("label").String(labels[result.best[0]]).Key("probs").Floats(result.scores);
  json.Key("num_classes").Int(std::ssize(labels));
}

void WritePooled(const service::ClassifyReply::Result& result, const Labels& labels,
                 JsonWriter& json) {
  json.Key("object").String("pooling").Key("data");
  if (result.tokens.empty()) {
    json.Floats(result.scores);
    return;
  }
  json.BeginArray();
  for (size_t i = 0; i < result.tokens.size(); ++i) {
    json.Floats(std::span(result.scores).subspan(i * labels.size(), labels.size()));
  }
  json.EndArray();
}

template <typename Job>
void RunClassifier(std::string_view id_prefix, WriteResult write_result, FieldReader& fields,
                   RequestContext& context) {
  service::ClassifyRequest request;
  request.inputs = fields.Inputs(fields.Required(fields.Take("input")));
  ReadTruncation(fields, request);
  request.logits = !fields.Bool(fields.Take("use_activation")).value_or(true);
  request.priority = fields.Int(fields.Take("priority")).value_or(0);
  fields.RefuseUnless({{"add_special_tokens", "true"}, {"encoding_format", R"("float")"}});
  if (!context.Accept(fields)) return;

  context.field_names = {
      {"inputs", "input"}, {".ids", ""}, {"max_input_tokens", "the model's limit"}};
  const auto bytes = [](const service::ClassifyReply& reply) {
    size_t scores = 0;
    for (const service::ClassifyReply::Result& result : reply.results)
      scores += result.scores.size();
    return 12 * scores;
  };
  const auto write = [&context, id_prefix, write_result](const service::ClassifyReply& reply) {
    const service::ServedModel& model = context.service.model();
    JsonWriter json;
    json.BeginObject().Key("id").String(Cat(id_prefix, context.id)).Key("object").String("list");
    json.Key("created").Int(std::time(nullptr)).Key("model").String(context.choice->name());
    json.Key("system_fingerprint").String(context.choice->fingerprint()).Key("data").BeginArray();
    for (int64_t i = 0; i < std::ssize(reply.results); ++i) {
      write_result(reply.results[i], model.info.config.classifier.labels,
                   json.BeginObject().Key("index").Int(i));
      json.EndObject();
    }
    WritePromptUsage(reply.prompt_tokens, json.EndArray());
    return json.EndObject().Take();
  };
  context.Run<Job>(std::move(request), bytes, write);
}

}  // namespace

void Classify(FieldReader& fields, RequestContext& context) {
  RunClassifier<service::ClassifyJob>("classify-", WriteClasses, fields, context);
}

void Pooling(FieldReader& fields, RequestContext& context) {
  const bool whole = context.service.model().info.config.head == model::Head::kClassifier;
  const Json given = fields.Take("task");
  const std::string task = fields.String(given).value_or(whole ? "classify" : "token_classify");
  if (task == "classify")
    return RunClassifier<service::ClassifyJob>("pool-", WritePooled, fields, context);
  if (task != "token_classify") {
    fields.Expect(given, R"("token_classify" or "classify" (embeddings are at /v1/embeddings))");
  }
  RunClassifier<service::ClassifyTokensJob>("pool-", WritePooled, fields, context);
}

}  // namespace sardine::api::vllm
