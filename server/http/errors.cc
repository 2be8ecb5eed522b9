#include "server/http/errors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::http {
namespace {

// The first word of `text` that is one of `fields`, or a path into one.
std::string FirstField(std::string_view text, const std::vector<std::string_view>& fields) {
  const auto in_path = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '[' || c == ']';
  };
  while (!text.empty()) {
    const size_t size = std::find_if_not(text.begin(), text.end(), in_path) - text.begin();
    const std::string_view path = text.substr(0, size);
    const std::string_view name = path.substr(0, path.find_first_of(".["));
    if (std::find(fields.begin(), fields.end(), name) != fields.end()) return std::string(path);
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return "";
}

ApiError Classify(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return {400, "invalid_value"};
    case absl::StatusCode::kUnimplemented:
      return {400, "unsupported_parameter"};
    case absl::StatusCode::kFailedPrecondition:
      return {400, "unsupported_by_model"};
    case absl::StatusCode::kUnauthenticated:
      return {401, "invalid_api_key"};
    case absl::StatusCode::kNotFound:
      return {404, "model_not_found"};
    case absl::StatusCode::kResourceExhausted:
      return {429, "queue_full"};
    case absl::StatusCode::kUnavailable:
      return {503, "unavailable"};
    default:
      return {500, "internal_error"};
  }
}

}  // namespace

std::string ApiError::ToJson() const {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  JsonWriter json;
  json.BeginObject().Key("error").BeginObject();
  json.Key("message").String(message).Key("type").String(type).Key("param");
  param.empty() ? json.Null() : json.String(param);
  return json.Key("code").String(code).EndObject().EndObject().Take();
}

ApiError ShuttingDown() { return {503, "unavailable", "the server is shutting down"}; }

ApiError ApiErrorOf(const absl::Status& status) { return Spelling().Explain(status); }

ApiError Spelling::Explain(const absl::Status& status) const {
  ApiError error = Classify(status);
  const std::string original(status.message());
  // From the first quote on, the text may be a user's.
  const size_t quote = std::min(original.find('"'), original.size());
  std::string ours = absl::StrReplaceAll(original.substr(0, quote), renames);
  error.message = ours + original.substr(quote);
  constexpr std::string_view kTooLong = " is too long: ";
  if (ours.starts_with(Cat("prompt", kTooLong)) || ours.starts_with(Cat("input", kTooLong))) {
    error.code = "context_length_exceeded";
    ours.erase(0, ours.find(kTooLong));
  }
  if (error.status == 400 || error.status == 404) error.param = FirstField(ours, fields);
  return error;
}

}  // namespace sardine::http
