// The seam between the router and the dialects. A translator is a function of one of these three
// types. It knows no other translator, no socket and no model family.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/api/errors.h"
#include "server/api/query_reader.h"
#include "server/api/request_context.h"
#include "server/service/changes.h"
#include "server/service/model_registry.h"

namespace sardine::api {

struct GetRequest {
  const service::ModelRegistry& models;  // They are loaded, and there is at least one.
  std::string rest;         // Of the path, after the route's own. It is decoded, as is the next.
  std::string model;        // That parameter of the query, or empty.
  int64_t started = 0;      // When the server did, in Unix time.
  std::string_view target;  // The path and the query, as they were sent.
  const service::ClientInfo& client;
};

// Gives the reply's JSON. It runs on the transport's thread, so it must be quick.
using GetHandler = std::function<absl::StatusOr<std::string>(const GetRequest& request)>;
// Reads the body's fields, and then starts the work or fails the request. The router has taken
// `model`, `cache_salt`, `user` and `request_id`.
using PostHandler = std::function<void(FieldReader& fields, RequestContext& context)>;

// A POST that changes the server. The router has taken `model`, from the body or the query.
struct ChangeHandler {
  // An error is left in either reader. A request with no body has an empty object.
  std::function<service::Change::Action(FieldReader& fields, QueryReader& query)> read;
  // Gives the reply's JSON, from the state of each model that was changed.
  std::function<std::string(const std::vector<service::ModelState>& states)> write;
  FieldNames names;  // The route's, for the service's errors.
};

// A constant reply to GET. It holds no secret, so it needs no key, and it needs no model.
struct PublicFile {
  std::string_view content_type;
  std::string_view fields;  // Further ones for the reply's header. Each line ends with CRLF.
  std::string_view bytes;
};

struct Route {
  // If it ends with a slash, all that starts so. But / is only itself.
  std::string path;
  std::variant<GetHandler, PostHandler, ChangeHandler, PublicFile> handler;
  std::string_view job;  // For a request that names no model, as ModelRegistry::Choose takes it.
  http::ErrorFormat errors = DefaultErrorFormat();
  // Whether its successes count as requests in the metrics. Polls would drown the real ones.
  bool counted = true;
  bool needs_model = true;  // If not, its handler may not look at the models.
  bool (*takes)(std::string_view rest) = nullptr;  // Null, or which paths under a prefix it has.
  GetHandler on_delete;                            // Null, or what answers DELETE beside a GET.
  bool admin = false;  // Whether it is there only for admin keys, as a ChangeHandler must be.
};

}  // namespace sardine::api
