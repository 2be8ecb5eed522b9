// The HTTP API over a model that prefers to write what it is told to. Each line of JSON on standard
// input is answered with one on standard output:
//
//   {"folder": of a tokenizer and its template, "eos": [ids], "script": [ids], "target", "body"}
//   {"status": number, "body": text}
#include <iostream>
#include <thread>

#include "base/json_writer.h"
#include "server/api/router.h"
#include "server/api/routes/routes.h"
#include "server/http/response_writer.h"
#include "server/service/server_state.h"
#include "server/service/service.h"
#include "tests/support/scripted_model.h"

namespace sardine {
namespace {

std::vector<int32_t> IdsIn(const Json& list) {
  std::vector<int32_t> ids;
  const absl::Status status = list.ForEach([&](const Json& id) {
    ids.push_back(static_cast<int32_t>(id.Int(0, INT32_MAX).value()));
    return absl::OkStatus();
  });
  SARDINE_CHECK(status.ok());
  return ids;
}

class ScriptedApi {
 public:
  ScriptedApi(const std::string& folder, std::vector<int32_t> eos_ids)
      : tokenizer_(text::Tokenizer::Load(folder).value()),
        chat_(chat::ChatTemplate::Load(text::TemplateSources::Read(folder), *tokenizer_, {})
                  .value()) {
    constexpr int32_t kContext = 16384;
    info_.config.vocabulary = tokenizer_->size();
    info_.generation.eos_ids = std::move(eos_ids);
    info_.memory.context = kContext;
    const engine::EngineOptions engine = {
        {.pages = 4 * kContext / kernels::kPageTokens, .max_sequences = 16},
        /*batch_tokens=*/kContext,
        tokenizer_->size()};
    service_ = std::make_unique<service::Service>(
        service::ServedModel{"script", info_, *tokenizer_, plans_, engine, model_.forward(),
                             chat_.get()},
        service::ServiceOptions());
    state_.models.Open({service_.get()}, /*attention=*/nullptr);
  }

  std::string Answer(const Json& line) {
    model_.SetScript(IdsIn(line["script"]));
    http::HttpRequest request = {"POST", line["target"].String().value(), line["body"].Compact()};
    // As HTTP/1.0, so that a stream comes with no framing.
    const auto writer = std::make_shared<http::ResponseWriter>(
        http::ReplyStyle{.http10 = true}, router_.ErrorFormatOf(request), limits_, unsent_bytes_,
        /*tenant=*/0, [] {});
    router_.Handle(std::move(request), writer);
    std::string wire;
    for (; !writer->Done(); wire += writer->Take()) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    JsonWriter json;
    json.BeginObject().Key("status").Raw(wire.substr(9, 3));
    return json.Key("body").String(wire.substr(wire.find("\r\n\r\n") + 4)).EndObject().Take();
  }

 private:
  const http::HttpLimits limits_;
  http::UnsentBytes unsent_bytes_{limits_.bytes_in_flight};
  std::unique_ptr<text::Tokenizer> tokenizer_;
  std::unique_ptr<chat::ChatTemplate> chat_;
  engine::ModelInfo info_;
  kernels::plan::PlanCache plans_;
  ScriptedModel model_;
  net::ApiKeys keys_;
  service::ServerState state_{service::Authenticator(keys_)};
  std::unique_ptr<service::Service> service_;
  api::Router router_{api::AllRoutes(), state_, [] { return ""; }};
};

}  // namespace
}  // namespace sardine

int main() {
  std::unique_ptr<sardine::ScriptedApi> api;
  std::string folder;
  for (std::string text; std::getline(std::cin, text);) {
    const sardine::Json line = sardine::Json::Parse(text, "request").value();
    if (const std::string named = line["folder"].String().value(); named != folder) {
      folder = named;
      api = std::make_unique<sardine::ScriptedApi>(folder, sardine::IdsIn(line["eos"]));
    }
    std::cout << api->Answer(line) << '\n' << std::flush;
  }
}
