#include "server/http/api.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <random>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "server/http/cross_origin.h"
#include "server/http/job.h"
#include "server/net/url.h"
#include "server/service/checks.h"

namespace sardine::http {

struct Route {
  std::string_view path;         // If it ends with a slash, all that starts so.
  void (*serve)(Fields&, Job&);  // For a POST. Null for a GET.
  std::string_view job;          // As Services::Choose takes it.
};

namespace {

constexpr std::string_view kHealth = "/health";
constexpr std::string_view kLiveness = "/health/live";
constexpr std::string_view kMetrics = "/metrics";
constexpr std::string_view kModels = "/v1/models";
constexpr std::string_view kOneModel = "/v1/models/";
constexpr std::string_view kTokenizerInfo = "/tokenizer_info";

constexpr std::array<Route, 12> kRoutes = {{
    {"/v1/chat/completions", ServeChatCompletions, "generate"},
    {"/v1/completions", ServeCompletions, "generate"},
    {"/v1/embeddings", ServeEmbeddings, "embed"},
    {"/v1/rerank", ServeRerank, "rerank"},
    {"/tokenize", ServeTokenize},
    {"/detokenize", ServeDetokenize},
    {kModels, nullptr},
    {kOneModel, nullptr},
    {kTokenizerInfo, nullptr},
    {kHealth, nullptr},
    {kLiveness, nullptr},
    {kMetrics, nullptr},
}};

std::string_view PathOf(const HttpRequest& request) {
  return std::string_view(request.target).substr(0, request.target.find('?'));
}

bool IsHealth(std::string_view path) { return path == kHealth || path == kLiveness; }

// Empty if there is none.
std::string ModelInQuery(const HttpRequest& request) {
  const std::string query = request.target.substr(PathOf(request).size());
  for (absl::string_view part : absl::StrSplit(query, absl::ByAnyChar("?&"))) {
    if (!absl::ConsumePrefix(&part, "model=")) continue;
    return net::PercentDecoded(absl::StrReplaceAll(part, {{"+", " "}}));
  }
  return "";
}

ApiError ErrorOfModel(const absl::Status& status) {
  return Spelling{.fields = {"model"}}.Explain(status);
}

void WriteModel(const service::ServedModel& model, int64_t created, JsonWriter& json) {
  json.BeginObject().Key("id").String(model.name).Key("object").String("model");
  json.Key("created").Int(created).Key("owned_by").String("sardine");
  json.Key("root").String(model.name).Key("max_model_len").Int(model.facts.memory.context);
  json.Key("jobs").BeginArray();
  for (const std::string_view job : service::JobsOf(model.facts)) json.String(job);
  json.EndArray().EndObject();
}

void WriteTokenizerInfo(const service::ServedModel& model, JsonWriter& json) {
  const auto& named = model.tokenizer.named_tokens();
  json.BeginObject();
  for (const auto& [name, token] : named) json.Key(name).String(token);
  for (const char* name : {"bos_token", "eos_token", "pad_token"}) {
    const auto is_it = [&](const auto& entry) { return entry.first == name; };
    if (std::none_of(named.begin(), named.end(), is_it)) json.Key(name).Null();
  }
  const bool has_template = model.chat != nullptr && !model.chat->source().empty();
  json.Key("chat_template");
  has_template ? json.String(model.chat->source()) : json.Null();
  json.EndObject();
}

uint64_t RandomId() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Api::Api(const service::Gate& gate, std::function<std::string()> metrics)
    : gate_(gate),
      metrics_(std::move(metrics)),
      workers_(std::make_shared<JsonWorkers>()),
      created_(std::time(nullptr)),
      next_id_(RandomId()) {}

Api::~Api() { workers_->Stop(); }

std::string Api::ReplyFields(const HttpRequest& header) const { return CorsFields(sites_, header); }

std::optional<ApiError> Api::CheckSite(const HttpRequest& header) const {
  // Health is open to all, and a balancer's probe may give any name.
  std::optional<ApiError> error =
      IsHealth(PathOf(header)) ? std::nullopt : CheckHost(sites_, header);
  return error ? error : CheckOrigin(sites_, header);
}

absl::StatusOr<std::string> Api::Admit(const HttpRequest& header) const {
  const std::string_view path = PathOf(header);
  if (IsHealth(path)) return "";
  if (header.surplus && path != kMetrics) {
    return absl::UnavailableError(
        "the server has all the connections that max-connections allows; try again later");
  }
  return gate_.TenantOf(header.authorization, header.certificate);
}

std::optional<ApiError> Api::Screen(const HttpRequest& header) {
  if (std::optional<ApiError> error = CheckSite(header)) return error;
  if (IsHealth(PathOf(header))) return ApiError{400, "invalid_http", "health takes no body"};
  const absl::Status status = Admit(header).status();
  return status.ok() ? std::nullopt : std::optional(ApiErrorOf(status));
}

void Api::OnEnd(const HttpRequest& header, int status) {
  const std::string_view path = PathOf(header);
  if (IsHealth(path) || (path == kMetrics && status == 200)) return;
  gate_.Report({"http", path, header.id, Cat(status), /*failed=*/status != 200});
}

void Api::Handle(HttpRequest request, const std::shared_ptr<Responder>& responder) {
  if (const std::optional<ApiError> error = CheckSite(request)) return responder->Fail(*error);
  if (IsPreflight(request)) return responder->ReplyAs("text/plain", "");
  absl::StatusOr<std::string> tenant = Admit(request);
  if (!tenant.ok()) return responder->Fail(ApiErrorOf(tenant.status()));
  const std::string_view path = PathOf(request);
  const auto* route = std::find_if(kRoutes.begin(), kRoutes.end(), [&](const Route& known) {
    return known.path.ends_with('/') ? path.starts_with(known.path) : path == known.path;
  });
  if (route == kRoutes.end()) {
    return responder->Fail({404, "unknown_route", Cat("there is no route ", Quote(path))});
  }
  const std::string method = route->serve != nullptr ? "POST" : "GET";
  if (request.method != method) {
    return responder->Fail(
        {.status = 405,
         .code = "method_not_allowed",
         .message = Cat(Quote(path), " takes ", method, ", not ", Quote(request.method)),
         .allow = route->serve != nullptr ? "POST" : "GET, HEAD"});
  }
  if (IsHealth(path)) {
    const absl::Status health = path == kHealth ? gate_.Readiness() : gate_.Liveness();
    return health.ok() ? responder->Reply(R"({"status":"ok"})")
                       : responder->Fail(ApiErrorOf(health));
  }
  if (path == kMetrics) {
    return responder->ReplyAs("text/plain; version=0.0.4; charset=utf-8", metrics_());
  }
  const absl::StatusOr<const service::Services*> services = gate_.services();
  if (!services.ok()) return responder->Fail(ApiErrorOf(services.status()));
  if ((*services)->models.empty()) {
    return responder->Fail({404, "model_not_found", "the server was started with --no-model"});
  }
  if (route->serve != nullptr) {
    return Start(*route, **services, std::move(request), *std::move(tenant), responder);
  }
  absl::StatusOr<std::string> text = Describe(**services, request);
  text.ok() ? responder->Reply(*std::move(text)) : responder->Fail(ErrorOfModel(text.status()));
}

absl::StatusOr<std::string> Api::Describe(const service::Services& services,
                                          const HttpRequest& request) const {
  const std::string_view path = PathOf(request);
  JsonWriter json;
  if (path == kTokenizerInfo) {
    ASSIGN_OR_RETURN(const service::Service* service, services.Choose(ModelInQuery(request)));
    WriteTokenizerInfo(service->model(), json);
  } else if (path == kModels || path == kOneModel) {
    json.BeginObject().Key("object").String("list").Key("data").BeginArray();
    for (const service::Service* service : services.models)
      WriteModel(service->model(), created_, json);
    json.EndArray().EndObject();
  } else {
    ASSIGN_OR_RETURN(const service::Service* service,
                     services.Choose(net::PercentDecoded(path.substr(kOneModel.size()))));
    WriteModel(service->model(), created_, json);
  }
  return json.Take();
}

void Api::Start(const Route& route, const service::Services& services, HttpRequest request,
                std::string tenant, const std::shared_ptr<Responder>& responder) {
  // The task does not own the body, so that the bodies of clients that have left cannot pile up.
  const auto text = std::make_shared<const std::string>(std::move(request.body));
  responder->OnAbandon([text] {});
  workers_->Post(
      std::ssize(*text), [this, &route, &services, responder, weak = std::weak_ptr(text),
                          caller = service::Caller{std::move(request.id), std::move(tenant)}] {
        const auto waiting = weak.lock();
        if (waiting == nullptr) return;
        const absl::StatusOr<Json> json = Json::Parse(*waiting, std::string(Fields::kDocument));
        if (!json.ok()) {
          return responder->Fail({400, "invalid_json", std::string(json.status().message())});
        }
        Fields fields(*json);
        const absl::StatusOr<service::Service*> service =
            services.Choose(fields.String(fields.Take("model")).value_or(""), route.job);
        if (!service.ok()) return responder->Fail(ErrorOfModel(service.status()));
        const auto job = std::make_shared<Job>(**service, workers_, responder,
                                               Cat(absl::Hex(next_id_++, absl::kZeroPad16)));
        fields.Ignore({"user", "request_id"});
        job->caller = caller;
        job->caller.cache_salt = fields.String(fields.Take("cache_salt")).value_or("");
        route.serve(fields, *job);
      });
}

}  // namespace sardine::http
