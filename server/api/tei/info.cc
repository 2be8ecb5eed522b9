#include <algorithm>

#include "base/json_writer.h"
#include "server/api/tei/tei.h"
#include "server/service/pooling_inputs.h"

namespace sardine::api::tei {
namespace {

const char* PoolingOf(const model::VectorConfig& vectors) {
  if (vectors.over == model::VectorConfig::Over::kFirst) return "cls";
  if (vectors.over == model::VectorConfig::Over::kLast) return "last_token";
  return vectors.pooling == kernels::Pooling::kMax ? "max" : "mean";
}

void WriteModelType(const engine::ModelInfo& info, JsonWriter& json) {
  using Use = model::VectorConfig::Use;
  json.Key("model_type").BeginObject();
  if (info.vectors.use == Use::kEmbedding) {
    json.Key("embedding").BeginObject().Key("pooling").String(PoolingOf(info.vectors));
  } else {
    const std::vector<std::string>& labels = info.config.classifier.labels;
    json.Key(info.vectors.use == Use::kReranking ? "reranker" : "classifier").BeginObject();
    json.Key("id2label").BeginObject();
    for (size_t i = 0; i < labels.size(); ++i) json.Key(Cat(i)).String(labels[i]);
    json.EndObject().Key("label2id").BeginObject();
    for (int64_t i = 0; i < std::ssize(labels); ++i) json.Key(labels[i]).Int(i);
    json.EndObject();
  }
  json.EndObject().EndObject();
}

const char* DTypeOf(const engine::ModelInfo& info) {
  if (info.dtype == DType::kF32) return "float32";
  return info.dtype == DType::kF16 ? "float16" : "bfloat16";
}

}  // namespace

absl::StatusOr<std::string> Info(const GetRequest& request) {
  ASSIGN_OR_RETURN(auto choice, request.models.Choose(request.model, "embed"));
  // With no name, a model that only generates is the last that a client of these routes means.
  const auto generates = [](const service::Service* any) {
    return any->model().info.config.generates();
  };
  if (const auto all = request.models.all();
      request.model.empty() && generates(&choice->service())) {
    const auto other = std::ranges::find_if_not(all, generates);
    if (other != all.end()) {
      ASSIGN_OR_RETURN(choice, request.models.Choose((*other)->model().DefaultName()));
    }
  }
  const service::ServedModel& model = choice->model();
  JsonWriter json;
  json.BeginObject().Key("model_id").String(choice->name()).Key("model_sha").Null();
  WriteModelType(model.info, json.Key("model_dtype").String(DTypeOf(model.info)));
  json.Key("max_concurrent_requests").Int(choice->service().GetLoad().capacity);
  json.Key("max_input_length").Int(service::InputLimit(model.info));
  json.Key("max_batch_tokens").Int(model.engine.batch_tokens);
  json.Key("max_batch_requests").Int(model.engine.scheduler.max_sequences);
  json.Key("max_client_batch_size").Int(engine::kMaxInputs);
  json.Key("auto_truncate").Raw(model.info.policy.auto_truncate ? "true" : "false");
  json.Key("version").String(SARDINE_VERSION);
  return json.Key("system_fingerprint").String(choice->fingerprint()).EndObject().Take();
}

}  // namespace sardine::api::tei
