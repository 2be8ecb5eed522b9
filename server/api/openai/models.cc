#include "server/api/openai/models.h"

#include "base/json_writer.h"
#include "server/service/checks.h"

namespace sardine::api::openai {
namespace {

void WriteModel(const service::ModelChoice& choice, int64_t created, JsonWriter& json) {
  const service::ServedModel& model = choice.model();
  json.BeginObject().Key("id").String(choice.name()).Key("object").String("model");
  json.Key("created").Int(created).Key("owned_by").String("sardine");
  json.Key("root").String(choice.name()).Key("max_model_len").Int(model.info.memory.context);
  json.Key("parent");
  choice.adapter().empty() ? json.Null() : json.String(model.name);
  json.Key("system_fingerprint").String(choice.fingerprint());
  json.Key("images").Raw(model.info.pictures != nullptr ? "true" : "false");
  json.Key("jobs").BeginArray();
  for (const std::string_view job : service::JobsOf(model.info)) json.String(job);
  json.EndArray().EndObject();
}

}  // namespace

absl::StatusOr<std::string> Models(const GetRequest& request) {
  JsonWriter json;
  if (request.rest.empty()) {
    json.BeginObject().Key("object").String("list").Key("data").BeginArray();
    for (const auto& choice : request.models.List()) WriteModel(*choice, request.started, json);
    return json.EndArray().EndObject().Take();
  }
  ASSIGN_OR_RETURN(const auto choice, request.models.Choose(request.rest));
  WriteModel(*choice, request.started, json);
  return json.Take();
}

}  // namespace sardine::api::openai
