#include "server/api/tei/tei.h"

#include <algorithm>
#include <numeric>

#include "base/json_writer.h"
#include "server/service/classify_job.h"
#include "server/service/embed_job.h"
#include "server/service/rerank_job.h"

namespace sardine::api::tei {
namespace {

// What every route takes.
template <typename Request>
Request ReadCommon(FieldReader& fields, RequestContext& context) {
  context.field_names = {
      {"documents", "texts"}, {".ids", ""}, {"max_input_tokens", "max_input_length"}};
  const Json direction = fields.Take("truncation_direction");
  if (const std::string side = fields.String(direction).value_or("right");
      side != "right" && side != "Right") {
    fields.Refuse(direction, R"(, except as "right")");
  }
  // huggingface_hub sends it with every request.
  fields.RefuseUnless({{"parameters", "{}"}});
  return {.truncate = fields.Bool(fields.Take("truncate")),
          .priority = fields.Int(fields.Take("priority")).value_or(0)};
}

std::string WriteRanks(const service::RerankReply& reply, const std::vector<std::string>& texts) {
  JsonWriter json;
  json.BeginArray();
  for (const service::RerankReply::Result& result : reply.results) {
    json.BeginObject().Key("index").Int(result.index);
    if (!texts.empty()) json.Key("text").String(texts[result.index]);
    json.Key("score").Number(result.score).EndObject();
  }
  return json.EndArray().Take();
}

// A text, or an array of one text or two.
void ReadSequence(const Json& value, FieldReader& fields, service::ClassifyRequest& request) {
  std::vector<std::string> texts;
  if (value.IsString()) {
    texts = {*value.String()};
  } else if (value.IsArray() && (value.size() == 1 || value.size() == 2)) {
    texts = fields.Strings(value, 2);
  } else {
    fields.Expect(value, R"(a text, a pair ["a", "b"], or a batch [["a"], ["b", "c"]])");
  }
  if (!fields.ok()) return;
  request.inputs.emplace_back(std::move(texts[0]));
  request.second_texts.emplace_back();
  if (texts.size() == 2) request.second_texts.back() = std::move(texts[1]);
}

bool StartsWithArray(const Json& list) {
  bool nested = false;
  const auto look = [&](const Json& first) {
    nested = first.IsArray();
    return absl::CancelledError();
  };
  list.ForEach(look).IgnoreError();
  return nested;
}

// The likeliest first.
void WritePredictions(const std::vector<float>& scores, const std::vector<std::string>& labels,
                      JsonWriter& json) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return scores[i]; });
  json.BeginArray();
  for (const size_t i : order) {
    json.BeginObject().Key("score").Number(scores[i]).Key("label").String(labels[i]).EndObject();
  }
  json.EndArray();
}

std::string ErrorBody(const http::HttpError& error) {
  const char* type = error.status == 429   ? "Overloaded"
                     : error.status == 503 ? "Unhealthy"
                     : error.status >= 500 ? "Backend"
                                           : "Validation";
  JsonWriter json;
  json.BeginObject().Key("error").String(error.message).Key("error_type").String(type);
  return json.EndObject().Take();
}

}  // namespace

void Embed(FieldReader& fields, RequestContext& context) {
  auto request = ReadCommon<service::EmbedRequest>(fields, context);
  request.inputs = fields.Inputs(fields.Required(fields.Take("inputs")));
  request.normalize = fields.Bool(fields.Take("normalize")).value_or(true);
  request.prompt_name = fields.String(fields.Take("prompt_name"));
  request.dimensions = fields.Int(fields.Take("dimensions"));
  if (!context.Accept(fields)) return;

  const auto bytes = [](const service::EmbedReply& reply) {
    return 12 * reply.vectors.size() * reply.vectors[0].size();
  };
  context.Run<service::EmbedJob>(std::move(request), bytes, [](const service::EmbedReply& reply) {
    JsonWriter json;
    json.BeginArray();
    for (const std::vector<float>& vector : reply.vectors) json.Floats(vector);
    return json.EndArray().Take();
  });
}

void Rerank(FieldReader& fields, RequestContext& context) {
  auto request = ReadCommon<service::RerankRequest>(fields, context);
  request.query = fields.RequiredString(fields.Take("query"));
  request.documents = fields.Strings(fields.Required(fields.Take("texts")), engine::kMaxInputs);
  request.sigmoid = !fields.Bool(fields.Take("raw_scores")).value_or(false);
  const bool return_text = fields.Bool(fields.Take("return_text")).value_or(false);
  if (!context.Accept(fields)) return;

  const auto texts = std::make_shared<std::vector<std::string>>();
  if (return_text) *texts = request.documents;
  size_t bytes = 0;
  for (const std::string& text : *texts) bytes += text.size();
  context.Run<service::RerankJob>(
      std::move(request), [bytes](const service::RerankReply&) { return bytes; },
      [texts](const service::RerankReply& reply) { return WriteRanks(reply, *texts); });
}

void Predict(FieldReader& fields, RequestContext& context) {
  auto request = ReadCommon<service::ClassifyRequest>(fields, context);
  const Json inputs = fields.Required(fields.Take("inputs"));
  const bool batch = StartsWithArray(inputs);
  if (batch) {
    fields.Limit(inputs, engine::kMaxInputs);
    fields.ForEach(inputs, [&](const Json& input) { ReadSequence(input, fields, request); });
  } else {
    ReadSequence(inputs, fields, request);
  }
  request.logits = fields.Bool(fields.Take("raw_scores")).value_or(false);
  if (!context.Accept(fields)) return;

  const auto bytes = [](const service::ClassifyReply& reply) {
    return 48 * reply.results.size() * reply.results[0].scores.size();
  };
  const auto& labels = context.service.model().info.config.classifier.labels;
  const auto write = [&labels, batch](const service::ClassifyReply& reply) {
    JsonWriter json;
    if (batch) json.BeginArray();
    for (const auto& result : reply.results) WritePredictions(result.scores, labels, json);
    if (batch) json.EndArray();
    return json.Take();
  };
  context.Run<service::ClassifyJob>(std::move(request), bytes, write);
}

http::ErrorFormat Errors() {
  return {ErrorBody, [](const http::HttpError& error) { return DataEvent(ErrorBody(error)); }};
}

}  // namespace sardine::api::tei
