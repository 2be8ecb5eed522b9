#include "server/api/errors.h"

#include "base/json_writer.h"

namespace sardine::api {
namespace {

http::HttpError Classify(absl::StatusCode code, const ErrorDetails& details) {
  const ErrorKind kind = details.kind;
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return {400, kind == ErrorKind::kContextLength ? "context_length_exceeded" : "invalid_value"};
    case absl::StatusCode::kUnimplemented:
      return {400, "unsupported_parameter"};
    case absl::StatusCode::kFailedPrecondition:
      return {400, "unsupported_by_model", "", /*param=*/"model"};
    case absl::StatusCode::kUnauthenticated:
      return {401, "invalid_api_key"};
    case absl::StatusCode::kPermissionDenied:
      return {403, "permission_denied"};
    case absl::StatusCode::kAlreadyExists:
      return {400, "already_exists"};
    case absl::StatusCode::kNotFound:
      return {404, details.at_fault && details.at_fault->IsIn("model") ? "model_not_found"
                                                                       : "not_found"};
    case absl::StatusCode::kResourceExhausted:
      if (kind == ErrorKind::kBusy) return {429, "queue_full"};
      return {400, kind == ErrorKind::kReplyTooLarge ? "reply_too_large" : "request_too_large"};
    case absl::StatusCode::kUnavailable:
      return {503, "unavailable"};
    default:
      return {500, "internal_error"};
  }
}

std::string ErrorBody(const http::HttpError& error) {
  const char* type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  JsonWriter json;
  json.BeginObject().Key("error").BeginObject();
  json.Key("message").String(error.message).Key("type").String(type).Key("param");
  error.param.empty() ? json.Null() : json.String(error.param);
  return json.Key("code").String(error.code).EndObject().EndObject().Take();
}

std::string ErrorEvent(const http::HttpError& error) { return DataEvent(ErrorBody(error)); }

}  // namespace

http::HttpError ToHttpError(const absl::Status& status, const FieldNames& names) {
  const ErrorDetails details = DetailsOf(status);
  http::HttpError error = Classify(status.code(), details);
  error.message = details.Message(names);
  if (details.at_fault) error.param = details.at_fault->Path(names);
  error.retry_after = details.retry_after;
  error.overflow = details.overflow;
  return error;
}

http::ErrorFormat DefaultErrorFormat() { return {ErrorBody, ErrorEvent}; }

std::string DataEvent(std::string_view data) { return Cat("data: ", data, "\n\n"); }

std::string NamedEvent(std::string_view name, std::string_view data) {
  return Cat("event: ", name, "\ndata: ", data, "\n\n");
}

}  // namespace sardine::api
