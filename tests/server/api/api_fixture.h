// The router and its routes over a scripted model, with no socket.
#pragma once

#include "absl/strings/str_split.h"
#include "server/api/router.h"
#include "server/api/routes/routes.h"
#include "server/http/response_writer.h"
#include "tests/server/service/service_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::api {

inline Json At(const Json& array, size_t index) {
  Json found;
  size_t i = 0;
  EXPECT_OK(array.ForEach([&](const Json& element) {
    if (i++ == index) found = element;
    return absl::OkStatus();
  }));
  return found;
}

struct Answer {
  int status = 0;
  std::string body;

  Json json() const { return Json::Parse(body, "reply").value(); }
  Json choice(size_t index = 0) const { return At(json()["choices"], index); }
  std::string error() const {
    const Json error = json()["error"];
    return Cat(status, " ", error["param"].StringOr("-").value(), " ",
               error["code"].String().value(), ": ", error["message"].String().value());
  }
  // Of a stream: the data of its events.
  std::vector<Answer> events() const {
    std::vector<Answer> events;
    for (const auto event : absl::StrSplit(body, "\n\n", absl::SkipEmpty())) {
      events.push_back({status, std::string(event.substr(6))});
    }
    return events;
  }
  std::vector<std::string> texts() const {
    std::vector<std::string> texts;
    for (const Answer& event : events()) {
      texts.push_back(event.body == "[DONE]" ? event.body
                                             : event.choice()["text"].String().value());
    }
    return texts;
  }
};

class ApiTest : public service::ServiceFixture {
 protected:
  void Serve(service::ServiceOptions options = {}) {
    const TempDir folder;
    folder.Write("chat_template.jinja", template_);
    chat_ = chat::ChatTemplate::Load(text::TemplateSources::Read(folder.path()), *tokenizer_, {})
                .value();
    Start(std::move(options));
    state_.models.Open({service_.get()}, /*attention=*/nullptr);
    router_ = std::make_unique<Router>(routes_, state_, [] { return ""; });
  }

  void TearDown() override {
    service::ServiceFixture::TearDown();
    router_.reset();
    service_.reset();
  }

  // As HTTP/1.0, so that a stream comes with no framing.
  std::shared_ptr<http::ResponseWriter> Send(http::HttpRequest request) {
    auto writer = std::make_shared<http::ResponseWriter>(http::ReplyStyle{.http10 = true},
                                                         router_->ErrorFormatOf(request), limits_,
                                                         unsent_bytes_, /*tenant=*/0, [] {});
    router_->Handle(std::move(request), writer);
    return writer;
  }
  std::shared_ptr<http::ResponseWriter> Begin(std::string_view members) {
    return Send({"POST", "/v1/completions", Cat(R"({"temperature": 0, )", members, "}")});
  }
  static Answer Await(const std::shared_ptr<http::ResponseWriter>& writer) {
    SARDINE_CHECK(Eventually([&] { return writer->Ended(); }));
    std::string wire;
    while (!writer->Done()) wire += writer->Take();
    return {std::stoi(wire.substr(9, 3)), wire.substr(wire.find("\r\n\r\n") + 4)};
  }
  Answer Complete(std::string_view members) { return Await(Begin(members)); }
  Answer Talk(std::string_view members) {
    return Await(
        Send({"POST", "/v1/chat/completions",
              Cat(R"({"messages": [{"role": "user", "content": "hi"}], )", members, "}")}));
  }
  static std::string Prompt(size_t tokens) {
    return Cat(R"("prompt": ")", std::string(tokens, 'p'), "\"");
  }

  std::string template_ = "{% for m in messages %}{{ m.content }}{% endfor %}";
  std::vector<Route> routes_ = AllRoutes();
  const http::HttpLimits limits_;
  http::UnsentBytes unsent_bytes_{limits_.bytes_in_flight};
  std::unique_ptr<Router> router_;
};

}  // namespace sardine::api
