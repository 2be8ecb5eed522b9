#include "server/api/router.h"

#include <algorithm>
#include <ctime>

#include "base/url.h"
#include "server/api/cross_origin.h"
#include "server/net/request_id.h"
#include "server/service/admin.h"

namespace sardine::api {

using http::HttpError;
using http::HttpRequest;
using http::Responder;

namespace {

constexpr std::string_view kHealth = "/health";
constexpr std::string_view kLiveness = "/health/live";
constexpr std::string_view kMetrics = "/metrics";

std::string_view PathOf(const HttpRequest& request) {
  return std::string_view(request.target).substr(0, request.target.find('?'));
}

bool IsHealth(std::string_view path) { return path == kHealth || path == kLiveness; }

std::optional<HttpError> CheckMethod(const HttpRequest& request, bool post, bool deletes) {
  const char* method = post ? "POST" : "GET";
  if (request.method == method || (deletes && request.method == "DELETE")) return std::nullopt;
  return HttpError{
      .status = 405,
      .code = "method_not_allowed",
      .message = Cat(Quote(PathOf(request)), " takes ", method, ", not ", Quote(request.method)),
      .allow = post      ? "POST"
               : deletes ? "GET, HEAD, DELETE"
                         : "GET, HEAD"};
}

// Null unless the route is one.
const PublicFile* FileOf(const Route* route) {
  return route == nullptr ? nullptr : std::get_if<PublicFile>(&route->handler);
}

void NameWeightsInHeader(service::ModelChoice& choice,
                         const std::shared_ptr<Responder>& responder) {
  const auto name = [weak = std::weak_ptr(responder)](const std::string& fingerprint) {
    if (const auto open = weak.lock()) open->SetField("x-system-fingerprint", fingerprint);
  };
  name(choice.fingerprint());
  choice.OnChange(name);
}

absl::StatusOr<service::Change> ReadChange(const ChangeHandler& handler, const Json& body,
                                           std::string_view target) {
  FieldReader fields(body);
  QueryReader query(target);
  const std::string in_query = query.Text("model").value_or("");
  service::Change change = {.model = fields.String(fields.Take("model")).value_or(in_query)};
  if (!in_query.empty() && change.model != in_query) {
    return InvalidField(Field("model"), " is one name in the query, and another in the body");
  }
  change.action = handler.read(fields, query);
  RETURN_IF_ERROR(fields.Finish());
  RETURN_IF_ERROR(query.Finish());
  return change;
}

}  // namespace

Router::Router(std::vector<Route> routes, const service::ServerState& state,
               std::function<std::string()> metrics)
    : routes_(std::move(routes)),
      state_(state),
      metrics_(std::move(metrics)),
      workers_(std::make_shared<JsonWorkers>()),
      started_(std::time(nullptr)),
      next_id_(net::RandomBits()) {}

Router::~Router() { workers_->Stop(); }

const Route* Router::Find(std::string_view path) const {
  const auto found = std::ranges::find_if(routes_, [&](const Route& route) {
    const bool prefix = route.path.ends_with('/') && route.path != "/";
    if (!prefix) return path == route.path;
    return path.starts_with(route.path) &&
           (route.takes == nullptr || route.takes(path.substr(route.path.size())));
  });
  return found == routes_.end() ? nullptr : &*found;
}

http::ErrorFormat Router::ErrorFormatOf(const HttpRequest& header) const {
  const Route* route = Find(PathOf(header));
  return route != nullptr ? route->errors : DefaultErrorFormat();
}

std::string Router::ReplyFields(const HttpRequest& header) const {
  const PublicFile* file = FileOf(Find(PathOf(header)));
  return Cat(CorsFields(sites_, header), file != nullptr ? file->fields : "");
}

std::optional<HttpError> Router::CheckSite(const HttpRequest& header) const {
  // Health is open to all, and a balancer's probe may give any name.
  std::optional<HttpError> error =
      IsHealth(PathOf(header)) ? std::nullopt : CheckHost(sites_, header);
  return error ? error : CheckOrigin(sites_, header);
}

absl::StatusOr<service::ClientInfo> Router::Admit(const HttpRequest& header) const {
  const std::string_view path = PathOf(header);
  if (IsHealth(path)) return service::ClientInfo();
  if (header.surplus && path != kMetrics) {
    return absl::UnavailableError(
        "the server has all the connections that max-connections allows; try again later");
  }
  const Route* route = Find(path);
  const bool admin = route != nullptr && route->admin;
  if (admin && state_.admin != nullptr) {
    return state_.auth.IdentifyAdmin(header.authorization, header.certificate);
  }
  ASSIGN_OR_RETURN(service::ClientInfo client,
                   state_.auth.Identify(header.authorization, header.certificate));
  if (!admin) return client;
  return absl::NotFoundError(Cat(path, " is off: the server was started with no --admin-key-file"));
}

uint64_t Router::TenantOf(const HttpRequest& header) const {
  return service::TenantIdOf(Admit(header).value_or(service::ClientInfo()));
}

std::optional<HttpError> Router::Screen(const HttpRequest& header) {
  if (std::optional<HttpError> error = CheckSite(header)) return error;
  if (IsHealth(PathOf(header))) return HttpError{400, "invalid_http", "health takes no body"};
  const absl::Status status = Admit(header).status();
  return status.ok() ? std::nullopt : std::optional(ToHttpError(status));
}

void Router::OnEnd(const HttpRequest& header, int status) {
  const std::string_view path = PathOf(header);
  const Route* route = Find(path);
  const bool counted = route != nullptr ? route->counted : path != kMetrics;
  if (IsHealth(path) || (!counted && status == 200)) return;
  state_.on_outcome({"http", path, header.id, Cat(status), /*failed=*/status != 200});
}

void Router::HandleRecorded(HttpRequest request, const std::shared_ptr<Responder>& responder,
                            std::shared_ptr<service::Recorder> recorder) {
  if (const std::optional<HttpError> error = CheckSite(request)) return responder->Fail(*error);
  if (IsPreflight(request)) return responder->ReplyAs("text/plain", "");
  const std::string_view path = PathOf(request);
  const Route* route = Find(path);
  if (const PublicFile* file = FileOf(route); file && request.method == "GET" && !request.surplus) {
    return responder->ReplyAs(file->content_type, std::string(file->bytes));
  }
  absl::StatusOr<service::ClientInfo> client = Admit(request);
  if (!client.ok()) return responder->Fail(ToHttpError(client.status()));

  if (route == nullptr && !IsHealth(path) && path != kMetrics) {
    return responder->Fail({404, "unknown_route", Cat("there is no route ", Quote(path))});
  }
  const auto* change = route != nullptr ? std::get_if<ChangeHandler>(&route->handler) : nullptr;
  const bool post = change != nullptr ||
                    (route != nullptr && std::holds_alternative<PostHandler>(route->handler));
  if (const auto error = CheckMethod(request, post, route != nullptr && route->on_delete)) {
    return responder->Fail(*error);
  }
  if (route == nullptr) return Monitor(path, *responder);
  if (!route->needs_model) return Get(*route, request, *client, *responder);

  if (const absl::Status loaded = state_.models.Loaded(); !loaded.ok()) {
    return responder->Fail(ToHttpError(loaded));
  }
  if (state_.models.all().empty()) {
    return responder->Fail({404, "model_not_found", "the server was started with --no-model"});
  }
  if (!post) return Get(*route, request, *client, *responder);
  if (change != nullptr) return Change(*change, std::move(request), *client, responder);
  Post(*route, std::move(request), *std::move(client), responder, std::move(recorder));
}

void Router::Monitor(std::string_view path, Responder& responder) const {
  if (path == kMetrics)
    return responder.ReplyAs("text/plain; version=0.0.4; charset=utf-8", metrics_());
  const absl::Status health =
      path == kHealth ? state_.health.Readiness() : state_.health.Liveness();
  health.ok() ? responder.Reply(R"({"status":"ok"})") : responder.Fail(ToHttpError(health));
}

void Router::Get(const Route& route, const HttpRequest& request, const service::ClientInfo& client,
                 Responder& responder) const {
  const GetHandler& handler =
      request.method == "DELETE" ? route.on_delete : std::get<GetHandler>(route.handler);
  absl::StatusOr<std::string> json =
      handler({.models = state_.models,
               .rest = PercentDecoded(PathOf(request).substr(route.path.size())),
               .model = QueryValue(request.target, "model"),
               .started = started_,
               .target = request.target,
               .client = client});
  json.ok() ? responder.Reply(*std::move(json)) : responder.Fail(ToHttpError(json.status()));
}

void Router::Post(const Route& route, HttpRequest request, service::ClientInfo client,
                  const std::shared_ptr<Responder>& responder,
                  std::shared_ptr<service::Recorder> recorder) {
  // The task does not own the body, so that the bodies of clients that have left cannot pile up.
  const auto text = std::make_shared<const std::string>(std::move(request.body));
  responder->OnAbandon([text] {});
  client.request_id = std::move(request.id);
  auto task = [this, &route, responder, weak = std::weak_ptr(text), client,
               recorder = std::move(recorder)] {
    const auto waiting = weak.lock();
    if (waiting == nullptr) return;
    const absl::StatusOr<Json> json = Json::Parse(*waiting, std::string(FieldReader::kDocument));
    if (!json.ok()) {
      return responder->Fail({400, "invalid_json", std::string(json.status().message())});
    }
    FieldReader fields(*json);
    const absl::StatusOr<std::shared_ptr<service::ModelChoice>> choice =
        state_.models.Choose(fields.String(fields.Take("model")).value_or(""), route.job);
    if (!choice.ok()) return responder->Fail(ToHttpError(choice.status()));
    NameWeightsInHeader(**choice, responder);
    const auto context = std::make_shared<RequestContext>(
        *choice, workers_, responder, Cat(absl::Hex(next_id_++, absl::kZeroPad16)));
    fields.Ignore({"user", "request_id"});
    context->client = client;
    context->recorder = recorder;
    context->client.cache_salt = fields.String(fields.Take("cache_salt")).value_or("");
    std::get<PostHandler>(route.handler)(fields, *context);
  };
  workers_->Post(client, responder, std::ssize(*text), std::move(task));
}

void Router::Change(const ChangeHandler& handler, HttpRequest request,
                    const service::ClientInfo& client,
                    const std::shared_ptr<Responder>& responder) {
  SARDINE_CHECK(client.admin);
  const int64_t bytes = std::ssize(request.body);
  auto task = [this, &handler, request = std::move(request), client, responder] {
    const absl::StatusOr<Json> json = Json::Parse(request.body.empty() ? "{}" : request.body,
                                                  std::string(FieldReader::kDocument));
    if (!json.ok()) {
      return responder->Fail({400, "invalid_json", std::string(json.status().message())});
    }
    absl::StatusOr<service::Change> change = ReadChange(handler, *json, request.target);
    if (!change.ok()) return responder->Fail(ToHttpError(change.status(), handler.names));
    // The change may outlast the router, and so has a copy of the handler.
    state_.admin->Submit(*std::move(change), client, [handler, responder](const auto& states) {
      states.ok() ? responder->Reply(handler.write(*states))
                  : responder->Fail(ToHttpError(states.status(), handler.names));
    });
  };
  workers_->Post(client, responder, bytes, std::move(task));
}

}  // namespace sardine::api
