#include "server/api/page/steps.h"

#include "absl/strings/numbers.h"
#include "base/json_writer.h"
#include "base/url.h"
#include "server/service/service.h"

namespace sardine::api::page {
namespace {

void WriteStep(const engine::StepView& step, JsonWriter& json) {
  json.BeginObject().Key("number").Int(step.number).Key("seconds").Number(step.seconds);
  json.Key("tokens").Int(step.rows).Key("sequences").Int(step.sequences);
  json.Key("padding_avoided").Int(step.padding_avoided).Key("pieces").BeginArray();
  for (const engine::StepPiece& piece : step.pieces) {
    json.BeginObject().Key("kind").String(piece.prefill ? "prefill" : "decode");
    json.Key("tokens").Int(piece.rows);
    if (piece.drafted > 0) {
      json.Key("drafted").Int(piece.drafted).Key("accepted").Int(piece.accepted);
    }
    json.EndObject();
  }
  json.EndArray().EndObject();
}

}  // namespace

absl::StatusOr<std::string> Steps(const GetRequest& request) {
  ASSIGN_OR_RETURN(const auto choice, request.models.Choose(request.model, "generate"));
  const service::Service* service = &choice->service();
  const std::string given = QueryValue(request.target, "after");
  int64_t after = 0;
  if (!given.empty() && (!absl::SimpleAtoi(given, &after) || after < 0)) {
    return ErrorDetails::Of(Field("after"), " must be the number of a step, not ", Quote(given))
        .ToStatus(absl::StatusCode::kInvalidArgument);
  }
  JsonWriter json;
  json.BeginObject().Key("model").String(service->model().name);
  json.Key("started").Int(request.started).Key("steps").BeginArray();
  const uint64_t tenant = service::TenantIdOf(request.client);
  for (const engine::StepView& step : service->steps().View(tenant, after)) WriteStep(step, json);
  return json.EndArray().EndObject().Take();
}

}  // namespace sardine::api::page
