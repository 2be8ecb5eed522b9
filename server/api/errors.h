// From a status to an HTTP error, and that error's usual shape.
#pragma once

#include <string>
#include <string_view>

#include "base/error_details.h"
#include "server/http/http_error.h"

namespace sardine::api {

// `names` are the route's own for the service's fields. The one at fault becomes the `param`.
http::HttpError ToHttpError(const absl::Status& status, const FieldNames& names = {});

// OpenAI's shape, which a route's errors have unless it names another, as have those of no route.
http::ErrorFormat DefaultErrorFormat();

// A server-sent event with no name.
std::string DataEvent(std::string_view data);
std::string NamedEvent(std::string_view name, std::string_view data);

}  // namespace sardine::api
