#include "server/api/trainers/trainers.h"

#include <algorithm>
#include <utility>

#include "base/json_writer.h"
#include "server/service/admin.h"

namespace sardine::api::trainers {
namespace {

using Action = service::Change::Action;
using States = std::vector<service::ModelState>;

Action ReadLoadAdapter(FieldReader& fields, QueryReader& /*query*/) {
  return service::LoadAdapter{fields.RequiredString(fields.Take("lora_name")),
                              fields.RequiredString(fields.Take("lora_path")),
                              fields.Bool(fields.Take("load_inplace")).value_or(false)};
}

Action ReadUnloadAdapter(FieldReader& fields, QueryReader& /*query*/) {
  return service::UnloadAdapter{fields.RequiredString(fields.Take("lora_name"))};
}

// To the service, an empty path is that of the current weights.
std::string ReadPath(const Json& value, FieldReader& fields) {
  const std::optional<std::string> path = fields.String(value);
  if (path == "") fields.Expect(value, "a path");
  return path.value_or("");
}

Action ReadUpdateFromDisk(FieldReader& fields, QueryReader& /*query*/) {
  fields.RefuseUnless(
      {{"load_format", R"("auto")"}, {"is_async", "false"}, {"keep_pause", "false"}});
  // Prefixes always go with their weights, and the rest are about PyTorch's own state.
  fields.Ignore({"flush_cache", "torch_empty_cache", "recapture_cuda_graph", "token_step"});
  return service::ReplaceWeights{ReadPath(fields.Required(fields.Take("model_path")), fields),
                                 fields.String(fields.Take("weight_version")).value_or(""),
                                 fields.Bool(fields.Take("abort_all_requests")).value_or(false)};
}

Action ReadCollectiveRpc(FieldReader& fields, QueryReader& /*query*/) {
  const Json method = fields.Take("method");
  if (fields.RequiredString(method) != "reload_weights") {
    fields.Refuse(method, Cat(R"( unless it is "reload_weights", and it is )", method.Brief()));
  }
  fields.RefuseUnless({{"args", "[]"}, {"timeout", "null"}});
  const Json arguments = fields.Take("kwargs");
  fields.RefuseOthers(arguments, {"weights_path", "is_checkpoint_format"});
  if (const Json format = arguments["is_checkpoint_format"]; !fields.Bool(format).value_or(true)) {
    fields.Refuse(format, " unless it is true");
  }
  return service::ReplaceWeights{ReadPath(arguments["weights_path"], fields)};
}

service::InFlight ReadInFlight(QueryReader& query, std::string_view fallback) {
  const std::string mode = query.OneOf("mode", {"abort", "wait", "keep"}).value_or(Cat(fallback));
  if (mode == "keep") return service::InFlight::kKeep;
  return mode == "wait" ? service::InFlight::kWait : service::InFlight::kAbort;
}

Action ReadSleep(FieldReader& /*fields*/, QueryReader& query) {
  return service::Sleep{query.OneOf("level", {"1", "2"}) == "2" ? 2 : 1,
                        ReadInFlight(query, "abort")};
}

Action ReadWake(FieldReader& /*fields*/, QueryReader& query) {
  const std::vector<std::string> tags = query.SomeOf("tags", {"weights", "kv_cache"});
  const auto wakes = [&](const char* tag) {
    return tags.empty() || std::ranges::count(tags, tag) > 0;
  };
  return service::Wake{wakes("weights"), wakes("kv_cache")};
}

Action ReadPause(FieldReader& /*fields*/, QueryReader& query) {
  const bool waits = query.Bool("wait_for_inflight_requests").value_or(false);
  return service::Pause{ReadInFlight(query, waits ? "wait" : "abort"),
                        query.Bool("clear_cache").value_or(true)};
}

Action ReadResume(FieldReader& /*fields*/, QueryReader& /*query*/) { return service::Resume(); }

Action ReadReset(FieldReader& /*fields*/, QueryReader& query) {
  // Computing a running request again would give it the same bits, and there is no external cache.
  query.Bool("reset_running_requests");
  query.Bool("reset_external");
  return service::ResetCaches();
}

Action RefuseTensors(FieldReader& fields, QueryReader& /*query*/) {
  fields.Check(Unsupported("tensors sent over NCCL or IPC are not supported; save them, and call ",
                           "/update_weights_from_disk or /v1/load_lora_adapter"));
  return service::Resume();
}

std::string WriteAdapters(const States& states) {
  JsonWriter json;
  json.BeginObject().Key("success").Raw("true").Key("adapters").BeginObject();
  for (const engine::AdapterInfo& adapter : states.at(0).weights.adapters) {
    json.Key(adapter.name).String(adapter.fingerprint);
  }
  return json.EndObject().EndObject().Take();
}

std::string WriteUpdated(const States& states) {
  const engine::WeightsStatus& weights = states.at(0).weights;
  JsonWriter json;
  json.BeginObject().Key("success").Raw("true");
  json.Key("message").String(Cat("the weights are now those of ", weights.path.string()));
  json.Key("weight_version").String(weights.weight_version);
  return json.Key("system_fingerprint").String(weights.fingerprint).EndObject().Take();
}

std::string WriteRpcResults(const States& states) {
  JsonWriter json;
  json.BeginObject().Key("results").BeginArray().Null().EndArray();
  return json.Key("system_fingerprint").String(states.at(0).weights.fingerprint).EndObject().Take();
}

std::string WriteSleeping(const States& states) {
  const bool asleep = std::ranges::any_of(states, &service::ModelState::asleep);
  return Cat(R"({"is_sleeping":)", asleep ? "true" : "false", "}");
}

absl::StatusOr<std::string> IsSleeping(const GetRequest& request) {
  ASSIGN_OR_RETURN(const States states, service::StatesOf(request.models, request.model));
  return WriteSleeping(states);
}

absl::StatusOr<std::string> IsPaused(const GetRequest& request) {
  ASSIGN_OR_RETURN(const States states, service::StatesOf(request.models, request.model));
  const bool paused = std::ranges::any_of(states, &service::ModelState::paused);
  return Cat(R"({"is_paused":)", paused ? "true" : "false", "}");
}

absl::StatusOr<std::string> WorldSize(const GetRequest& /*request*/) {
  return R"({"world_size":1})";
}

auto Always(const char* json) {
  return [json](const States& /*states*/) { return json; };
}

// SGLang's clients read `success` and `message`, whatever the status.
std::string UpdateErrorBody(const http::HttpError& error) {
  JsonWriter json;
  json.BeginObject().Key("success").Raw("false").Key("message").String(error.message);
  return json.EndObject().Take();
}

}  // namespace

std::vector<Route> Routes() {
  const FieldNames lora = {
      {"name", "lora_name"}, {"path", "lora_path"}, {"replace", "load_inplace"}};
  const ChangeHandler reset = {ReadReset, Always(R"({"success":true})")};
  const ChangeHandler tensors = {RefuseTensors};
  const http::ErrorFormat update_errors = {UpdateErrorBody, [](const http::HttpError& error) {
                                             return DataEvent(UpdateErrorBody(error));
                                           }};
  std::vector<Route> routes = {
      {"/v1/load_lora_adapter", ChangeHandler{ReadLoadAdapter, WriteAdapters, lora}},
      {"/v1/unload_lora_adapter", ChangeHandler{ReadUnloadAdapter, WriteAdapters, lora}},
      {"/update_weights_from_disk",
       ChangeHandler{ReadUpdateFromDisk, WriteUpdated, {{"path", "model_path"}}}, "",
       update_errors},
      {"/collective_rpc",
       ChangeHandler{ReadCollectiveRpc, WriteRpcResults, {{"path", "kwargs.weights_path"}}}},
      {"/sleep", ChangeHandler{ReadSleep, WriteSleeping}},
      {"/wake_up", ChangeHandler{ReadWake, WriteSleeping}},
      {"/is_sleeping", IsSleeping},
      {"/pause", ChangeHandler{ReadPause, Always(R"({"status":"paused"})")}},
      {"/resume", ChangeHandler{ReadResume, Always(R"({"status":"resumed"})")}},
      {"/is_paused", IsPaused},
      {"/reset_prefix_cache", reset},
      {"/reset_encoder_cache", reset},
      {"/server_info", ServerInfo},
      {"/get_world_size", WorldSize},
      {"/init_weight_transfer_engine", tensors},
      {"/update_weights", tensors},
      {"/update_weights_from_tensor", tensors},
      {"/update_weights_from_distributed", tensors}};
  for (Route& route : routes) route.admin = true;
  return routes;
}

}  // namespace sardine::api::trainers
