#include "server/api/openai/models.h"

#include "base/json_writer.h"
#include "server/service/checks.h"

namespace sardine::api::openai {
namespace {

void WriteModel(const service::ServedModel& model, int64_t created, JsonWriter& json) {
  json.BeginObject().Key("id").String(model.name).Key("object").String("model");
  json.Key("created").Int(created).Key("owned_by").String("sardine");
  json.Key("root").String(model.name).Key("max_model_len").Int(model.info.memory.context);
  json.Key("system_fingerprint").String(model.info.fingerprint);
  json.Key("jobs").BeginArray();
  for (const std::string_view job : service::JobsOf(model.info)) json.String(job);
  json.EndArray().EndObject();
}

}  // namespace

absl::StatusOr<std::string> Models(const GetRequest& request) {
  JsonWriter json;
  if (request.rest.empty()) {
    json.BeginObject().Key("object").String("list").Key("data").BeginArray();
    for (const service::Service* service : request.models.all()) {
      WriteModel(service->model(), request.started, json);
    }
    return json.EndArray().EndObject().Take();
  }
  ASSIGN_OR_RETURN(const service::Service* service, request.models.Choose(request.rest));
  WriteModel(service->model(), request.started, json);
  return json.Take();
}

}  // namespace sardine::api::openai
