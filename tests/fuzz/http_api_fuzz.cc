// The input is a request's target on a line, then its body, which makes it a POST, and then perhaps
// what the model would like to reply.
//
// Each request must end once, in valid JSON, valid events or a 4xx, and give back its pages, also
// when its client leaves. Every request has the admin key, and what it changes is then undone.
#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_split.h"
#include "server/api/router.h"
#include "server/api/routes/routes.h"
#include "server/service/admin.h"
#include "server/service/apply_change.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/scripted_service.h"

namespace sardine {
namespace {

Json ParseReply(std::string_view text) {
  const absl::StatusOr<Json> json = Json::Parse(text, "the reply");
  FUZZ_CHECK(json.ok() && (json->IsObject() || json->IsArray()), json.status().message(), ": ",
             text);
  return *json;
}

// Says whether it is one that ends a complete stream. A named event has its name as its type.
bool CheckEvent(std::string_view event) {
  if (event == "data: [DONE]") return true;
  std::string_view name;
  if (event.starts_with("event: ")) {
    name = event.substr(7, event.find('\n') - 7);
    event.remove_prefix(std::min(event.size(), 7 + name.size() + 1));
  }
  FUZZ_CHECK(event.starts_with("data: ") && event.find('\n') == std::string::npos, event);
  FUZZ_CHECK(ParseReply(event.substr(6))["type"].StringOr("").value() == name, event);
  return name == "message_stop" || name == "response.completed" || name == "response.incomplete";
}

// Holds a reply to its rules as it is made.
class CheckedResponder final : public http::Responder {
 public:
  // The client leaves after `patience` parts of a stream.
  CheckedResponder(http::ErrorFormat errors, int64_t patience)
      : errors_(errors), patience_(patience) {}

  void ReplyAs(std::string_view content_type, std::string body) override {
    if (content_type == "application/json") ParseReply(body);
    std::unique_lock lock(mutex_);
    SARDINE_CHECK(!streaming_);
    End(std::move(lock), State::kAnswered);
  }

  void Stream(std::string_view events, bool last) override {
    FUZZ_CHECK(events.empty() || events.ends_with("\n\n"), events);
    bool ends = false;
    for (const auto line : absl::StrSplit(std::string(events), "\n\n", absl::SkipEmpty())) {
      FUZZ_CHECK(!ends, events);
      ends = CheckEvent(std::string(line));
    }
    FUZZ_CHECK(last == ends, events);
    std::unique_lock lock(mutex_);
    SARDINE_CHECK(state_ != State::kAnswered);
    streaming_ = true;
    if (last || --patience_ == 0) End(std::move(lock), last ? State::kAnswered : State::kAbandoned);
  }

  void Fail(const http::HttpError& error) override {
    // The script has no NaN but for one token, so all else is the request's fault.
    const std::string json = errors_.body(error);
    const bool poisoned = error.message.find("not finite") != std::string::npos;
    FUZZ_CHECK(error.status / 100 == 4 || poisoned, json);
    FUZZ_CHECK(ParseReply(json).IsObject() && !error.message.empty(), json);
    std::unique_lock lock(mutex_);
    const std::string event = error_event_ ? error_event_(error) : errors_.event(error);
    FUZZ_CHECK(event.ends_with("\n\n") && !CheckEvent(event.substr(0, event.size() - 2)), event);
    End(std::move(lock), State::kAbandoned);
  }

  void SetErrorEvent(const std::function<std::string(const http::HttpError&)>& event) override {
    const std::scoped_lock lock(mutex_);
    error_event_ = event;
  }

  bool Ended() const override {
    const std::scoped_lock lock(mutex_);
    return state_ != State::kOpen;
  }

  void OnAbandon(std::function<void()> cancel) override {
    std::unique_lock lock(mutex_);
    if (state_ == State::kOpen) return cancel_.swap(cancel);
    const bool abandoned = state_ == State::kAbandoned;
    lock.unlock();
    if (abandoned) cancel();
  }

 private:
  enum class State { kOpen, kAnswered, kAbandoned };

  // Work may race with a failure, but nothing follows a whole answer.
  void End(std::unique_lock<std::mutex> lock, State state) {
    SARDINE_CHECK(state_ != State::kAnswered);
    if (state_ != State::kOpen) return;
    state_ = state;
    const std::function<void()> cancel = std::exchange(cancel_, nullptr);
    lock.unlock();
    if (state == State::kAbandoned && cancel) cancel();
  }

  const http::ErrorFormat errors_;
  mutable std::mutex mutex_;
  State state_ = State::kOpen;
  bool streaming_ = false;
  int64_t patience_;
  std::function<void()> cancel_;
  std::function<std::string(const http::HttpError&)> error_event_;
};

// It has quotes, a stop string across tokens, a character across tokens and a stray byte.
constexpr std::string_view kUsualReply = "\"go STOP now🐟\xFE\n";

// One that writes calls with `marker` and `key`, or knows no tools if they are empty.
std::string TemplateWith(std::string_view marker, std::string_view key, std::string_view opening) {
  const std::string calls =
      Cat("{% for c in m.tool_calls or [] %}", marker, R"({"name": "{{ c.function.name }}", ")",
          key, R"(": {{ c.function.arguments | tojson }} }{% endfor %})");
  const std::string tools = "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}";
  return Cat(key.empty() ? "" : tools,
             "{% for m in messages %}{{ m.role[0] }}{{ m.name }}{{ m.content }}",
             key.empty() ? "" : calls, "{{ eos_token }}{% endfor %}",
             "{% if add_generation_prompt %}>", opening, "{% endif %}");
}

// It has no place for the pictures of a system message or of a result.
constexpr char kSeeingTemplate[] =
    "{% for m in messages %}{{ m.role[0] }}{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text }}"
    "{{ '<image>' if p.type == 'image' and m.role in ['user', 'assistant'] }}"
    "{% endfor %}{% endif %}{{ eos_token }}{% endfor %}";

// The API over a model of each kind. Contexts are short, so that inputs pass them.
class Server {
 public:
  Server() {
    const ScriptedService::Options kinds[] = {
        {"script", 48, TemplateWith("", "", "")},
        {"reranker", 48},
        {"hermes", 160, TemplateWith("<tool_call>", "arguments", "{# <think> #}")},
        {"llama", 160, TemplateWith("", "parameters", "")},
        {"mistral", 160, TemplateWith("[TOOL_CALLS][", "arguments", "")},
        {"thinker", 480, TemplateWith("", "", "<think>")},
        {"seer", 160, kSeeingTemplate, /*sees=*/true}};
    std::vector<service::Service*> services;
    for (const auto& kind : kinds) services.push_back(&models_.emplace_back(kind).service());
    state_.models.Open(std::move(services), /*attention=*/nullptr);
    SARDINE_CHECK(admin_keys_.Load({.key = "admin"}).ok());
    state_.admin = &admin_;
    for (ScriptedService& model : models_) Restore(model.service());
  }

  // Returns once the request has ended and nothing is left of it. Otherwise libFuzzer times out.
  void Serve(http::HttpRequest request, std::string_view reply, int64_t patience) {
    for (ScriptedService& model : models_) model.SetReply(reply);
    CheckedResponder responder(router_.ErrorFormatOf(request), patience);
    std::promise<void> promise;
    const std::future<void> released = promise.get_future();
    auto release = [promise = std::move(promise)](http::Responder*) mutable {
      promise.set_value();
    };
    router_.Handle(std::move(request), {&responder, std::move(release)});
    released.wait();
    for (const ScriptedService& model : models_) {
      while (!model.Idle()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    SARDINE_CHECK(responder.Ended());
    if (!changed_.exchange(false)) return;
    for (ScriptedService& model : models_) Restore(model.service());
  }

 private:
  // Each model has one adapter, whose name is its own with a plus.
  static void Restore(service::Service& service) {
    std::vector<service::Change::Action> actions = {service::Wake(), service::Resume(),
                                                    service::ReplaceWeights{"first"}};
    for (const engine::AdapterInfo& adapter : service.model().Status().adapters) {
      actions.emplace_back(service::UnloadAdapter{adapter.name});
    }
    actions.emplace_back(service::LoadAdapter{service.model().name + "+", "folder"});
    // The model that sees takes only some of them.
    for (const auto& action : actions) service::ApplyChange(action, service).IgnoreError();
    SARDINE_CHECK(!service.gate().paused() && !service.gate().asleep());
  }

  std::deque<ScriptedService> models_;
  net::ApiKeys keys_;
  net::ApiKeys admin_keys_;
  service::ServerState state_{service::Authenticator(keys_, &admin_keys_)};
  std::atomic<bool> changed_ = false;
  service::Admin admin_{state_.models, [this](bool /*ok*/, const std::string& line) {
                          FUZZ_CHECK(line.find('\n') == std::string::npos, line);
                          changed_ = true;
                        }};
  api::Router router_{api::AllRoutes(), state_, [] { return ""; }};
};

}  // namespace

void FuzzOne(std::string_view input) {
  // It is never destroyed, since its threads must not end after OpenSSL has cleaned up.
  static Server* const server = new Server();
  std::minstd_rand random = RandomFrom(input);
  const std::string_view request = TakePart(input);
  const std::string target(request.substr(0, request.find('\n')));
  const std::string body(request.substr(std::min(request.size(), target.size() + 1)));
  const int64_t patience = random() % 4 == 0 ? 1 + random() % 4 : INT64_MAX;
  server->Serve({body.empty() ? "GET" : "POST", target, body, "Bearer admin"},
                input.empty() ? kUsualReply : input, patience);
}

}  // namespace sardine
