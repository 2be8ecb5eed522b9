// The seam between the router and the dialects. A translator is a function of one of these two
// types. It knows no other translator, no socket and no model family.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "server/api/errors.h"
#include "server/api/request_context.h"
#include "server/service/model_registry.h"

namespace sardine::api {

struct GetRequest {
  const service::ModelRegistry& models;  // They are loaded, and there is at least one.
  std::string rest;     // Of the path, after the route's own. It is decoded, as is the next.
  std::string model;    // That parameter of the query, or empty.
  int64_t started = 0;  // When the server did, in Unix time.
};

// Gives the reply's JSON. It runs on the transport's thread, so it must be quick.
using GetHandler = absl::StatusOr<std::string> (*)(const GetRequest& request);
// Reads the body's fields, and then starts the work or fails the request. The router has taken
// `model`, `cache_salt`, `user` and `request_id`.
using PostHandler = void (*)(FieldReader& fields, RequestContext& context);

struct Route {
  std::string_view path;  // If it ends with a slash, all that starts so.
  std::variant<GetHandler, PostHandler> handler;
  std::string_view job;  // For a request that names no model, as ModelRegistry::Choose takes it.
  http::ErrorFormat errors = DefaultErrorFormat();
};

}  // namespace sardine::api
